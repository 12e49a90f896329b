"""Layers that mini's networks share. Feature maps are channels-last: [B, X, Y, C]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.embeddings import time_embedding

TOKENS = (4, 384)  # a condition: a picture's class token, mean patch and colour histogram, then a sentence


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def doubled(x: Tensor) -> Tensor:
    """[B, X, Y, 4C] → [B, 2X, 2Y, C]."""
    return x.unflatten(3, (2, 2, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def halved(x: Tensor) -> Tensor:
    """[B, 2X, 2Y, C] → [B, X, Y, 4C]."""
    return x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3)


class Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Context(nn.Module):
    """Time and condition as one vector for each sample."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.time = nn.Linear(64, width)
        self.condition = nn.Linear(TOKENS[0] * TOKENS[1], width)
        self.mix = nn.Linear(width, width)

    def forward(self, t: Tensor, tokens: Tensor) -> Tensor:
        return F.silu(self.mix(F.silu(self.time(time_embedding(100 * t, 64)) + self.condition(tokens.flatten(1)))))


class ConvBlock(nn.Module):
    """A residual 3×3 convolution, modulated by a vector of width `context`, then a pointwise layer."""

    def __init__(self, width: int, context: int = 0) -> None:
        super().__init__()
        self.conv = Conv(width, width)
        self.modulation = zeroed(nn.Linear(context, 2 * width)) if context else None
        self.out = zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        h = self.conv(norm(x))
        if self.modulation:
            scale, shift = self.modulation(context)[:, None, None].chunk(2, -1)
            h = torch.addcmul(shift, h, 1 + scale)
        return x + self.out(F.silu(h))


class AttentionBlock(nn.Module):
    """Residual self-attention over a whole map, in heads of 32 channels."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * 32 * heads)
        self.out = zeroed(nn.Linear(32 * heads, width))

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        q, k, v = self.qkv(norm(x)).flatten(1, 2).unflatten(2, (3, -1, 32)).permute(2, 0, 3, 1, 4)
        mixed = (q @ k.mT / 32**0.5).softmax(-1) @ v  # for so few tokens, quicker than the fused kernel on a CPU
        return x + self.out(mixed.transpose(1, 2).flatten(2)).view_as(x)


class UNet(nn.Module):
    """Two levels over a map of even size, with attention on the coarser."""

    def __init__(self, fine: int, coarse: int, depths: tuple[int, int], context: int = 0) -> None:
        super().__init__()
        self.before = nn.ModuleList(ConvBlock(fine, context) for _ in range(depths[0]))
        self.down = nn.Linear(4 * fine, coarse)
        self.middle = nn.ModuleList()
        for index in range(depths[1]):
            self.middle.append(ConvBlock(coarse, context))
            if index % 2 == 0:
                self.middle.append(AttentionBlock(coarse, coarse // 64))
        self.up = nn.Linear(coarse, 4 * fine)
        self.after = nn.ModuleList(ConvBlock(fine, context) for _ in range(depths[0]))

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        for block in self.before:
            x = block(x, context)
        h = self.down(halved(x))
        for block in self.middle:
            h = block(h, context)
        x = x + doubled(self.up(h))
        for block in self.after:
            x = block(x, context)
        return x
