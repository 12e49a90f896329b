"""Gaussian splats."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

SH_C0 = 0.28209479177387814  # colour = 0.5 + SH_C0 · (degree-0 harmonic coefficient)


@dataclass(frozen=True)
class Splats:
    """Activated values, never logits or logarithms."""

    positions: Tensor  # [N, 3]
    scales: Tensor  # [N, 3] standard deviations
    rotations: Tensor  # [N, 4] unit quaternions, w first
    opacities: Tensor  # [N] in (0, 1)
    colours: Tensor  # [N, 3] sRGB, unclamped; a renderer clamps them at 0

    def __len__(self) -> int:
        return len(self.positions)

    def tensors(self) -> list[Tensor]:
        return [getattr(self, part.name) for part in fields(self)]

    @staticmethod
    def join(parts: Sequence["Splats"]) -> "Splats":
        return Splats(*(torch.cat(column) for column in zip(*(part.tensors() for part in parts), strict=True)))
