"""The generator's only primitive: a convex stack of rings, which is as easy to voxelise as to ray-trace."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import cos, pi, sin, sqrt

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
Colour = tuple[float, float, float]
Ring = tuple[float, float, float]  # height, half-width along x, half-width along y


@dataclass(frozen=True)
class Material:
    side: Colour  # faces near vertical
    top: Colour | None  # faces that look up; None takes the town's ground texture
    glass: Colour = (0.0, 0.0, 0.0)
    windows: tuple[float, float, float, float] = (1.0, 1.0, 0.0, 0.0)  # spacing across and up, then the glazed shares
    grain: tuple[float, float] = (0.05, 1.0)  # strength and size of mottling
    courses: tuple[float, float] = (0.0, 1.0)  # strength and spacing of horizontal bands: tiles, planks, masonry


@dataclass(frozen=True)
class Piece:
    centre: tuple[float, float, float]
    angle: float
    sides: int
    rings: Sequence[Ring]  # from the bottom up, with a convex outline
    material: Material


@dataclass(frozen=True)
class Site:
    """A place to build: pieces are given in its local axes and units."""

    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    angle: float = 0.0
    scale: float = 1.0
    pieces: list[Piece] = field(default_factory=list)

    def at(self, x: float, y: float, z: float = 0.0, turn: float = 0.0, scale: float = 1.0) -> "Site":
        c, s = cos(self.angle) * self.scale, sin(self.angle) * self.scale
        origin = (self.origin[0] + c * x - s * y, self.origin[1] + s * x + c * y, self.origin[2] + z * self.scale)
        return replace(self, origin=origin, angle=self.angle + turn, scale=self.scale * scale)

    def stack(self, sides: int, rings: Sequence[Ring], material: Material) -> None:
        k = self.scale
        self.pieces.append(
            Piece(self.origin, self.angle, sides, [(z * k, x * k, y * k) for z, x, y in rings], material)
        )

    def box(self, x: float, y: float, low: float, high: float, material: Material) -> None:
        self.stack(4, [(low, x, y), (high, x, y)], material)

    def lathe(self, sides: int, outline: Sequence[tuple[float, float]], material: Material) -> None:
        """`outline` lists (height, radius)."""
        self.stack(sides, [(z, r, r) for z, r in outline], material)


@cache
def _corners(sides: int) -> Array:
    turns = (np.arange(sides) + 0.5) * 2 * pi / sides
    return np.stack([np.cos(turns), np.sin(turns)], -1) * (sqrt(2) if sides == 4 else 1)


def _vertices(pieces: Sequence[Piece]) -> Array:
    """[pieces, rings, sides, 3] for pieces of equal topology."""
    rings = np.array([piece.rings for piece in pieces])
    angle = np.array([piece.angle for piece in pieces])[:, None, None]
    x, y = np.moveaxis(np.maximum(rings[:, :, None, 1:], 1e-3) * _corners(pieces[0].sides), -1, 0)
    c, s = np.cos(angle), np.sin(angle)
    local = np.stack([c * x - s * y, s * x + c * y, np.broadcast_to(rings[:, :, :1], x.shape)], -1)
    return local + np.array([piece.centre for piece in pieces])[:, None, None]


def half_spaces(piece: Piece) -> tuple[Array, Array, Array]:
    """Outward unit normals [F, 3] and offsets [F], with normal·p ≤ offset inside, and the bounds [2, 3]."""
    here = _vertices([piece])[0]
    beside = here[:, np.arange(1, piece.sides + 1) % piece.sides]
    a, b = (beside[1:] - here[:-1]).reshape(-1, 3), (here[1:] - beside[:-1]).reshape(-1, 3)  # the quads' diagonals
    normals = a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]]
    normals = np.concatenate([normals / np.linalg.norm(normals, axis=1, keepdims=True), [[0, 0, 1], [0, 0, -1]]])
    points = here.reshape(-1, 3)
    return normals, (points @ normals.T).max(0), np.stack([points.min(0), points.max(0)])


@cache
def _faces(sides: int, rings: int) -> NDArray[np.int64]:
    here = np.arange(sides * rings).reshape(rings, sides)
    beside = np.roll(here, -1, axis=1)
    top, bottom = here[-1], here[0]
    parts = [
        (here[:-1], beside[:-1], beside[1:]),
        (here[:-1], beside[1:], here[1:]),
        (top[:1].repeat(sides - 2), top[1:-1], top[2:]),
        (bottom[:1].repeat(sides - 2), bottom[2:], bottom[1:-1]),
    ]
    return np.concatenate([np.stack(part, -1).reshape(-1, 3) for part in parts])


def triangulate(pieces: Sequence[Piece]) -> tuple[Array, NDArray[np.int64], NDArray[np.int64]]:
    """Vertices [V, 3], faces [F, 3] and each face's piece [F]."""
    alike = defaultdict(list)
    for index, piece in enumerate(pieces):
        alike[piece.sides, len(piece.rings)].append(index)
    vertices, faces, owners, count = [], [], [], 0
    for (sides, rings), members in alike.items():
        vertices.append(_vertices([pieces[i] for i in members]).reshape(-1, 3))
        starts = count + np.arange(len(members)) * sides * rings
        faces.append((_faces(sides, rings) + starts[:, None, None]).reshape(-1, 3))
        owners.append(np.repeat(members, len(_faces(sides, rings))))
        count += len(vertices[-1])
    return np.concatenate(vertices).astype(np.float32), np.concatenate(faces), np.concatenate(owners)
