"""One field over a whole scene from a field that knows a single window (Extend3D, arXiv 2603.29387).

Windows slide over the ground only: each is as tall as the grid.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.flow.sampler import Field


@dataclass(frozen=True)
class Windows:
    origins: Sequence[tuple[int, int]]  # the south-west corners
    side: int
    tapered: bool = False  # weigh a window's middle more than its edges, rather than all alike

    @staticmethod
    def over(extent: Sequence[int], side: int, division: int, tapered: bool = False) -> "Windows":
        """Windows `side` / `division` apart that cover a grid of this extent, the last ones flush with its edge."""
        starts = ([*range(0, length - side, side // division), length - side] for length in extent[:2])
        return Windows([(x, y) for x, y in product(*starts)], side, tapered)

    def coarser(self, factor: int) -> "Windows":
        return Windows([(x // factor, y // factor) for x, y in self.origins], self.side // factor, self.tapered)

    def members(self, points: Tensor) -> Iterator[Tensor]:
        """For each window in turn, the rows of `points` [N, 3] that lie in it."""
        for x, column in groupby(self.origins, key=lambda origin: origin[0]):
            strip = ((points[:, 0] >= x) & (points[:, 0] < x + self.side)).nonzero()[:, 0]
            north = points[strip, 1]
            for _, y in column:
                yield strip[(north >= y) & (north < y + self.side)]

    def weights(self, device: torch.device) -> Tensor:
        """[side, side]: what a window's velocity counts for at each of its columns."""
        ramp = torch.sin((torch.arange(self.side, device=device) + 0.5) * math.pi / self.side)
        return torch.outer(ramp, ramp) ** self.tapered


def batches(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def over_grid(windows: Windows, field_of: Callable[[Sequence[int]], Field], batch: int) -> Field:
    """The weighted mean over x [C, X, Y, Z]. `field_of` gives the field [B, C, side, side, Z] of some windows."""
    fields = [(members, field_of(members)) for members in batches(len(windows.origins), batch)]
    places = [(slice(None), slice(x, x + windows.side), slice(y, y + windows.side)) for x, y in windows.origins]

    def field(x: Tensor, t: float) -> Tensor:
        total, weight = torch.zeros_like(x), torch.zeros_like(x[:1, :, :, :1])
        taper = windows.weights(x.device)[..., None]
        for members, part in fields:
            for index, velocity in zip(members, part(torch.stack([x[places[i]] for i in members]), t), strict=True):
                total[places[index]] += taper * velocity
                weight[places[index]] += taper
        return total / weight

    return field


def over_voxels(
    windows: Windows, voxels: Tensor, field_of: Callable[[Sequence[int], Tensor], Field], batch: int
) -> Field:
    """The same for x [N, C] at `voxels` [N, 3]. Empty windows never run.

    `field_of` takes some windows and their voxels [M, 4], as (place in that batch, x, y, z) within each window.
    """
    filled = [(index, held) for index, held in enumerate(windows.members(voxels)) if len(held)]
    taper, weight, parts = windows.weights(voxels.device), torch.zeros(len(voxels), 1, device=voxels.device), []
    for members in batches(len(filled), batch):
        indices, rows = zip(*(filled[member] for member in members), strict=True)
        local = [voxels[r] - voxels.new_tensor([*windows.origins[i], 0]) for i, r in zip(indices, rows, strict=True)]
        shares = [taper[own[:, 0], own[:, 1], None] for own in local]
        for own_rows, share in zip(rows, shares, strict=True):
            weight[own_rows] += share
        coords = torch.cat([F.pad(own, (1, 0), value=place) for place, own in enumerate(local)])
        parts.append((field_of(indices, coords), rows, shares))

    def field(x: Tensor, t: float) -> Tensor:
        total = torch.zeros_like(x)
        for part, rows, shares in parts:
            velocities = part(x[torch.cat(rows)], t).split([len(own) for own in rows])
            for own, share, velocity in zip(rows, shares, velocities, strict=True):
                total[own] += share * velocity  # a window at a time, so that the order of the sum is fixed
        return total / weight

    return field


def dilated(size: tuple[int, int], field_of: Callable[[int], Field], batch: int, generator: torch.Generator) -> Field:
    """The whole scene seen as a·b thinned-out windows, each with one random pillar from every a×b block.

    `field_of` gives the field of that many windows.
    """
    (a, b), count = size, size[0] * size[1]
    fields = [field_of(len(members)) for members in batches(count, batch)]

    def field(x: Tensor, t: float) -> Tensor:
        channels, side, height = len(x), x.shape[1] // a, x.shape[3]
        pillars = x.reshape(channels, side, a, side, b, height).permute(2, 4, 0, 1, 3, 5).flatten(0, 1)
        draw = torch.rand(count, 1, side, side, 1, generator=generator).argsort(0).to(x.device).expand_as(pillars)
        views = pillars.gather(0, draw).split(batch)
        velocities = torch.cat([part(view, t) for part, view in zip(fields, views, strict=True)])
        placed = torch.empty_like(pillars).scatter_(0, draw, velocities)
        return placed.unflatten(0, size).permute(2, 3, 0, 4, 1, 5).reshape(x.shape)

    return field


def dilated_share(t: float, power: int = 5) -> float:
    """γ_t: the whole-scene view decides the start of a run, and the windows its end."""
    return 0.5 * math.cos(math.pi * (1 - t)) ** power + 0.5


def mixed(windowed: Field, whole: Field) -> Field:
    return lambda x, t: torch.lerp(windowed(x, t), whole(x, t), dilated_share(t))
