"""From an asset's latents to splats or a mesh in the world. The decoders see one window at a time."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from slatworks.errors import SlatworksError
from slatworks.flow.windows import Windows
from slatworks.geometry.asset import Asset
from slatworks.geometry.frame import Frame
from slatworks.geometry.mesh import Mesh
from slatworks.geometry.splats import Splats
from slatworks.geometry.transforms import splats_to_world
from slatworks.models.base import Model
from slatworks.progress import Tick, Tracker
from slatworks.surface.flexicubes import extract
from slatworks.tasks.inputs import as_model

MANY_SPLATS = 250_000  # beyond this, memory for gradients is worth more than decoding twice


class SplatDecoder:
    """A differentiable map from the latents [N, 8] at `voxels` [N, 3] to splats in the world, on the model's device.

    Each voxel's splats are consecutive, in the order of `voxels`. Windows do not overlap. With many splats, the
    backward pass decodes windows again, so that only one window's activations are ever held.
    """

    def __init__(self, voxels: Tensor, frame: Frame, model: Model) -> None:
        voxels = voxels.to(model.device)
        local = voxels % model.resolution
        origins, windows, counts = (voxels - local).unique(dim=0, return_inverse=True, return_counts=True)
        order = windows.argsort(stable=True)
        self._windows = [
            (origin, rows, model.splat_decoder(local[rows]))
            for origin, rows in zip(origins, order.split(counts.tolist()), strict=True)
        ]
        self._places, self._frame = order.argsort(), frame

    @property
    def window_count(self) -> int:
        return len(self._windows)

    def __call__(self, latents: Tensor, tick: Tick | None = None) -> Splats:
        latents = latents.to(self._places.device)
        parts: list[Splats] = []
        many = True  # until the first window shows how many splats a voxel has
        for origin, rows, decode in self._windows:
            last = len(parts) == self.window_count - 1  # the backward pass starts with it, and frees it first
            if many and not last and latents.requires_grad:
                part = checkpoint(decode, latents[rows], use_reentrant=False, preserve_rng_state=False)
            else:
                part = decode(latents[rows])
            many = len(part) // len(rows) * len(latents) > MANY_SPLATS
            parts.append(replace(part, positions=part.positions + origin))
            if tick:
                tick()
        by_voxel = (column.unflatten(0, (len(latents), -1)) for column in Splats.join(parts).tensors())
        ordered = Splats(*(column.index_select(0, self._places).flatten(0, 1) for column in by_voxel))
        return splats_to_world(ordered, self._frame)


@torch.no_grad()
def decode_splats(asset: Asset, model: Model, tracker: Tracker | None = None) -> Splats:
    """The asset's splats in the world, on the model's device."""
    decoder = SplatDecoder(asset.voxels, asset.frame, as_model(model, asset))
    with (tracker or Tracker()).stage("splats", decoder.window_count) as tick:
        return decoder(asset.latents, tick)


@torch.no_grad()
def decode_mesh(asset: Asset, model: Model, tracker: Tracker | None = None) -> Mesh:
    """The asset as one closed mesh in the world, on the CPU.

    Windows meshed apart would leave cracks, so their fields are blended and one surface is extracted from the whole.
    A town's fields outgrow an accelerator's memory, so they are gathered on the CPU.
    """
    model = as_model(model, asset)
    detail, (east, north, up) = model.cubes_per_voxel, asset.shape
    windows = Windows.over(asset.shape, asset.resolution, division=2)
    with (tracker or Tracker()).stage("mesh", len(windows.origins) + 1) as tick:
        cubes, raw = map(torch.cat, zip(*_blended_strips(asset, model, windows, tick), strict=True))
        # A layer of empty cubes around the grid closes the surface where it touches the grid's boundary.
        padded = east * detail + 2, north * detail + 2, up * detail + 2
        vertices, faces, attributes = extract(cubes + 1, raw, asset.resolution * detail, padded)
    if len(faces) == 0:
        raise SlatworksError("The asset's mesh is empty. Export it as splats (.ply), or make it again with a new seed.")
    return Mesh(asset.frame.to_world((vertices - 1) / detail), faces, attributes[:, :3].contiguous())


def _blended_strips(asset: Asset, model: Model, windows: Windows, tick: Tick) -> Iterator[tuple[Tensor, Tensor]]:
    """Cubes [M, 3] and their cosine-weighted mean values [M, 101], a strip at a time from west to east."""
    detail = model.cubes_per_voxel
    shape = [extent * detail for extent in asset.shape]
    strides = torch.tensor([shape[1] * shape[2], shape[2], 1])
    taper = replace(windows, side=windows.side * detail, tapered=True).weights(torch.device("cpu"))
    keys, sums, totals = torch.zeros(0, dtype=torch.long), torch.zeros(0, 101), torch.zeros(0, 1)
    following = [x for x, _ in windows.origins[1:]] + [asset.shape[0]]
    for (x, y), inside, edge in zip(windows.origins, windows.members(asset.voxels), following, strict=True):
        origin = torch.tensor([x, y, 0])
        if len(inside):
            voxels, latents = (asset.voxels[inside] - origin).to(model.device), asset.latents[inside].to(model.device)
            cubes, raw = (part.cpu() for part in model.decode_cubes(voxels, latents))
            weights = taper[cubes[:, 0], cubes[:, 1], None]
            keys, rows = torch.cat([keys, (cubes + origin * detail) @ strides]).unique(return_inverse=True)
            sums, totals = _merged(len(keys), rows, sums, raw * weights), _merged(len(keys), rows, totals, weights)
        tick()
        if edge > x:  # no later window reaches west of this edge
            done = int((keys < edge * detail * strides[0]).sum())
            yield torch.stack(torch.unravel_index(keys[:done], shape), dim=1), sums[:done] / totals[:done]
            keys, sums, totals = keys[done:], sums[done:], totals[done:]


def _merged(count: int, rows: Tensor, old: Tensor, new: Tensor) -> Tensor:
    merged = old.new_zeros(count, old.shape[1])
    return merged.index_copy_(0, rows[: len(old)], old).index_add_(0, rows[len(old) :], new)
