"""Telling a picture's subject from its backdrop, and resizing pictures."""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

TOLERANCE = 6  # levels by which a plain backdrop may vary


def resized(picture: Tensor, size: tuple[int, int]) -> Tensor:
    """RGBA uint8 [H, W, 4] at another width and height. Transparent pixels lend no colour."""
    return torch.from_numpy(np.array(Image.fromarray(picture.numpy()).resize(size, Image.Resampling.LANCZOS)))


def fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """A width and height of this aspect whose longer side is `longest`."""
    return max(1, round(size[0] * longest / max(size))), max(1, round(size[1] * longest / max(size)))


def cut_out(picture: Tensor) -> Tensor:
    """Make a plain backdrop transparent: one colour that runs along most of the border and inwards from it."""
    pixels = picture.numpy()
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    colour = np.median(border, axis=0).astype(np.int16)
    if colour[3] < 255 or (np.abs(border - colour).max(1) <= TOLERANCE).mean() < 0.7:
        return picture
    labels, count = ndimage.label(np.abs(pixels - colour).max(2) <= TOLERANCE)
    outer = np.zeros(count + 1, bool)
    outer[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    outer[0] = False
    return picture * torch.from_numpy(~outer[labels])[..., None]


def main_parts(mask: Tensor, share: float = 0.08) -> Tensor:
    """`mask` [H, W] without the islands, such as logos, that are under this share of the largest."""
    labels, _ = ndimage.label(mask.numpy(), np.ones((3, 3)))
    areas = np.bincount(labels.ravel(), mask.numpy().ravel())
    return mask & torch.from_numpy(areas[labels] >= share * areas.max())
