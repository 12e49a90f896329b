"""The encoder and decoders of per-voxel latents. Each is a transformer over shifted windows with its own head."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.geometry.splats import Splats
from slatworks.nets import gaussians, sparse
from slatworks.nets.attention import Partition
from slatworks.nets.embeddings import position_embedding
from slatworks.nets.trellis.layers import BLOCK_EPS, Convolution, FeedForward, count_heads, normalise, recomputed

CUBE_VALUES = 101
CUBES_PER_VOXEL = 4  # along each axis


@dataclass(frozen=True)
class Windows:
    """Voxels [N, 4] with the two partitions that blocks use in turn. It suits every trunk of that window size."""

    coords: Tensor
    partitions: tuple[Partition, Partition]


class WindowAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Linear(width, 3 * width)
        self.to_out = nn.Linear(width, width)

    def forward(self, x: Tensor, partition: Partition) -> Tensor:
        return self.to_out(partition.attend(self.to_qkv(x).unflatten(1, (3, self.heads, -1))))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, ratio: float) -> None:
        super().__init__()
        self.attn = WindowAttention(width, heads)
        self.mlp = FeedForward(width, ratio)

    def forward(self, h: Tensor, partition: Partition) -> Tensor:
        h = h + self.attn(normalise(h, BLOCK_EPS), partition)
        return h + self.mlp(normalise(h, BLOCK_EPS))


class Trunk(nn.Module):
    def __init__(
        self,
        inputs: int,
        *,
        resolution: int,
        model_channels: int,
        num_blocks: int,
        num_heads: int | None = None,
        num_head_channels: int = 64,
        mlp_ratio: float = 4,
        window_size: int = 8,
    ) -> None:
        super().__init__()
        heads = count_heads(model_channels, num_heads, num_head_channels)
        self.resolution, self.width, self.window_size = resolution, model_channels, window_size
        self.input_layer = nn.Linear(inputs, model_channels)
        self.blocks = nn.ModuleList(Block(model_channels, heads, mlp_ratio) for _ in range(num_blocks))

    @property
    def dtype(self) -> torch.dtype:
        return next(self.blocks.parameters()).dtype

    def windows(self, coords: Tensor) -> Windows:
        size = self.window_size
        return Windows(coords, (Partition.of(coords, size, 0), Partition.of(coords, size, size // 2)))

    def features(self, x: Tensor, windows: Windows) -> Tensor:
        """[N, inputs] → [N, C] in float32. Differentiable in `x`."""
        h = self.input_layer(x) + position_embedding(windows.coords[:, 1:], self.width)
        if len(h):
            for index, block in enumerate(self.blocks):
                h = recomputed(partial(block, partition=windows.partitions[index % 2]), h, self.dtype)
        return h


class LatentEncoder(Trunk):
    def __init__(self, *, in_channels: int, latent_channels: int, **trunk: Any) -> None:
        super().__init__(in_channels, **trunk)
        self.out_layer = nn.Linear(self.width, 2 * latent_channels)

    def forward(self, x: Tensor, windows: Windows) -> tuple[Tensor, ...]:
        """Picture features [N, D] → the latents' mean and log-variance."""
        return self.out_layer(normalise(self.features(x, windows))).chunk(2, dim=1)


class GaussianDecoder(Trunk):
    offset_perturbation: Tensor | None

    def __init__(self, *, latent_channels: int, representation_config: Mapping[str, Any], **trunk: Any) -> None:
        super().__init__(latent_channels, **trunk)
        config, gains = representation_config, representation_config["lr"]
        if config["scaling_activation"] not in ("softplus", "exp"):
            raise ValueError(f"scaling_activation is {config['scaling_activation']!r}, not 'softplus' or 'exp'")
        self.settings = gaussians.GaussianSettings(  # the config's lengths are fractions of the window's side
            reach=config["voxel_size"],
            scale=config["scaling_bias"] * self.resolution,
            min_scale=config["3d_filter_kernel_size"] * self.resolution,
            opacity=config["opacity_bias"],
            gains=(gains["_xyz"], gains["_features_dc"], gains["_scaling"], gains["_rotation"], gains["_opacity"]),
            scale_activation=config["scaling_activation"],
            scale_unit=self.resolution,
        )
        count = config["num_gaussians"]
        self.out_layer = nn.Linear(self.width, sum(gaussians.WIDTHS) * count)
        self.register_buffer("offset_perturbation", torch.empty(count, 3) if config["perturb_offset"] else None)

    def forward(self, latents: Tensor, windows: Windows) -> Tensor:
        """[N, 8] → raw values [N, 14·G]."""
        return self.out_layer(normalise(self.features(latents, windows)))

    def splats(self, latents: Tensor, windows: Windows) -> Splats:
        raw = self(latents, windows)
        return gaussians.activate(raw, windows.coords[:, 1:], self.settings, self.offset_perturbation)


def group_norm_(x: Tensor, norm: nn.GroupNorm) -> Tensor:
    """Normalise one sample's rows [N, C] in place, in float32 a chunk at a time, with the statistics of them all."""
    chunks = [x[rows] for rows in sparse.row_chunks(len(x), 4 * x.shape[1], x.device)]
    moments = [torch.var_mean(c.float().unflatten(1, (norm.num_groups, -1)), (0, 2), correction=0) for c in chunks]
    variances, means = (torch.stack(column) for column in zip(*moments, strict=True))
    shares = means.new_tensor([[len(chunk) / len(x)] for chunk in chunks])
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (means - mean).square())).sum(0)
    group = x.shape[1] // norm.num_groups
    scale = norm.weight * (variance + norm.eps).rsqrt().repeat_interleave(group)
    shift = norm.bias - scale * mean.repeat_interleave(group)
    for chunk in chunks:
        chunk.copy_(torch.addcmul(shift, chunk, scale))
    return x


class PointwiseConv(nn.Module):
    """A 1×1×1 convolution as spconv ran it in training: it reads the weight's memory, as it lies, as [in, out]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, 1, 1, 1, inputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight.view(x.shape[1], -1))


class Subdivision(nn.Module):
    """Doubles the resolution. Only the second convolution works on the children's own rows."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.act_layers = nn.ModuleList([nn.GroupNorm(32, inputs)])
        self.out_layers = nn.ModuleDict(
            {"0": Convolution(inputs, outputs), "1": nn.GroupNorm(32, outputs), "3": Convolution(outputs, outputs)}
        )
        self.skip_connection = nn.ModuleDict({"conv": PointwiseConv(inputs, outputs)})

    def forward(self, x: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        """Rows [N, in], which are overwritten, and their neighbour table → the same of their 8N children."""
        layers: list[Any] = [*self.act_layers, *self.out_layers.values()]
        norm1, conv1, norm2, conv2 = layers
        skip = self.skip_connection["conv"](x)
        h = F.silu(group_norm_(x, norm1), inplace=True)
        h = sparse.convolve_subdivided(h, table, conv1.conv.weight, conv1.conv.bias)
        table = sparse.subdivide_table(table)
        h = conv2(F.silu(group_norm_(h, norm2), inplace=True), table)
        h.unflatten(0, (-1, 8)).add_(skip[:, None])
        return h, table


class MeshDecoder(Trunk):
    def __init__(self, *, latent_channels: int, representation_config: Mapping[str, Any], **trunk: Any) -> None:
        super().__init__(latent_channels, **trunk)
        if not representation_config.get("use_color"):
            raise ValueError("use_color is off, but only mesh decoders with colour are supported")
        width = self.width
        self.upsample = nn.ModuleList([Subdivision(width, width // 4), Subdivision(width // 4, width // 8)])
        self.out_layer = nn.Linear(width // 8, CUBE_VALUES)

    @torch.no_grad()
    def forward(self, latents: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
        """One sample's latents [N, 8] → cubes [64N, 3] and their raw values [64N, 101].

        Every temporary wider than a layer's own rows is chunked, so memory peaks at about twice the result's.
        """
        cubes = sparse.subdivide(sparse.subdivide(windows.coords))[:, 1:]
        if not len(cubes):
            return cubes, latents.new_empty(0, CUBE_VALUES)
        h, table = self.features(latents, windows).to(self.dtype), sparse.neighbour_table(windows.coords)
        for stage in self.upsample:
            h, table = stage(h, table)
        del table
        raw = latents.new_empty(len(h), CUBE_VALUES)
        for rows in sparse.row_chunks(len(h), 2 * CUBE_VALUES, h.device):
            raw[rows] = self.out_layer(h[rows].float())
        return cubes, raw
