"""The part of an asset that an edit may change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.frame import Frame


@dataclass(frozen=True)
class Box:
    """An axis-aligned box in the world, between two opposite corners in either order."""

    x0: float
    y0: float
    z0: float
    x1: float
    y1: float
    z1: float

    def __post_init__(self) -> None:
        if not all(math.isfinite(value) for value in vars(self).values()):
            raise SlatworksError("A box needs six finite numbers: x0,y0,z0,x1,y1,z1.")

    def voxels(self, frame: Frame, shape: Sequence[int]) -> Tensor:
        """The voxels [X, Y, Z] whose centres it holds."""
        corners = torch.tensor([[self.x0, self.y0, self.z0], [self.x1, self.y1, self.z1]], dtype=torch.float64)
        low, high = frame.to_grid(corners).aminmax(dim=0)
        centres = (torch.arange(length) + 0.5 for length in shape)
        x, y, z = ((low[axis] <= centre) & (centre <= high[axis]) for axis, centre in enumerate(centres))
        return x[:, None, None] & y[:, None] & z
