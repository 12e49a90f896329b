"""A town as a solid and as mini's latents."""

from random import Random

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from slatworks.geometry.voxels import enclosed, surface
from slatworks.models.mini.encoding import GROUND, RESOLUTION, encode
from training.towns.ground import clouds
from training.towns.paint import albedo
from training.towns.pieces import half_spaces
from training.towns.town import Town

MARGIN = 2


def voxelise(rng: Random, town: Town, centre: tuple[float, float]) -> tuple[Tensor, Tensor, Tensor]:
    """The window around `centre`: its solid [64, 64, 64], surface voxels [N, 3] and their latents [N, 8]."""
    shape = np.array([RESOLUTION + 2 * MARGIN] * 2 + [RESOLUTION])
    first = np.array([centre[0] - shape[0] / 2, centre[1] - shape[1] / 2, -GROUND]) + 0.5  # voxel 0's centre
    filled, nearest = np.zeros(shape, np.float32), np.full(shape, np.inf, np.float32)
    owners = np.zeros(shape, np.int32)
    for index, piece in enumerate(town.pieces):
        reach = shape[0] / 2 + 1.5 * max(max(ring[1:]) for ring in piece.rings)
        if max(abs(piece.centre[0] - centre[0]), abs(piece.centre[1] - centre[1])) > reach:
            continue
        normals, offsets, bounds = half_spaces(piece)
        low = np.maximum(np.ceil(bounds[0] - 0.5 - first), 0).astype(int)
        high = np.minimum(np.floor(bounds[1] + 0.5 - first) + 1, shape).astype(int)
        if (high <= low).any():
            continue
        x, y, z = (
            (normals[:, axis, None] * (np.arange(low[axis], high[axis]) + first[axis])).astype(np.float32)
            for axis in range(3)
        )
        z -= offsets[:, None]
        distance = ((x[:, :, None] + y[:, None])[..., None] + z[:, None, None]).max(0)
        box = tuple(map(slice, low, high))
        filled[box] += (0.5 - distance).clip(0, 1)  # a sum, so that faces where two pieces meet vanish
        owners[box][distance < nearest[box]] = index
        np.minimum(nearest[box], distance, out=nearest[box])

    solid = enclosed(torch.from_numpy(filled > 0.05))
    inner = (slice(MARGIN, -MARGIN),) * 2
    voxels = surface(solid)[inner].nonzero()
    rows = voxels.numpy() + np.array([MARGIN, MARGIN, 0])
    padded = np.pad(filled.clip(0, 1), 1, "edge")
    taps = np.argwhere(np.ones((3, 3, 3)))
    around = padded[tuple(np.moveaxis(rows[:, None] + taps, -1, 0))]
    slope = -around @ ((taps - 1) * 0.5 ** np.abs(taps - 1).sum(1, keepdims=True)) / 2
    length = np.linalg.norm(slope, axis=1, keepdims=True)
    normals, offsets = slope / np.maximum(length, 1e-6), around[:, 13] - 0.5
    colours = albedo(town, rows + first + normals * offsets[:, None], normals, owners[tuple(rows.T)])

    # Latents fitted to pictures hold light and shade, so these do too.
    sun, contrast = np.array([rng.gauss(0, 0.7), rng.gauss(0, 0.7), 1]), rng.uniform(0.1, 0.6)
    crowding = ndimage.uniform_filter(solid.numpy().astype(np.float32), 7)[tuple(rows.T)]
    light = 1 + contrast * ((normals @ sun / np.linalg.norm(sun)).clip(0) - 0.75 - 2 * (crowding - 0.58).clip(0))
    light *= 1 + 0.12 * contrast * clouds(rng, 12, shape[0])[rows[:, 0], rows[:, 1]]
    parts = (colours * light[:, None]).clip(0, 1), slope / np.maximum(length, 0.4), offsets
    return solid[inner], voxels, encode(*(torch.from_numpy(part).float() for part in parts))
