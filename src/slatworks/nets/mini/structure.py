"""mini's structure latent and its flow.

The latent describes the solid, not its surface: a solid is smoother to learn, and its surface is always closed.
A cell's 8 channels are the filled shares of its eight 2×2×2 corners.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.mini.layers import Context, UNet, norm, zeroed

FULL = 1.5  # the latent of solid matter; that of air is 0
CELLS = 16


def ground_layer(occupancy: Tensor) -> Tensor:
    """Surfaces [..., X, Y, Z] → the fullest layer [...] among those low enough to be the ground."""
    return occupancy[..., :12].sum((-3, -2)).argmax(-1)


def encode_solid(solid: Tensor) -> Tensor:
    """[B, X, Y, Z] bool → [B, 8, X/4, Y/4, Z/4]."""
    counts = solid.to(torch.uint8)
    counts = counts[:, ::2] + counts[:, 1::2]
    counts = counts[:, :, ::2] + counts[:, :, 1::2]
    counts = counts[..., ::2] + counts[..., 1::2]
    b, x, y, z = counts.shape
    corners = counts.reshape(b, x // 2, 2, y // 2, 2, z // 2, 2).permute(0, 2, 4, 6, 1, 3, 5)
    return corners.flatten(1, 3) * (FULL / 8)


class SolidDecoder(nn.Module):
    """Latent [B, 8, x, y, z] → logits of the solid [B, 4x, 4y, 4z]."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.gather = nn.Conv3d(8, width, 3)
        self.mlp = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 64))

    def forward(self, latent: Tensor) -> Tensor:
        blocks = self.mlp(self.gather(F.pad(latent, (1,) * 6, "replicate")).movedim(1, -1))
        b, x, y, z, _ = blocks.shape
        return blocks.view(b, x, y, z, 4, 4, 4).permute(0, 1, 4, 2, 5, 3, 6).reshape(b, 4 * x, 4 * y, 4 * z)


class StructureFlow(nn.Module):
    """2D convolutions over the ground, with height folded into channels. It predicts the clean latent."""

    def __init__(self, fine: int = 160, coarse: int = 256, context: int = 192) -> None:
        super().__init__()
        self.context = Context(context)
        self.input = nn.Linear(8 * CELLS, fine)
        self.position = nn.Parameter(0.1 * torch.randn(CELLS, CELLS, fine))
        self.body = UNet(fine, coarse, (2, 4), context)
        self.out = zeroed(nn.Linear(fine, 2 * 8 * CELLS))

    def forward(self, x: Tensor, t: Tensor, tokens: Tensor) -> Tensor:
        """x [B, 8, 16, 16, 16], t [B] and tokens [B, 4, 384] → the clean estimate."""
        return FULL * self.logits(x, t, tokens).sigmoid()

    def logits(self, x: Tensor, t: Tensor, tokens: Tensor) -> Tensor:
        """Of the filled shares. A roof is a linear function of height here, though not after the sigmoid."""
        columns, time = x.permute(0, 2, 3, 4, 1).flatten(3), t[:, None, None, None]
        h = self.input(columns)
        h = self.body(h + self.position.to(h.dtype), self.context(t, tokens))
        guess, trust = self.out(norm(h)).float().chunk(2, -1)
        evidence = (columns - (1 - time) * FULL / 2) * (
            (1 - time) / time.clamp(min=0.5) ** 2
        )  # a cell's own, for matter
        return torch.addcmul(4 * guess - 3, 1 + trust, evidence).unflatten(3, (CELLS, 8)).permute(0, 4, 1, 2, 3)
