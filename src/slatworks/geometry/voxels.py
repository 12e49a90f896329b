"""Dense voxel grids [X, Y, Z] in grid space. Models work on surfaces; solids are how surfaces are kept closed."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor


def to_dense(voxels: Tensor, shape: Sequence[int]) -> Tensor:
    """The grid in which `voxels` [N, 3] are set."""
    grid = torch.zeros(*shape, dtype=torch.bool, device=voxels.device)
    grid[voxels.unbind(1)] = True
    return grid


def neighbourhood_min(padded: Tensor) -> Tensor:
    """The least value in each 3×3×3 block of a grid that has one cell of padding on every side."""
    for axis in (-3, -2, -1):
        first, second, third = (padded.narrow(axis, start, padded.shape[axis] - 2) for start in range(3))
        padded = first.minimum(second).minimum(third)
    return padded


def grow(grid: Tensor) -> Tensor:
    """Add every voxel that touches a set one."""
    return ~neighbourhood_min(F.pad(~grid, (1,) * 6, value=True))


def surface(solid: Tensor, floor: int = 0) -> Tensor:
    """The solid voxels that touch air. There is air above and beside the grid, but none under the layer `floor`."""
    padded = F.pad(F.pad(solid[..., floor:], (1, 0), value=True), (0, 1, 1, 1, 1, 1))
    return F.pad(solid[..., floor:] & ~neighbourhood_min(padded), (floor, 0))


def enclosed(occupancy: Tensor, floor: int = 0) -> Tensor:
    """A surface with all that it shuts off from the sky, from the layer `floor` up. The grid's sides let no air in."""
    labels, _ = ndimage.label(F.pad(~occupancy[..., floor:], (0, 1), value=True).cpu().numpy())
    return F.pad(torch.from_numpy(labels[..., :-1] != labels[0, 0, -1]), (floor, 0)).to(occupancy.device)


def attached(grid: Tensor, anchors: Tensor) -> Tensor:
    """The connected parts of `grid` that hold a voxel of `anchors`."""
    labels, count = ndimage.label(grid.cpu().numpy(), np.ones((3, 3, 3)))
    kept = np.zeros(count + 1, bool)
    kept[labels[(anchors & grid).cpu().numpy()]] = True
    return torch.from_numpy(kept[labels]).to(grid.device)


def specks(grid: Tensor, least: int) -> Tensor:
    """The connected parts of `grid` that have fewer than `least` voxels."""
    labels, _ = ndimage.label(grid.cpu().numpy(), np.ones((3, 3, 3)))
    return grid & torch.from_numpy(np.bincount(labels.ravel())[labels] < least).to(grid.device)


def at_or_below(grid: Tensor) -> Tensor:
    """Every voxel that is set or has a set one above it."""
    heights = torch.arange(1, grid.shape[-1] + 1, dtype=torch.int16, device=grid.device)
    return heights <= (grid * heights).amax(-1, keepdim=True)
