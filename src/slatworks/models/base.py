"""What every task knows about a model. Nothing outside `models` asks which one it has.

Shapes: R is `resolution`, r is `latent_resolution`, B counts windows and N voxels. Tensors come and go on `device`
in float32 (indices in int64), whatever precision the networks use inside.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from slatworks.flow.guidance import Network
from slatworks.flow.schedule import Sampling
from slatworks.geometry.camera import DepthMap
from slatworks.geometry.splats import Splats

Kind = Literal["picture", "text"]
Stage = Literal["structure", "appearance"]


@dataclass(frozen=True)
class Condition:
    kind: Kind
    tokens: Tensor  # [L, D]


class Model(ABC):
    """A two-stage generator of one window. Its networks load on first use."""

    name: str  # what `load_model` takes to give this model
    latent_space: str  # equal for models whose per-voxel latents mean the same
    device: torch.device
    resolution: int  # voxels along a window's side
    latent_resolution: int  # structure cells along a window's side
    cubes_per_voxel: int  # FlexiCubes cells along a voxel's side
    ground: float  # the grid height, in voxels, at which a scene's ground should lie if the buildings leave room
    max_voxels: int  # the most voxels in a window that the appearance flow has been trained on
    picture_size: int  # the side of the pictures that `encode_pictures` takes
    window_batch: int  # windows per network call
    preset_values: Mapping[str, Mapping[str, Any]]  # preset name → the fields that this model changes
    calls: Counter[str]  # forwards so far by network, one per window and guidance branch

    @abstractmethod
    def encode_pictures(self, pictures: Tensor) -> list[Condition]:
        """Conditions for sRGB pictures [B, 3, picture_size, picture_size] in [0, 1], with their subjects on black."""

    @abstractmethod
    def encode_text(self, prompt: str) -> Condition: ...

    @abstractmethod
    def unconditional(self, kind: Kind) -> Condition:
        """The negative of guidance."""

    @abstractmethod
    def sampling(self, stage: Stage, kind: Kind) -> Sampling:
        """The checkpoint's own sampler settings."""

    @abstractmethod
    def normalisation(self, kind: Kind) -> tuple[Tensor, Tensor]:
        """Mean and deviation [8]: the appearance flow works on (latent − mean) / deviation."""

    @abstractmethod
    def structure_flow(self, conditions: Sequence[Condition]) -> Network:
        """The flow over x [B, 8, r, r, r], with one condition for each window, all of one kind."""

    @abstractmethod
    def appearance_flow(self, coords: Tensor, conditions: Sequence[Condition]) -> Network:
        """The flow over x [N, 8] at `coords` [N, 4]: (window, x, y, z), each window's rows together and in order.

        What depends only on the voxels and conditions is computed here, once.
        """

    @abstractmethod
    def encode_structure(self, occupancy: Tensor) -> Tensor:
        """Surface voxels [X, Y, R] bool → latent [8, X·r/R, Y·r/R, r], for a grid of any width."""

    @abstractmethod
    def decode_structure(self, latent: Tensor) -> Tensor:
        """The reverse, as logits that are positive on surface voxels. Differentiable."""

    @abstractmethod
    def splat_decoder(self, voxels: Tensor) -> Callable[[Tensor], Splats]:
        """A differentiable map from latents [N, 8] at one window's `voxels` [N, 3] to splats in its grid space.

        Each voxel's splats are consecutive, and every voxel has equally many.
        """

    @abstractmethod
    def decode_cubes(self, voxels: Tensor, latents: Tensor) -> tuple[Tensor, Tensor]:
        """One window's FlexiCubes cells: indices [M, 3] and TRELLIS's raw values [M, 101]."""

    @abstractmethod
    def estimate_depth(self, picture: Tensor, fov: float | None = None, orthographic: bool | None = None) -> DepthMap:
        """The geometry of `picture` [height, width, 4] uint8, at its size. What is not given is estimated."""
