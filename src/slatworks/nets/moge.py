"""MoGe-2 (Wang et al., 2025): a point for every pixel of one picture. Modules are named as in its checkpoints.

The DINOv2 backbone is written out here because MoGe resizes its position table differently from transformers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.geometry.pointmap import view_plane

PATCH = 14
TABLE = 37  # patches along a side of the position table


@dataclass(frozen=True)
class Prediction:
    points: Tensor  # [H, W, 3] in OpenCV's axes, up to a shift in z and then a scale
    mask: Tensor  # [H, W] the probability that a pixel has a position at all; sky has none
    metric_scale: Tensor  # [] metres per unit of `points`
    normal: Tensor | None  # [H, W, 3], if asked for


class MoGeNetwork(nn.Module):
    """`config` is a checkpoint's `model_config`. Settings that are not implemented raise ValueError."""

    def __init__(self, config: Mapping[str, Any], width: int, depth: int) -> None:
        super().__init__()
        known = {"encoder", "neck", "points_head", "mask_head", "normal_head", "scale_head", "num_tokens_range"}
        _require(config, known, {"remap_output": "exp"})
        self.token_range: Sequence[int] = config["num_tokens_range"]
        self.encoder = Encoder(config["encoder"], width, depth)
        self.neck = Stack(config["neck"])
        self.points_head, self.mask_head = Stack(config["points_head"]), Stack(config["mask_head"])
        self.normal_head = Stack(config["normal_head"]) if config.get("normal_head") else None
        layers = [(nn.Linear(*sizes), nn.ReLU()) for sizes in pairwise(config["scale_head"]["dims"])]
        self.scale_head = nn.Sequential(*[layer for pair in layers for layer in pair][:-1])

    def tokens(self, detail: int) -> int:
        """The patches to spend at a level of detail from 0 to 9."""
        low, high = self.token_range
        return int(low + detail / 9 * (high - low))

    def forward(
        self, picture: Tensor, tokens: int, dtype: torch.dtype = torch.float32, normals: bool = False
    ) -> Prediction:
        """`picture` is [3, H, W] in [0, 1]. Only the encoder runs in `dtype`: bfloat16 outputs would show terraces."""
        size = picture.shape[1:]
        aspect = size[1] / size[0]
        with torch.autocast(picture.device.type, dtype, enabled=dtype != torch.float32):
            features, summary = self.encoder(picture, patch_grid(tokens, aspect))
        rows, columns = features.shape[2:]
        levels = [
            view_plane(rows << level, columns << level, aspect).to(picture)[None].permute(0, 3, 1, 2)
            for level in range(len(self.neck.input_blocks))
        ]
        shared = self.neck([torch.cat([features, levels[0]], dim=1), *levels[1:]])

        def read(head: nn.Module) -> Tensor:
            return F.interpolate(head(shared)[-1], size, mode="bilinear")[0].permute(1, 2, 0)

        raw = read(self.points_head)
        z = raw[..., 2:].exp()
        return Prediction(
            torch.cat([raw[..., :2] * z, z], dim=-1),
            read(self.mask_head)[..., 0].sigmoid(),
            self.scale_head(summary)[0].exp(),
            F.normalize(read(self.normal_head), dim=-1) if normals and self.normal_head else None,
        )


def patch_grid(tokens: int, aspect: float) -> tuple[int, int]:
    """Rows and columns of about `tokens` patches over a picture whose width over height is `aspect`."""
    return max(1, round(math.sqrt(tokens / aspect))), max(1, round(math.sqrt(tokens * aspect)))


class Encoder(nn.Module):
    image_mean: Tensor
    image_std: Tensor

    def __init__(self, config: Mapping[str, Any], width: int, depth: int) -> None:
        super().__init__()
        _require(config, {"backbone", "intermediate_layers", "dim_out"}, {})
        self.taps = config["intermediate_layers"]
        if isinstance(self.taps, int) or list(self.taps) != sorted(set(self.taps) & set(range(depth))):
            raise ValueError(f"intermediate_layers = {self.taps!r} is not a rising list of blocks below {depth}")
        self.backbone = Backbone(width, depth)
        self.output_projections = nn.ModuleList(nn.Conv2d(width, config["dim_out"], 1) for _ in self.taps)
        self.register_buffer("image_mean", torch.empty(1, 3, 1, 1))
        self.register_buffer("image_std", torch.empty(1, 3, 1, 1))

    def forward(self, picture: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Features [1, C, rows, columns] and the last tap's class token [width], in float32."""
        resized = F.interpolate(picture[None], (PATCH * grid[0], PATCH * grid[1]), mode="bilinear", antialias=True)
        taps = self.backbone((resized - self.image_mean) / self.image_std, self.taps)
        features = [
            projection(tap[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2)).float()
            for projection, tap in zip(self.output_projections, taps, strict=True)
        ]
        return torch.stack(features).sum(0), taps[-1][0, 0].float()


class Backbone(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.mask_token = nn.Parameter(torch.empty(1, width))  # in the checkpoints, but only training reads it
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + TABLE**2, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, PATCH)})
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, picture: Tensor, taps: Sequence[int]) -> list[Tensor]:
        """The normalised tokens [1, 1 + patches, width] after each block in `taps`."""
        patches = self.patch_embed["proj"](picture)
        positions = self.pos_embed[:, 1:].mT.unflatten(2, (TABLE, TABLE))
        if patches.shape[2:] != positions.shape[2:]:
            # Asking for the size would give the same shape, but sample the table at other places.
            factors = [(side + 0.1) / TABLE for side in patches.shape[2:]]
            positions = F.interpolate(positions, scale_factor=factors, mode="bicubic")
        x = torch.cat([self.cls_token + self.pos_embed[:, :1], (patches + positions).flatten(2).mT], dim=1)
        tapped = []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in taps:
                tapped.append(self.norm(x))
        return tapped


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # No checkpoint stores its head count. Every DINOv2 has heads 64 wide; a width that 64 does not divide gets
        # the largest power of two that does.
        self.head_width = math.gcd(width, 64)
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})
        self.ls1, self.ls2 = (nn.ParameterDict({"gamma": torch.empty(width)}) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.attn["qkv"](self.norm1(x)).unflatten(2, (3, -1, self.head_width)).permute(2, 0, 3, 1, 4)
        x = x + self.ls1["gamma"] * self.attn["proj"](
            F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        )
        return x + self.ls2["gamma"] * self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class Stack(nn.Module):
    """The neck, or a head: at each level it adds an input, emits an output, and doubles the resolution."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        _require(
            {"activation": "relu", "dim_times_res_block_hidden": 1, **config},  # an absent norm, though, means a norm
            {"dim_in", "dim_out", "dim_res_blocks", "num_res_blocks", "resamplers"},
            {
                "activation": "relu",
                "dim_times_res_block_hidden": 1,
                "res_block_in_norm": "none",
                "res_block_hidden_norm": "none",
            },
        )
        widths = config["dim_res_blocks"]
        self.input_blocks = nn.ModuleList(
            nn.Conv2d(before, width, 1) for before, width in zip(config["dim_in"], widths, strict=True)
        )
        self.res_blocks = nn.ModuleList(
            nn.Sequential(*(Residual(width) for _ in range(count)))
            for width, count in zip(widths, config["num_res_blocks"], strict=True)
        )
        self.output_blocks = nn.ModuleList(
            nn.Conv2d(width, after, 1) if after else nn.Identity()
            for width, after in zip(widths, config["dim_out"] or [None] * len(widths), strict=True)
        )
        self.resamplers = nn.ModuleList(
            _resampler(kind, *sizes) for kind, sizes in zip(config["resamplers"], pairwise(widths), strict=True)
        )

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        x, outputs = self.input_blocks[0](inputs[0]), []
        for level, given in enumerate(inputs):
            if level:
                x = self.resamplers[level - 1](x) + self.input_blocks[level](given)
            x = self.res_blocks[level](x)
            outputs.append(self.output_blocks[level](x))
        return outputs


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # The identities stand where other configurations have norms, which keeps the checkpoint's numbering.
        self.layers = nn.Sequential(
            nn.Identity(), nn.ReLU(), _conv(width, width), nn.Identity(), nn.ReLU(), _conv(width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def _conv(before: int, after: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, padding=1, padding_mode="replicate")


def _resampler(kind: str, before: int, after: int) -> nn.Sequential:
    if kind == "conv_transpose":
        return nn.Sequential(nn.ConvTranspose2d(before, after, 2, 2), _conv(after, after))
    if kind == "bilinear":
        return nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), _conv(before, after))
    raise ValueError(f"the resampler {kind!r} is not supported")


def _require(config: Mapping[str, Any], free: set[str], fixed: Mapping[str, Any]) -> None:
    """Refuse settings that would be ignored: most have no weights, so nothing else would notice them."""
    if unknown := sorted(config.keys() - free - fixed.keys()):
        raise ValueError(f"the setting {unknown[0]!r} is not supported")
    for name, value in fixed.items():
        if config.get(name) != value:
            raise ValueError(f"{name} must be {value!r}, not {config.get(name)!r}")
