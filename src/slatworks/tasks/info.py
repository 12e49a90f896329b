"""What a 3D file holds."""

from pathlib import Path
from typing import Any

from slatworks.formats.files import PathLike


def info(path: PathLike) -> dict[str, Any]:
    """Describe a .slat file, a mesh, splats or a point cloud, in JSON values.

    Every file has `kind` ("slat", "mesh", "splats" or "points"), `triangles` or `points`, `bounds` ([min, max] in
    the file's stored axes) and `coloured`. A .slat file's points are its voxels, and it adds `voxels`, `voxel_size`,
    `size`, `camera` (None without one), `model`, `latent_space` and `settings`.
    """
    if Path(path).suffix.lower() == ".slat":
        return _describe_slat(path)
    from slatworks.formats.describe import describe  # needs trimesh, where .slat needs PyTorch: load only one

    return describe(path)


def _describe_slat(path: PathLike) -> dict[str, Any]:
    import torch

    from slatworks.formats.slat import read_slat

    asset = read_slat(path)
    corners = asset.frame.to_world(torch.stack([asset.voxels.amin(0), asset.voxels.amax(0) + 1]).double())
    camera = asset.camera and {
        "world_to_camera": asset.camera.world_to_camera.tolist(),
        "intrinsics": list(asset.camera.intrinsics),
        "size": list(asset.camera.size),
        "orthographic": asset.camera.orthographic,
    }
    return {
        "kind": "slat",
        "points": len(asset.voxels),
        "bounds": corners.sort(dim=0).values.tolist(),
        "coloured": True,
        "voxels": len(asset.voxels),
        "voxel_size": asset.frame.voxel_size,
        "size": list(asset.size),
        "camera": camera,
        "model": asset.model,
        "latent_space": asset.latent_space,
        "settings": asset.settings,
    }
