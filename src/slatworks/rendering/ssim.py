"""How alike two pictures [height, width, 3] in [0, 1] are, pixel by pixel. Both measures are differentiable."""

import torch
import torch.nn.functional as F
from torch import Tensor

SIGMA = 1.5  # of the Gaussian window, in pixels
RADIUS = 5


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """Peak signal-to-noise ratio in decibels. Any equal shapes will do, such as the pixels under a mask."""
    return -10 * (a - b).square().mean().log10()


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Mean structural similarity (Wang et al., 2004), with the pictures reflected at their edges. 1 means equal."""
    if a.shape != b.shape or min(a.shape[:2]) <= RADIUS:
        raise ValueError(f"SSIM needs equal pictures over {RADIUS} pixels a side, not {a.shape} and {b.shape}.")
    mean_a, mean_b, squares, product = _blur(torch.cat([a, b, a * a + b * b, a * b], dim=2)).chunk(4)
    mean_squares, mean_product = mean_a.square() + mean_b.square(), mean_a * mean_b
    luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return (luminance * structure).mean()


def _blur(planes: Tensor) -> Tensor:
    """[height, width, C] → [C, height, width]."""
    channels = planes.shape[2]
    window = (torch.arange(-RADIUS, RADIUS + 1).to(planes).square() / (-2 * SIGMA**2)).softmax(0)
    kernel = window.repeat(channels, 1, 1, 1)
    padded = F.pad(planes.permute(2, 0, 1).contiguous()[None], [RADIUS] * 4, mode="reflect")
    return F.conv2d(F.conv2d(padded, kernel, groups=channels), kernel.mT, groups=channels)[0]
