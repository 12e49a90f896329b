"""Pictures of meshes by ray casting on the CPU, which needs no graphics driver."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera
from slatworks.geometry.mesh import Mesh


@dataclass(frozen=True)
class Hits:
    """Where rays first meet a mesh, on the CPU. The leading axes are the rays'."""

    faces: Tensor  # [...] int64; −1 for a miss
    distances: Tensor  # [...] in lengths of the ray's direction; infinite for a miss
    barycentrics: Tensor  # [..., 3] the weights of the face's corners; 0 for a miss


class RayCaster:
    """Builds its search tree once, for any number of casts. Faces are hit from both sides."""

    def __init__(self, vertices: Tensor, faces: Tensor) -> None:
        try:
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene
        except ImportError:
            raise SlatworksError(
                "Casting rays at a mesh needs the embreex package, which is missing (it has no wheel for Linux on Arm)."
                "\nInstall it with `pip install embreex`, or work with splats instead."
            ) from None
        self._scene = EmbreeScene(robust=True)  # so that no ray slips between two faces
        if len(faces):
            if faces.min() < 0 or faces.max() >= len(vertices):  # Embree would read out of bounds
                raise SlatworksError("The mesh has faces whose vertices do not exist. Repair it or export it again.")
            TriangleMesh(self._scene, _rows(vertices), faces.cpu().int().contiguous().numpy())

    def cast(self, origins: Tensor, directions: Tensor) -> Hits:
        """Cast rays [..., 3]; the two arguments broadcast."""
        origins, directions = torch.broadcast_tensors(origins, directions)
        found = self._scene.run(_rows(origins), _rows(directions), output=True)
        faces, distances, u, v = (
            torch.from_numpy(found[name]).view(origins.shape[:-1]) for name in ("primID", "tfar", "u", "v")
        )
        hit = faces >= 0
        barycentrics = torch.stack([1 - u - v, u, v], dim=-1).where(hit[..., None], 0)
        return Hits(faces.long(), distances.where(hit, torch.inf), barycentrics)


def render_mesh(mesh: Mesh, camera: Camera, supersampling: int = 3) -> Tensor:
    """Unlit vertex colours as [height, width, 4], premultiplied RGB then alpha, from `supersampling`² rays a pixel."""
    caster, faces = RayCaster(mesh.vertices, mesh.faces), mesh.faces.cpu()
    colours = mesh.colours.detach().cpu().float()
    fx, fy, cx, cy = camera.intrinsics
    total = torch.zeros(camera.size[1] * camera.size[0], 4)
    offsets = [(step + 0.5) / supersampling - 0.5 for step in range(supersampling)]
    for dx, dy in product(offsets, offsets):
        hits = caster.cast(*replace(camera, intrinsics=(fx, fy, cx + dx, cy + dy)).rays())
        pixels = (hits.faces.flatten() >= 0).nonzero()[:, 0]
        corners = colours[faces[hits.faces.flatten()[pixels]]]
        total[pixels, :3] += (hits.barycentrics.view(-1, 3, 1)[pixels] * corners).sum(1)
        total[pixels, 3] += 1
    return (total / supersampling**2).view(camera.size[1], camera.size[0], 4).to(mesh.vertices.device)


def _rows(points: Tensor) -> np.ndarray:
    return points.detach().cpu().float().reshape(-1, 3).contiguous().numpy()
