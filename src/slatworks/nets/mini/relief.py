"""mini's geometry head: from DINOv2 features to heights above the ground, normals, the subject and the camera."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.mini.layers import Conv, ConvBlock, UNet, doubled, halved, norm, zeroed

TAPS = (3, 7, 12)  # the DINOv2 blocks whose outputs it reads
TRAINED_PATCHES = 20  # along each side of a training picture
DETAIL = 8  # output pixels along a patch's side


@dataclass(frozen=True)
class Relief:
    """Maps are [B, H, W, ...]. A height is measured in the patches that it would span, square on, at its depth."""

    heights: Tensor  # [..., 2] two candidates, so that an occluding edge need not be blurred
    choice: Tensor  # the logit that the first is right
    spread: Tensor  # the log of the expected error
    normals: Tensor  # [..., 3] to the right, level away from the camera, and up
    subject: Tensor  # the logit that the pixel is neither sky nor backdrop
    pitch: Tensor  # [B] radians below the horizon
    perspective: Tensor  # [B] the tangent of half the diagonal field of view; 0 is orthographic

    @property
    def height(self) -> Tensor:
        return torch.where(self.choice > 0, self.heights[..., 0], self.heights[..., 1])


class ReliefHead(nn.Module):
    def __init__(self, width: int = 160, middle: int = 64, fine: int = 32) -> None:
        super().__init__()
        self.input = nn.Linear(len(TAPS) * 384, width)
        self.position = nn.Linear(2, width)
        self.body = UNet(width, 192, (2, 4))
        self.camera = nn.Sequential(nn.Linear(width, width), nn.SiLU(), zeroed(nn.Linear(width, 2)))
        self.stems = nn.ModuleList([Conv(16, fine), nn.Linear(4 * fine, middle)])
        self.ups = nn.ModuleList([nn.Linear(width, 4 * middle), nn.Linear(middle, 4 * fine)])
        self.blocks = nn.ModuleList([nn.Sequential(ConvBlock(middle), ConvBlock(middle)), ConvBlock(fine)])
        self.out = zeroed(nn.Linear(fine, 4 * 8))

    def forward(self, features: Tensor, picture: Tensor) -> Relief:
        """`features` [B, h, w, 1152], with h and w even, and sRGBA `picture` [B, 8h, 8w, 4] in [0, 1]."""
        rows, columns = (torch.arange(n, device=features.device) - (n - 1) / 2 for n in features.shape[1:3])
        places = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1) / 8
        coarse = self.body(self.input(features) + self.position(places))
        pitch, perspective = self.camera(norm(coarse).mean((1, 2))).float().unbind(1)
        edges = F.silu(self.stems[0](halved(4 * picture - 2)))
        h = self.blocks[0](doubled(self.ups[0](coarse)) + self.stems[1](halved(edges)))
        h = self.blocks[1](doubled(self.ups[1](h)) + edges)
        out = doubled(self.out(h)).float()
        heights = torch.stack([out[..., 0] + 0.1, out[..., 1]], -1)
        return Relief(heights, out[..., 2], out[..., 3], out[..., 4:7], out[..., 7], pitch + 0.8, perspective + 0.25)
