"""A picture's geometry: from the user's depth and camera where given, and from the model where not."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike
from slatworks.formats.picture import read_depth
from slatworks.geometry.camera import Camera, DepthMap
from slatworks.geometry.pointmap import resampled_depth
from slatworks.models.base import Model

DepthLike = Tensor | np.ndarray | PathLike
Intrinsics = tuple[float, float, float, float]


def given_camera(
    size: tuple[int, int], intrinsics: Intrinsics | None, fov: float | None, orthographic: bool | None
) -> Camera | None:
    """The perspective camera that these options state, if they state one."""
    if (intrinsics is not None) + (fov is not None) + bool(orthographic) > 1:
        raise SlatworksError("Give only one of --intrinsics, --fov and --orthographic.")
    if fov is not None:
        if not 1 <= fov <= 170:
            raise SlatworksError(f"--fov is the horizontal field of view in degrees, from 1 to 170, not {fov:g}.")
        return Camera.from_fov(fov, size)
    if intrinsics is None:
        return None
    if len(intrinsics) != 4 or not all(map(math.isfinite, intrinsics)) or min(intrinsics[:2]) < size[0] / 25:
        raise SlatworksError("--intrinsics is fx,fy,cx,cy in the picture's pixels, with positive focal lengths.")
    fx, fy, cx, cy = map(float, intrinsics)
    return Camera((fx, fy, cx, cy), size)


def given_depth(depth: DepthLike, scale: float, size: tuple[int, int]) -> Tensor:
    """[h, w] in world units. It may have any resolution, but must have the picture's shape."""
    if not (math.isfinite(scale) and scale > 0):
        raise SlatworksError(f"--depth-scale must be a positive number, not {scale:g}.")
    if isinstance(depth, np.ndarray):
        depth = torch.from_numpy(depth.astype(np.float32))
    values = depth.float().cpu() if isinstance(depth, Tensor) else read_depth(depth)
    if values.ndim != 2 or not values.numel() or abs(values.shape[1] / values.shape[0] * size[1] / size[0] - 1) > 0.02:
        shape = "×".join(map(str, reversed(values.shape)))
        raise SlatworksError(
            f"The depth map is {shape} and the picture {size[0]}×{size[1]}. They must show the same view."
        )
    return values.nan_to_num(0, 0, 0).clamp(min=0) * scale


def depth_map(
    model: Model, picture: Tensor, depth: Tensor | None, camera: Camera | None, orthographic: bool | None
) -> DepthMap:
    """At the size of `picture` [H, W, 4]. Where it is transparent there is nothing."""
    size = picture.shape[1], picture.shape[0]
    camera = camera and camera.resized(size)
    if camera and depth is not None:
        view = DepthMap(resampled_depth(depth, size), camera, metric=True)
    else:
        fov = math.degrees(2 * math.atan(size[0] / 2 / camera.intrinsics[0])) if camera else None
        view = model.estimate_depth(picture, fov, False if camera else orthographic)
        if depth is not None:
            view = _with_depth(view, resampled_depth(depth, size))
        elif camera and not np.allclose(camera.intrinsics, view.camera.intrinsics, atol=0.5):
            view = DepthMap(view.depth, camera, view.metric)  # off centre, so the estimated ground no longer holds
    return replace(view, depth=torch.where(picture[..., 3] < 128, math.inf, view.depth))


def _with_depth(estimate: DepthMap, depth: Tensor) -> DepthMap:
    """The user's depth with an estimated camera. An orthographic one takes its scale from the two depths' spreads."""
    camera, both = estimate.camera, (depth > 0) & (estimate.depth > 0) & estimate.depth.isfinite()
    if camera.orthographic and both.sum() > 1 and depth[both].std() > 0 and estimate.depth[both].std() > 0:
        fx, fy, cx, cy = camera.intrinsics
        zoom = float(estimate.depth[both].std() / depth[both].std())
        camera = replace(camera, intrinsics=(fx * zoom, fy * zoom, cx, cy))
    return DepthMap(depth, camera, metric=True)
