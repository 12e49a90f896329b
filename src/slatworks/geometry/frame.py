"""Where the voxel grid lies in the world.

The world is glTF's: Y up, east +X, north −Z. Grid space is TRELLIS's, Z-up, in voxels: x east, y north, z up,
and voxel (i, j, k) spans [i, i + 1) × [j, j + 1) × [k, k + 1).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

GRID_TO_WORLD = torch.tensor([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, -1.0, 0.0]])


@dataclass(frozen=True)
class Frame:
    origin: tuple[float, float, float]  # the world position of grid point (0, 0, 0)
    voxel_size: float  # world units

    def to_world(self, points: Tensor) -> Tensor:
        return points @ GRID_TO_WORLD.to(points).T * self.voxel_size + points.new_tensor(self.origin)

    def to_grid(self, points: Tensor) -> Tensor:
        return (points - points.new_tensor(self.origin)) @ GRID_TO_WORLD.to(points) / self.voxel_size
