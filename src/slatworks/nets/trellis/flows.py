"""The two flows. Both take t in [0, 1], and give one velocity for each guidance branch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.embeddings import position_embedding
from slatworks.nets.sparse import Halving, neighbour_table
from slatworks.nets.trellis.layers import BLOCK_EPS, Convolution, FloatNorm, modulate, normalise
from slatworks.nets.trellis.transformer import Context, FlowTransformer, Modulation


class StructureFlow(FlowTransformer):
    pos_emb: Tensor

    def __init__(self, *, resolution: int, in_channels: int, out_channels: int, **transformer: Any) -> None:
        super().__init__(**transformer)
        self.input_layer = nn.Linear(in_channels, self.width)
        self.out_layer = nn.Linear(self.width, out_channels)
        self.register_buffer("pos_emb", torch.empty(resolution**3, self.width))

    def forward(self, x: Tensor, t: float, branches: Sequence[Sequence[Context]]) -> Tensor:
        """[B, 8, r, r, r] → [branches, B, 8, r, r, r]."""
        h = self.input_layer(x.flatten(2).mT) + self.pos_emb
        h = self.transform(h.flatten(0, 1), t, [len(self.pos_emb)] * len(x), branches)
        return self.out_layer(normalise(h.float())).unflatten(1, (len(x), *x.shape[2:])).movedim(-1, 2)


@dataclass(frozen=True)
class VoxelLayout:
    """What the appearance flow needs to know of its voxels, fixed for a whole run."""

    table: Tensor
    halving: Halving
    coarse_table: Tensor
    coarse_lengths: list[int]  # by sample

    @staticmethod
    def of(coords: Tensor, samples: int) -> "VoxelLayout":
        halving = Halving.of(coords)
        lengths = halving.coords[:, 0].bincount(minlength=samples).tolist()
        return VoxelLayout(neighbour_table(coords), halving, neighbour_table(halving.coords), lengths)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.norm1 = FloatNorm(inputs, BLOCK_EPS)
        self.conv1 = Convolution(inputs, outputs)
        self.conv2 = Convolution(outputs, outputs)
        self.emb_layers = Modulation(time_width, 2 * outputs)
        self.skip_connection = nn.Linear(inputs, outputs) if inputs != outputs else nn.Identity()

    def forward(
        self, x: Tensor, modulations: dict[nn.Module, Tensor], table: Tensor, upsampling: Halving | None = None
    ) -> Tensor:
        """With `upsampling`, `x` belongs to the parents of `table`'s voxels, and row-wise work is done on those."""
        scale, shift = modulations[self.emb_layers].chunk(2)
        x = x.to(scale.dtype)
        h, skip = F.silu(self.norm1(x)), self.skip_connection(x)
        if upsampling:
            h = upsampling.convolve_upsampled(h, table, self.conv1.conv.weight, self.conv1.conv.bias)
            skip = upsampling.upsample(skip)
        else:
            h = self.conv1(h, table)
        return self.conv2(F.silu(modulate(h, scale, shift)), table) + skip


class AppearanceFlow(FlowTransformer):
    """A sparse U-Net of one level, with the transformer on the coarse voxels."""

    def __init__(
        self,
        *,
        in_channels: int,
        out_channels: int,
        io_block_channels: Sequence[int],
        num_io_res_blocks: int = 2,
        **transformer: Any,
    ) -> None:
        super().__init__(**transformer)
        if len(io_block_channels) != 1:
            raise ValueError(f"io_block_channels is {io_block_channels}, but only a single width is supported")
        outer, inner, more = io_block_channels[0], self.width, num_io_res_blocks - 1
        self.input_layer = nn.Linear(in_channels, outer)
        self.input_blocks = nn.ModuleList(ResidualBlock(outer, width, inner) for width in [outer] * more + [inner])
        self.out_blocks = nn.ModuleList(ResidualBlock(2 * width, outer, inner) for width in [inner] + [outer] * more)
        self.out_layer = nn.Linear(outer, out_channels)

    def forward(self, x: Tensor, t: float, branches: Sequence[Sequence[Context]], layout: VoxelLayout) -> Tensor:
        """[N, 8] → [branches, N, 8]."""
        if not len(x):
            return x.new_zeros(len(branches), 0, self.out_layer.out_features)
        modulations = self.modulations(t)
        *fine_blocks, down = self.input_blocks
        up, *out_blocks = self.out_blocks

        h, skips = self.input_layer(x), []
        for block in fine_blocks:
            h = block(h, modulations, layout.table)
            skips.append(h)
        coarse = down(layout.halving.downsample(h), modulations, layout.coarse_table)
        # Not part of the layout: at 10 MB a window it would outweigh all the rest, and it costs next to nothing.
        positions = position_embedding(layout.halving.coords[:, 1:], self.width)

        outs = []
        for h in self.transform(coarse + positions, t, layout.coarse_lengths, branches):
            h = up(torch.cat([h, coarse], dim=1), modulations, layout.table, layout.halving)
            for block, skip in zip(out_blocks, reversed(skips), strict=True):
                h = block(torch.cat([h, skip], dim=1), modulations, layout.table)
            outs.append(h)
        return self.out_layer(normalise(torch.stack(outs).float()))
