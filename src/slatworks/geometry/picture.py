"""Framing a picture of an object as the models saw them in training."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slatworks.errors import SlatworksError

SOLID = 205  # the least alpha that counts towards the object's extent
MARGIN = 1.2  # the crop's side over that extent


def frame_object(picture: Tensor, size: int) -> Tensor:
    """RGBA [height, width, 4] uint8 → sRGB [3, size, size] in [0, 1]: the object centred, on black, with a margin.

    In a picture without transparency the object is the whole picture. Each rounding here is TRELLIS's.
    """
    pixels = picture.cpu().numpy()
    solid = pixels[..., 3] >= SOLID
    if not solid.any():
        raise SlatworksError("The picture is transparent all over. Give one in which the object is opaque.")
    (left, right), (top, bottom) = (np.flatnonzero(solid.any(axis))[[0, -1]].tolist() for axis in (0, 1))
    x, y = (left + right) / 2, (top + bottom) / 2
    half = max(1, int(MARGIN * max(right - left, bottom - top)) // 2)
    crop = Image.fromarray(pixels).crop((x - half, y - half, x + half, y + half))
    rgba = np.asarray(crop.resize((size, size), Image.Resampling.LANCZOS), dtype=np.float32) / 255
    levels = (rgba[..., :3] * rgba[..., 3:] * 255).astype(np.uint8)
    return torch.from_numpy(levels).permute(2, 0, 1).to(picture.device) / 255
