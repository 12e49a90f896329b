"""For each hidden voxel of a town, the seen ones that it probably looks like."""

import numpy as np
import torch
from scipy import ndimage, spatial
from torch import Tensor

from slatworks.geometry.voxels import enclosed, to_dense

GROUND_DONORS = 24  # ground has no twin, so it takes the usual colour of the seen ground nearby


def borrowed_colours(voxels: Tensor, colours: Tensor, seen: Tensor, ground: float) -> Tensor:
    """`colours` [N, 3] of `voxels` [N, 3], with those not `seen` [N] taken from ground, walls or roofs that are.

    A back wall looks like the wall opposite it, a roof like the nearest roof, and ground like the nearest ground.
    """
    if not seen.any():
        return colours
    solid = enclosed(to_dense(voxels, (voxels.amax(0) + 2).tolist()), int(voxels[:, 2].min())).numpy()
    places, known, result = voxels.numpy(), seen.numpy(), colours.numpy().copy()
    smooth = np.pad(ndimage.uniform_filter(solid.astype(np.float32), 3), 1)
    normals = np.stack(
        [smooth[*(places + 1 - step).T] - smooth[*(places + 1 + step).T] for step in np.eye(3, dtype=int)], 1
    )
    level = normals[:, 2] > 0.8 * np.abs(normals[:, :2]).max(1)
    low = places[:, 2] < ground + 1
    wall = ~level & ~low
    twins = np.where(wall[:, None], _opposite(solid, places, normals), places)

    for part, donors, stretch in [
        (low & level, GROUND_DONORS, 1),
        (low & ~level, 3, 1),
        (wall, 1, 3),
        (level & ~low, 5, 2),
    ]:
        sources = np.flatnonzero(part & known if (part & known).any() else known)
        hidden, scale = part & ~known, np.array([1, 1, stretch])
        ranks = np.arange(min(donors, len(sources))) + 1
        nearest = spatial.KDTree(places[sources] * scale).query(twins[hidden] * scale, ranks)[1]
        result[hidden] = np.median(result[sources[nearest]], axis=1)
    return torch.from_numpy(result)


def _opposite(solid: np.ndarray, places: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Where a level line into the solid, along the axis nearest to each voxel's normal, comes out again."""
    result, axes = places.copy(), np.abs(normals[:, :2]).argmax(1)
    for axis in (0, 1):
        index = np.arange(solid.shape[axis], dtype=np.int16).reshape(-1, *[1] * (2 - axis))
        first = np.maximum.accumulate(np.where(solid, 0, index + 1), axis)
        last = np.flip(np.minimum.accumulate(np.flip(np.where(solid, index.size, index - 1), axis), axis), axis)
        own = axes == axis
        result[own, axis] = np.where(normals[own, axis] > 0, first[*places[own].T], last[*places[own].T])
    return result
