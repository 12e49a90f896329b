"""Time the splat rasteriser beside the plain way to write one: sorted (splat, pixel) pairs under autograd.

python benchmarks/rasteriser.py [--splats 200000] [--size 256] [--sigma 1.0] [--device cpu]
"""

import argparse
import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from slatworks.geometry.camera import Camera
from slatworks.geometry.splats import Splats
from slatworks.models.devices import choose_device
from slatworks.rendering.blending import MAX_ALPHA, MIN_TRANSMITTANCE
from slatworks.rendering.footprints import fall, project
from slatworks.rendering.splats import blend_weights, render_splats


def scene(count: int, size: int, sigma: float, device: torch.device) -> tuple[Splats, Camera]:
    """Three rolling sheets of flat, nearly opaque splats of about `sigma` pixels, stacked and seen from above."""
    generator = torch.Generator().manual_seed(0)
    x, z = torch.rand(2, count, generator=generator) - 0.5
    order = ((64 * x).floor() + z).argsort()  # a decoder gives its splats voxel by voxel
    x, z = x[order], z[order]
    y = 0.03 * (9 * x).sin() * (7 * z).cos() - 0.04 * (torch.arange(count) % 3)
    lying = torch.tensor([1.0, 0, 0, 0]) + 0.1 * torch.randn(count, 4, generator=generator)
    splats = Splats(
        torch.stack([x, y, z], dim=1),
        (torch.tensor([1.0, 0.1, 1.0]) * sigma / size).repeat(count, 1),
        lying / lying.norm(dim=1, keepdim=True),
        torch.full((count,), 0.95),
        torch.rand(count, 3, generator=generator),
    )
    camera = Camera.from_fov(30, (size, size)).looking_at(torch.zeros(3), 10, 60, 0.5 / math.tan(math.radians(15)))
    return Splats(*(part.to(device).requires_grad_() for part in splats.tensors())), camera


def render_plainly(splats: Splats, camera: Camera) -> Tensor:
    """For splats that are all in front of the camera. The running sum needs float64, so it is done on the CPU."""
    width, height = camera.size
    footprints = project(camera, splats.positions, splats.scales, splats.rotations, splats.opacities)

    def log_alpha(splat: Tensor, column: Tensor, row: Tensor) -> Tensor:
        x, y, shear, a, c, level, _ = footprints[:, splat]
        dx, dy = column + 0.5 - x, row + 0.5 - y
        return level - (a * (dx - shear * dy) ** 2 + c * dy**2) / 2

    with torch.no_grad():
        x, y, shear, a, c, level, depth = footprints
        reach = 3 * torch.maximum(1 / a + shear**2 / c, 1 / c).sqrt()
        left, top, side = (x - reach).round().long(), (y - reach).round().long(), (2 * reach).ceil().long()
        order = depth.argsort(stable=True)
        areas = side[order] ** 2
        owner = torch.repeat_interleave(areas)
        splat, place = order[owner], torch.arange(len(owner)).to(owner) - (areas.cumsum(0) - areas)[owner]
        column, row = left[splat] + place % side[splat], top[splat] + place // side[splat]
        keep = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        keep &= log_alpha(splat, column, row) > (level - fall(level))[splat]
        pixel, order = (row * width + column)[keep].sort(stable=True)
        splat = splat[keep][order]
    alpha = log_alpha(splat, pixel % width, pixel // width).exp().clamp(max=MAX_ALPHA)
    sums = torch.nn.functional.pad((-alpha).log1p().cpu().double().cumsum(0), (1, 0))
    behind = (sums[1:] - sums[torch.searchsorted(pixel, pixel).cpu()]).exp().to(alpha)
    weights = behind * (behind > MIN_TRANSMITTANCE) * alpha / (1 - alpha)
    rgba = torch.nn.functional.pad(splats.colours, (0, 1), value=1)[splat] * weights[:, None]
    return rgba.new_zeros(height * width, 4).index_add(0, pixel, rgba).view(height, width, 4)


def milliseconds(work: Callable[[], object], device: torch.device, repeats: int) -> float:
    """The best of a few runs. On one CPU thread it is the process's own time, which other work disturbs less."""
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    best = math.inf
    for _ in range(repeats):
        started = clock()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        best = min(best, clock() - started)
    return 1000 * best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--splats", type=int, default=200_000)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--sigma", type=float, default=1.0, help="in pixels")
    parser.add_argument("--device")
    options = parser.parse_args()
    device = choose_device(options.device)
    splats, camera = scene(options.splats, options.size, options.sigma, device)
    weights = blend_weights(splats, camera)
    with torch.no_grad():
        difference = (render_splats(splats, camera) - render_plainly(splats, camera)).abs()
    print(f"{len(splats)} splats at {options.size}² on {device}; CPU threads: {torch.get_num_threads()}")
    print(f"difference from the plain picture: mean {difference.mean():.1e}, largest {difference.max():.1e}")

    def forward(render: Callable[[Splats, Camera], Tensor]) -> Callable[[], object]:
        return torch.no_grad()(lambda: render(splats, camera))

    def both(render: Callable[[Splats, Camera], Tensor]) -> Callable[[], object]:
        return lambda: render(splats, camera).square().sum().backward()

    for name, run in (("forward", forward), ("forward and backward", both)):
        ours, plain = milliseconds(run(render_splats), device, 5), milliseconds(run(render_plainly), device, 2)
        print(f"{name}: {ours:.0f} ms, plain {plain:.0f} ms, ratio {plain / ours:.1f}")
    repaint = milliseconds(both(lambda splats, _: weights.paint(splats.colours)), device, 5)
    print(f"repainting a blend, forward and backward: {repaint:.0f} ms")


if __name__ == "__main__":
    main()
