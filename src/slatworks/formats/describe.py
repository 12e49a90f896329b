"""Counts and bounds of the mesh, splat and point files that trimesh reads."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import trimesh

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, reading

FORMATS = (".glb", ".gltf", ".obj", ".off", ".ply", ".stl", ".xyz")

# trimesh reads files that need these without complaint, and gives wrong numbers.
_MISREAD = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}


def describe(path: PathLike) -> dict[str, Any]:
    """`kind`, `triangles` or `points`, `bounds` and `coloured`, with every instance counted and placed."""
    extension = Path(path).suffix.lower()
    with reading(path) as file:
        if extension not in FORMATS:
            raise SlatworksError(f"{path} is not in a known 3D format. Use .slat, {', '.join(FORMATS)}.")
        try:
            _refuse_misread(path, file, extension)
            scene = trimesh.load_scene(os.fspath(path), process=False)
            parts = [scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry]
            bounds = scene.bounds
        except (SlatworksError, MemoryError):
            raise
        except Exception as error:  # trimesh's readers fail with whatever a bad byte happens to cause
            raise SlatworksError(f"Cannot read {path} ({error}). Export it again from its source.") from None
    if bounds is None or not np.isfinite(bounds).all():
        raise SlatworksError(f"{path} holds no usable geometry. Export it again from its source.")

    splats = any(map(_has_splat_fields, parts))
    triangles = sum(len(part.faces) for part in parts if isinstance(part, trimesh.Trimesh))
    points = sum(len(part.vertices) for part in parts)
    count = {"triangles": triangles} if triangles else {"points": points}
    kind = "mesh" if triangles else "splats" if splats else "points"
    return {"kind": kind, **count, "bounds": bounds.tolist(), "coloured": splats or any(map(_coloured, parts))}


def _refuse_misread(path: PathLike, file: BinaryIO, extension: str) -> None:
    if extension not in (".glb", ".gltf"):
        return
    document = json.loads(file.read(int.from_bytes(file.read(20)[12:16], "little") if extension == ".glb" else -1))
    needed = _MISREAD.intersection(document.get("extensionsRequired", []))
    needed |= {"EXT_mesh_gpu_instancing"}.intersection(document.get("extensionsUsed", []))
    if needed:
        raise SlatworksError(f"{path} uses {min(needed)}, which slatworks cannot read. Export it without that.")


def _has_splat_fields(part: Any) -> bool:
    return "f_dc_0" in part.metadata.get("_ply_raw", {}).get("vertex", {}).get("properties", {})


def _coloured(part: Any) -> bool:
    if isinstance(part, trimesh.PointCloud):
        return part.colors is not None and len(part.colors) > 0
    if not isinstance(part, trimesh.Trimesh):
        return False
    if not isinstance(part.visual, trimesh.visual.TextureVisuals):
        return part.visual is not None and part.visual.defined
    material = part.visual.material
    if "color" in part.visual.vertex_attributes:
        return True
    if isinstance(material, trimesh.visual.material.PBRMaterial):
        return material.baseColorTexture is not None or material.baseColorFactor is not None
    # Where a file's material is missing, trimesh puts in a grey one with a 2×2 texture.
    textured = material.image is not None and material.image.size != (2, 2)
    return textured or not np.array_equal(material.diffuse, trimesh.visual.DEFAULT_COLOR)
