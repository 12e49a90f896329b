"""Vertex-coloured meshes as binary glTF, whose axes are the world's."""

import json
import struct
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, writing
from slatworks.geometry.mesh import Mesh

_USHORT, _UINT, _FLOAT = 5123, 5125, 5126
_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963

# Decoded colours have their lighting in them, so they are shown as they are. A viewer without the extension falls
# back to a matt surface; left unset, metalness would be 1.
_MATERIAL = {
    "pbrMetallicRoughness": {"metallicFactor": 0.0, "roughnessFactor": 1.0},
    "extensions": {"KHR_materials_unlit": {}},
}


def write_glb(mesh: Mesh, path: PathLike) -> None:
    vertices, faces = mesh.vertices.detach().cpu(), mesh.faces.cpu()
    # glTF's vertex colours are linear, where 8 bits would band in the darks.
    colours = torch.nn.functional.pad(_linear(mesh.colours.clamp(0, 1)), (0, 1), value=1.0)
    arrays = [
        np.ascontiguousarray(vertices.numpy(), "<f4"),
        np.ascontiguousarray(_normals(vertices, faces).numpy(), "<f4"),
        np.ascontiguousarray((colours * 65535).round().numpy(force=True), "<u2"),
        np.ascontiguousarray(faces.numpy(), "<u4").ravel(),
    ]
    accessors = [
        {"componentType": _FLOAT, "type": "VEC3", "min": arrays[0].min(0).tolist(), "max": arrays[0].max(0).tolist()},
        {"componentType": _FLOAT, "type": "VEC3"},
        {"componentType": _USHORT, "type": "VEC4", "normalized": True},
        {"componentType": _UINT, "type": "SCALAR"},
    ]
    *offsets, length = accumulate((array.nbytes for array in arrays), initial=0)
    primitive = {"attributes": {"POSITION": 0, "NORMAL": 1, "COLOR_0": 2}, "indices": 3, "material": 0}
    document = {
        "asset": {"version": "2.0", "generator": "slatworks"},
        "extensionsUsed": ["KHR_materials_unlit"],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [_MATERIAL],
        "accessors": [{"bufferView": i, "count": len(arrays[i]), **accessor} for i, accessor in enumerate(accessors)],
        "bufferViews": [
            {"buffer": 0, "byteOffset": offset, "byteLength": array.nbytes, "target": target}
            for offset, array, target in zip(offsets, arrays, [_VERTEX_BUFFER] * 3 + [_INDEX_BUFFER], strict=True)
        ],
        "buffers": [{"byteLength": length}],
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    total = 12 + 8 + len(text) + 8 + length
    if total >= 2**32:
        raise SlatworksError(f"Cannot write {path}: {len(faces):,} triangles exceed GLB's 4 GB. Write a .ply instead.")
    with writing(path) as file:
        file.write(struct.pack("<4sII", b"glTF", 2, total))
        file.write(struct.pack("<I4s", len(text), b"JSON") + text)
        file.write(struct.pack("<I4s", length, b"BIN"))
        file.writelines(array.data for array in arrays)


def _linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Area-weighted unit normals. glTF allows no zero normal, so a vertex without area gets up."""
    a, b, c = (vertices[corner] for corner in faces.T)
    areas, sums = torch.linalg.cross(b - a, c - a), torch.zeros_like(vertices)
    for corner in faces.T:
        sums.index_add_(0, corner, areas)
    lengths = sums.norm(dim=1, keepdim=True)
    return torch.where(lengths > 1e-18, sums / lengths, torch.tensor([0.0, 1.0, 0.0]))
