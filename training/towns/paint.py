"""The unlit colour of points on a town's surface."""

import numpy as np
from numpy.typing import NDArray

from training.towns.pieces import Array
from training.towns.town import Town

_NOISE = np.random.default_rng(0).standard_normal(1 << 15).astype(np.float32)
_SKEW = np.linalg.qr(np.random.default_rng(1).standard_normal((3, 3)))[0].astype(np.float32)


def _mottle(points: Array) -> Array:
    cells = np.floor(points @ _SKEW).astype(np.int32)
    return _NOISE[(cells[:, 0] * 1129 + cells[:, 1] * 7919 + cells[:, 2] * 20011) & 32767]


def albedo(town: Town, points: Array, normals: Array, owners: NDArray[np.integer]) -> Array:
    """sRGB [N, 3] of `points` [N, 3] with unit `normals`, which lie on the pieces `owners` [N]."""
    table = np.array(
        [
            (*m.side, *(m.top or (-1, -1, -1)), *m.glass, *m.windows, *m.grain, *m.courses, *piece.centre)
            for piece in town.pieces
            for m in [piece.material]
        ],
        dtype=np.float32,
    )
    side, top, glass, windows, grain, courses, centre = np.split(table[owners], [3, 6, 9, 13, 15, 17], axis=1)
    local, upward = points - centre, normals[:, 2] > 0.2
    colour = np.where(upward[:, None], top, side)

    across = (local[:, 1] * normals[:, 0] - local[:, 0] * normals[:, 1]) / windows[:, 0]
    inset = np.maximum(
        abs(across % 1 - 0.5) * 2 - windows[:, 2], abs(local[:, 2] / windows[:, 1] % 1 - 0.55) * 2 - windows[:, 3]
    )
    glazed = (abs(normals[:, 2]) < 0.2) & (windows[:, 2] > 0)
    colour[glazed & (inset < 0.12)] *= 1.15  # frames
    colour = np.where((glazed & (inset < 0))[:, None], glass, colour)

    scaled = points / grain[:, 1:]
    bands = courses[:, 0] * (local[:, 2] / courses[:, 1] % 1 - 0.5) * 2 * (normals[:, 2] < 0.98)
    colour *= (1 + grain[:, 0] * (0.6 * _mottle(scaled) + 0.5 * _mottle(scaled * 0.37)) + bands)[:, None]

    mapped, texture = upward & (top[:, 0] < 0), town.ground.texture
    texels = np.floor((points[mapped, :2] / town.ground.half + 1) * len(texture) / 2).astype(int) % (2 * len(texture))
    texels = np.minimum(texels, 2 * len(texture) - 1 - texels)  # mirrored past the edge
    colour[mapped] = texture[texels[:, 1], texels[:, 0]]
    return colour.clip(0, 1)
