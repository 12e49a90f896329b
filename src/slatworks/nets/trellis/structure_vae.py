"""The dense autoencoder between occupancy and the structure latent, for grids [B, C, x, y, z] of any width.

Wide grids run in tiles whose halos cover the receptive field, so that the result is the whole grid's. The layers on
the latent's grid see far but need little memory, and the finer ones the reverse, so the two are tiled separately.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.attention import join
from slatworks.nets.trellis.layers import FloatNorm, recomputed

TILE = 32  # latent cells along a tile of the finer layers, without its halo


class ChannelNorm(FloatNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Conv(nn.Conv3d):
    """3×3×3 by default. It takes its input in its own precision."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=(size - 1) // 2)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = ChannelNorm(width), Conv(width, width)
        self.norm2, self.conv2 = ChannelNorm(width), Conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv2(F.silu(self.norm2(self.conv1(F.silu(self.norm1(x))))))
        return x.to(h.dtype) + h


class Downsampler(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, size=2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class Upsampler(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, 8 * outputs)

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv(x).unflatten(1, (-1, 2, 2, 2))  # [B, C, i, j, k, x, y, z]
        h = h.permute(0, 5, 2, 6, 3, 7, 4, 1).reshape(len(x), *(2 * side for side in x.shape[2:]), -1)
        return h.movedim(-1, 1)


def _blocks(channels: Sequence[int], count: int, resampler: type[Downsampler | Upsampler]) -> nn.ModuleList:
    blocks = nn.ModuleList(ResidualBlock(channels[0]) for _ in range(count))
    for previous, width in pairwise(channels):
        blocks.extend([resampler(previous, width), *(ResidualBlock(width) for _ in range(count))])
    return blocks


def _tiled(layers: Sequence[nn.Module], x: Tensor, cell: int, tile: int) -> Tensor:
    """Run `layers` over `x`, in which a latent cell is `cell` voxels wide, `tile` cells along x and y at a time."""
    reach, cell_out = 0.0, cell
    for layer in layers:
        reach += sum(conv.kernel_size[0] == 3 for conv in layer.modules() if isinstance(conv, Conv)) / cell_out
        if isinstance(layer, Upsampler):
            cell_out *= 2
        elif isinstance(layer, Downsampler):
            cell_out //= 2
    halo = math.ceil(reach)

    def spans(voxels: int) -> list[tuple[slice, slice]]:
        """What each tile reads of the input, and what it keeps of its output."""
        cells = voxels // cell
        count = 1 if cells <= tile + 2 * halo else math.ceil(cells / tile)
        result = []
        for start, stop in pairwise(cells * index // count for index in range(count + 1)):
            first = max(0, start - halo)
            kept = slice((start - first) * cell_out, (stop - first) * cell_out)
            result.append((slice(first * cell, (stop + halo) * cell), kept))
        return result

    def run(part: Tensor) -> Tensor:
        return reduce(lambda h, layer: layer(h), layers, part)

    strips = [
        join([recomputed(run, x[:, :, xs, ys])[:, :, kept_x, kept_y] for ys, kept_y in spans(x.shape[3])], dim=3)
        for xs, kept_x in spans(x.shape[2])
    ]
    return join(strips, dim=2)


class StructureEncoder(nn.Module):
    def __init__(
        self,
        *,
        in_channels: int,
        latent_channels: int,
        num_res_blocks: int,
        channels: Sequence[int],
        num_res_blocks_middle: int = 2,
    ) -> None:
        super().__init__()
        self.cell, self.depth = 2 ** (len(channels) - 1), num_res_blocks
        self.input_layer = Conv(in_channels, channels[0])
        self.blocks = _blocks(channels, num_res_blocks, Downsampler)
        self.middle_block = nn.ModuleList(ResidualBlock(channels[-1]) for _ in range(num_res_blocks_middle))
        self.out_layer = nn.Sequential(ChannelNorm(channels[-1]), nn.SiLU(), Conv(channels[-1], 2 * latent_channels))

    def forward(self, occupancy: Tensor, tile: int = TILE) -> tuple[Tensor, ...]:
        """Zeros and ones [B, 1, X, Y, Z] → the latent's mean and log-variance."""
        if any(side % self.cell for side in occupancy.shape[2:]):
            raise ValueError(f"a grid of {tuple(occupancy.shape[2:])} does not divide into cells of {self.cell}")
        blocks, split = list(self.blocks), len(self.blocks) - self.depth
        h = _tiled([self.input_layer, *blocks[:split]], occupancy, self.cell, tile)
        return torch.chunk(_tiled([*blocks[split:], *self.middle_block, self.out_layer], h, 1, 2 * tile), 2, dim=1)


class StructureDecoder(nn.Module):
    def __init__(
        self,
        *,
        out_channels: int,
        latent_channels: int,
        num_res_blocks: int,
        channels: Sequence[int],
        num_res_blocks_middle: int = 2,
    ) -> None:
        super().__init__()
        self.depth = num_res_blocks
        self.input_layer = Conv(latent_channels, channels[0])
        self.middle_block = nn.ModuleList(ResidualBlock(channels[0]) for _ in range(num_res_blocks_middle))
        self.blocks = _blocks(channels, num_res_blocks, Upsampler)
        self.out_layer = nn.Sequential(ChannelNorm(channels[-1]), nn.SiLU(), Conv(channels[-1], out_channels))

    def forward(self, latent: Tensor, tile: int = TILE) -> Tensor:
        """[B, 8, x, y, z] → logits [B, 1, X, Y, Z]. Differentiable in the latent."""
        blocks = list(self.blocks)
        h = _tiled([self.input_layer, *self.middle_block, *blocks[: self.depth]], latent, 1, 2 * tile)
        return _tiled([*blocks[self.depth :], self.out_layer], h, 1, tile)
