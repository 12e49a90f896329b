"""Ray-traced pictures of a town, with the true surface under every pixel."""

from dataclasses import dataclass
from math import cos, pi, sin
from random import Random

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from slatworks.geometry.camera import Camera
from slatworks.geometry.frame import GRID_TO_WORLD
from training.towns.paint import albedo
from training.towns.pieces import Array, triangulate
from training.towns.town import Town

TO_WORLD = GRID_TO_WORLD.numpy()


@dataclass(frozen=True)
class Shot:
    """Maps [height, width, ...] in the town's Z-up axes, zero where a ray hit nothing."""

    colours: Array
    hit: NDArray[np.bool_]
    points: Array
    normals: Array
    depth: Array


class Photographer:
    def __init__(self, town: Town) -> None:
        from embreex import mesh_construction, rtcore_scene

        self.town = town
        self.vertices, faces, self._owners = triangulate(town.pieces)
        a, b, c = self.vertices[faces].transpose(1, 0, 2).astype(np.float64)
        normals = np.cross(b - a, c - a)
        self._normals = (normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)).astype(np.float32)
        self._planes = (self._normals * a).sum(1).astype(np.float32)
        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, self.vertices, faces.astype(np.int32))

    def _cast(self, origins: Array, directions: Array) -> NDArray[np.int32]:
        return self._scene.run(*(np.ascontiguousarray(a, np.float32) for a in np.broadcast_arrays(origins, directions)))

    def shoot(self, rng: Random, camera: Camera) -> Shot:
        """`camera` stands in the Y-up world."""
        origins, directions = (rays.numpy().reshape(-1, 3) @ TO_WORLD for rays in camera.rays())
        faces = self._cast(origins, directions)
        hit = faces >= 0
        faces, origins, directions = faces[hit], origins[hit], directions[hit]
        normals = self._normals[faces]
        approach = np.minimum(np.einsum("ij,ij->i", normals, directions), -1e-4)
        depth = (self._planes[faces] - np.einsum("ij,ij->i", normals, origins)).clip(max=0) / approach
        points = origins + depth[:, None] * directions

        def as_map(values: np.ndarray) -> Array:
            full = np.zeros((len(hit), *values.shape[1:]), np.float32)
            full[hit] = values
            return full.reshape(camera.size[1], camera.size[0], *values.shape[1:])

        bearing, elevation = rng.uniform(0, 2 * pi), rng.uniform(0.45, 1.3)
        sun = np.array([cos(bearing) * cos(elevation), sin(bearing) * cos(elevation), sin(elevation)], np.float32)
        lifted, direct = points + 0.05 * normals, (normals @ sun).clip(0)
        if rng.random() < 0.7:
            shadow = ndimage.gaussian_filter(as_map(self._cast(lifted, sun) >= 0), rng.choice([0.3, 0.5, 2]))
            direct = direct * (1 - shadow.ravel()[hit])
        scatter = np.random.default_rng(rng.getrandbits(32)).standard_normal((len(hit[hit][::3]), 3), dtype=np.float32)
        skyward = normals[::3] + 0.6 * scatter
        skyward[:, 2] = abs(skyward[:, 2])
        blocked = as_map((self._cast(lifted[::3], skyward) >= 0).repeat(3)[: len(points)])
        ambient = 1 - rng.uniform(0.2, 0.9) * ndimage.gaussian_filter(blocked, 2).ravel()[hit]
        ambient *= 0.85 + 0.15 * normals[:, 2] + rng.uniform(-0.15, 0.15) * normals[:, 0]
        sunny, warmth = rng.uniform(0.25, 0.85), rng.uniform(-0.05, 0.2) * np.array([1, 0.2, -1], np.float32)
        light = 1.3 * (sunny * direct[:, None] * (1 + warmth) + (1 - sunny) * ambient[:, None] * (1 - warmth))
        colours = albedo(self.town, points, normals, self._owners[faces]) * light ** rng.uniform(0.45, 0.8)
        mask = hit.reshape(camera.size[1], camera.size[0])
        return Shot(as_map(colours.clip(0, 1)), mask, as_map(points), as_map(normals), as_map(depth))
