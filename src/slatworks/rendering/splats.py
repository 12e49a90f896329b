"""A differentiable Gaussian splat rasteriser in plain PyTorch, for any device.

Splats become screen `footprints`, are sorted into `tiles`, and are composited by `blending`. Pictures are float32
[height, width, 4]: RGB premultiplied by alpha, then alpha.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from slatworks.geometry.camera import Camera
from slatworks.geometry.splats import Splats
from slatworks.rendering.blending import Block, blend, collect, footprint_gradient, paint
from slatworks.rendering.footprints import project
from slatworks.rendering.tiles import splat_chunk


def render_splats(splats: Splats, camera: Camera) -> Tensor:
    """The picture [height, width, 4], differentiable in every tensor of `splats`.

    Splats behind the camera are left out, for an orthographic camera too. Colours are clamped at 0 but not at 1.
    """
    geometry, colours = _geometry(splats), splats.colours.float().clamp(min=0)
    with _float32(colours.device):
        if torch.is_grad_enabled() and any(part.requires_grad for part in geometry):
            return _Render.apply(camera, colours, *geometry)
        if colours.requires_grad:
            return _Paint.apply(blend_weights(splats, camera), colours)
        return paint(blend(_project(geometry, camera), camera.size), colours, camera.size)  # keeps no block


@dataclass(frozen=True)
class Blend:
    """How much each splat gives to each pixel. A picture is linear in the colours, so these can be used many times."""

    blocks: Sequence[Block]
    count: int  # N
    size: tuple[int, int]  # width, height
    device: torch.device

    def paint(self, colours: Tensor) -> Tensor:
        """What `render_splats` gives with these colours [N, 3], and differentiable in them."""
        with _float32(self.device):
            return _Paint.apply(self, colours.float().clamp(min=0))

    def collect(self, picture: Tensor) -> Tensor:
        """Each splat's weighted sum [N, C] of a picture [height, width, C]. Over `coverage`, that is its mean."""
        with _float32(self.device):
            return collect(self.blocks, picture.detach().float(), self.count)

    def coverage(self) -> Tensor:
        """Each splat's total weight [N], in pixels: 0 if it is hidden or out of view."""
        return self.collect(torch.ones(self.size[1], self.size[0], 1, device=self.device))[:, 0]


def blend_weights(splats: Splats, camera: Camera) -> Blend:
    """Rasterise once, without gradients. The splats' own colours are not used."""
    device = splats.positions.device
    with _float32(device):
        blocks = list(blend(_project(_geometry(splats), camera), camera.size))
    return Blend(blocks, len(splats), camera.size, device)


class _Paint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Blend, colours: Tensor) -> Tensor:
        ctx.weights = weights
        return paint(weights.blocks, colours, weights.size)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.weights.collect(gradient[..., :3])


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: Camera, colours: Tensor, *geometry: Tensor) -> Tensor:
        footprints = _project(geometry, camera)
        ctx.camera, ctx.blocks = camera, list(blend(footprints, camera.size, trace=True))
        ctx.save_for_backward(footprints, colours, *geometry)
        return paint(ctx.blocks, colours, camera.size)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        footprints, colours, *geometry = ctx.saved_tensors
        with _float32(colours.device):
            by_colour = collect(ctx.blocks, gradient[..., :3], len(colours)) if ctx.needs_input_grad[1] else None
            seen, by_footprint = footprint_gradient(ctx.blocks, footprints, colours, gradient)
            by_geometry = _geometry_gradients(geometry, ctx.needs_input_grad[2:], ctx.camera, seen, by_footprint)
        return None, by_colour, *by_geometry


def _geometry_gradients(
    geometry: Sequence[Tensor], wanted: Sequence[bool], camera: Camera, seen: Tensor, by_footprint: Tensor
) -> list[Tensor | None]:
    """Project again under autograd, but only the splats that were seen, and a chunk at a time."""
    results = [torch.zeros_like(part) if want else None for part, want in zip(geometry, wanted, strict=True)]
    chunk = splat_chunk(seen.device)
    for some, gradient in zip(seen.split(chunk), by_footprint.split(chunk, dim=1), strict=True):
        parts = [part.index_select(0, some).requires_grad_(want) for part, want in zip(geometry, wanted, strict=True)]
        with torch.enable_grad():
            project(camera, *parts)[:6].backward(gradient)
        for result, part in zip(results, parts, strict=True):
            if result is not None and part.grad is not None:
                result.index_copy_(0, some, part.grad)
    return results


def _geometry(splats: Splats) -> list[Tensor]:
    return [part.float() for part in (splats.positions, splats.scales, splats.rotations, splats.opacities)]


@torch.no_grad()
def _project(geometry: Sequence[Tensor], camera: Camera) -> Tensor:
    chunks = zip(*(part.split(splat_chunk(part.device)) for part in geometry), strict=True)
    return torch.cat([project(camera, *chunk) for chunk in chunks], dim=1)


def _float32(device: torch.device) -> torch.autocast:
    """A caller's autocast must not reach the matrix products here: half precision cannot hold pixel positions."""
    return torch.autocast(device.type, enabled=False)
