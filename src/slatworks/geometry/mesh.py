"""Triangle meshes."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Mesh:
    vertices: Tensor  # [V, 3] float32
    faces: Tensor  # [F, 3] int64, counter-clockwise from outside
    colours: Tensor  # [V, 3] sRGB in [0, 1]
