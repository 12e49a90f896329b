"""The editable .slat file: safetensors, so loading one never runs code.

| Tensor            | Type and shape                     |
|-------------------|------------------------------------|
| `voxels`          | int32 [N, 3]                       |
| `latents`         | float32 [N, 8]                     |
| `picture`         | uint8: an RGBA PNG file; optional  |
| `world_to_camera` | float32 [4, 4]; only with a camera |

The rest is JSON under the one metadata key `slatworks`. Several keys would be stored in a random order, and equal
assets must give equal bytes.
"""

import hashlib
import io
import json
import math
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, reading, writing
from slatworks.geometry.asset import Asset
from slatworks.geometry.camera import Camera
from slatworks.geometry.frame import Frame

VERSION = 1
_KEY = "slatworks"


def write_slat(asset: Asset, path: PathLike) -> None:
    """Store everything in `asset` but its report."""
    try:
        _validate(asset)
    except ValueError as error:
        raise SlatworksError(f"Cannot write {path}: {error}.") from None
    tensors = {"voxels": asset.voxels.int(), "latents": asset.latents}
    header: dict[str, Any] = {
        "version": VERSION,
        "size": asset.size,
        "resolution": asset.resolution,
        "frame": {"origin": [*map(float, asset.frame.origin)], "voxel_size": float(asset.frame.voxel_size)},
        "latent_space": asset.latent_space,
        "model": asset.model,
        "settings": asset.settings,
        "camera": None,
    }
    if asset.picture is not None:
        png = io.BytesIO()
        Image.fromarray(asset.picture.numpy(force=True)).save(png, "PNG", compress_level=3)  # higher is far slower
        tensors["picture"] = torch.frombuffer(bytearray(png.getbuffer()), dtype=torch.uint8)
    if camera := asset.camera:
        tensors["world_to_camera"] = camera.world_to_camera.float()
        intrinsics = [*map(float, camera.intrinsics)]
        header["camera"] = {"intrinsics": intrinsics, "size": camera.size, "orthographic": bool(camera.orthographic)}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = json.loads(json.dumps(header))  # as a reader will see it
    header["sha256"] = _digest(header, tensors)
    with writing(path) as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(header, sort_keys=True)}))


def read_slat(path: PathLike) -> Asset:
    """Load the asset in a .slat file."""
    foreign = SlatworksError(f"{path} is not a .slat file. Make one with `slatworks scene` or `slatworks generate`.")
    with reading(path) as file:
        start = file.read(9)
        if start[8:] != b"{":
            raise foreign
        try:
            data = start + file.read()
            metadata = json.loads(data[8 : 8 + int.from_bytes(start[:8], "little")]).get("__metadata__", {})
            if _KEY not in metadata:
                raise foreign
            header = json.loads(metadata[_KEY])
            if header["version"] > VERSION:
                raise SlatworksError(
                    f"{path} has format version {header['version']}, and this slatworks reads up to {VERSION}. "
                    "Upgrade slatworks to open it."
                )
            return _asset(header, safetensors.torch.load(data))
        except (ValueError, KeyError, TypeError, OSError, safetensors.SafetensorError) as error:
            raise SlatworksError(f"{path} is damaged ({error}). Restore it from a copy, or make it again.") from None


def _digest(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}".encode() + tensor.numpy().tobytes())
    return digest.hexdigest()


def _asset(header: dict[str, Any], tensors: dict[str, Tensor]) -> Asset:
    _require(header.pop("sha256") == _digest(header, tensors), "its checksum does not match")
    _require(tensors["voxels"].dtype == torch.int32, "the voxels are not integers")
    picture = camera = None
    if "picture" in tensors:
        with Image.open(io.BytesIO(tensors["picture"].numpy().tobytes()), formats=["PNG"]) as image:
            picture = torch.from_numpy(np.array(image))
    if lens := header["camera"]:
        camera = Camera(
            tuple(lens["intrinsics"]), tuple(lens["size"]), lens["orthographic"], tensors["world_to_camera"]
        )
    asset = Asset(
        voxels=tensors["voxels"].long(),
        latents=tensors["latents"],
        size=tuple(header["size"]),
        resolution=header["resolution"],
        frame=Frame(tuple(header["frame"]["origin"]), header["frame"]["voxel_size"]),
        latent_space=header["latent_space"],
        model=header["model"],
        picture=picture,
        camera=camera,
        settings=header["settings"],
    )
    _validate(asset)
    return asset


def _validate(asset: Asset) -> None:
    """Hold an asset to what the rest of the package assumes of it."""
    voxels, latents, frame, picture, camera = asset.voxels, asset.latents, asset.frame, asset.picture, asset.camera
    _require(_counts(asset.size, 2) and _counts((asset.resolution,), 1), "the grid's size is not valid")
    _require(voxels.shape[1:] == (3,) and len(voxels) > 0, "there are no voxels")
    _require(((voxels >= 0) & (voxels < voxels.new_tensor(asset.shape))).all(), "voxels lie outside the grid")
    steps = voxels.diff(dim=0).sign() * voxels.new_tensor([4, 2, 1])
    _require((steps.sum(1) > 0).all(), "the voxels are not distinct and sorted")
    _require(latents.shape == (len(voxels), 8) and latents.dtype == torch.float32, "the latents do not fit the voxels")
    _require(latents.isfinite().all(), "some latents are not finite")
    _require(_finite(frame.origin, 3) and 0 < frame.voxel_size < math.inf, "the frame is not valid")
    _require(isinstance(asset.latent_space, str) and isinstance(asset.model, str), "the model is not named")
    _require(isinstance(asset.settings, dict), "the settings are not a mapping")
    if picture is not None:
        _require(picture.shape[2:] == (4,) and picture.dtype == torch.uint8, "the picture is not 8-bit RGBA")
    if camera:
        lens = _finite(camera.intrinsics, 4) and _counts(camera.size, 2)
        pose = camera.world_to_camera
        _require(lens and pose.shape == (4, 4) and pose.isfinite().all(), "the camera is not valid")
        _require(picture is None or picture.shape[:2] == camera.size[::-1], "the camera does not fit the picture")


def _counts(values: tuple[int, ...], length: int) -> bool:
    return len(values) == length and all(isinstance(value, int) and 0 < value < 2**31 for value in values)


def _finite(values: tuple[float, ...], length: int) -> bool:
    return len(values) == length and all(map(math.isfinite, values))


def _require(holds: bool | Tensor, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)
