"""The editable form of an object or a scene."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from slatworks.geometry.camera import Camera
from slatworks.geometry.frame import Frame


@dataclass(frozen=True)
class Asset:
    """Latents on the occupied voxels of a grid of a×b windows. An object is 1×1. Tensors are on the CPU."""

    voxels: Tensor  # [N, 3] int64 grid indices, distinct and sorted by (x, y, z)
    latents: Tensor  # [N, 8] float32, as the decoders take them (not normalised)
    size: tuple[int, int]  # windows, east by north
    resolution: int  # voxels along each side of a window
    frame: Frame
    latent_space: str  # only a model with the same `latent_space` can decode or edit the latents
    model: str  # what to give `load_model` to get the model that made it
    picture: Tensor | None = None  # [height, width, 4] uint8: the upright input picture
    camera: Camera | None = None  # that picture's camera in the world, of the same size
    settings: dict[str, Any] = field(default_factory=dict)  # JSON values: what made it
    report: dict[str, Any] = field(default_factory=dict)  # `seconds` and `calls` of the job; not stored

    @property
    def shape(self) -> tuple[int, int, int]:
        """The grid's extent in voxels."""
        return self.size[0] * self.resolution, self.size[1] * self.resolution, self.resolution
