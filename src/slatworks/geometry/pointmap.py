"""From a point map to a camera and depths.

A point map [H, W, 3] holds each pixel's position in the axes of a centred camera, up to an unknown shift along z.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera

SAMPLES = 64  # rows and columns of the map that a fit looks at
NARROWEST = 15.0  # degrees across the diagonal; a view estimated narrower than this is taken as orthographic
EDGE = 0.04  # a depth edge spans more than this fraction of its distance within 3×3 pixels
MOST_EDGES = 0.25  # of the known pixels; in a small or rough map, ordinary slopes are as steep as edges


@dataclass(frozen=True)
class Fit:
    focal: float  # in half-diagonals of the picture; for an orthographic view, half-diagonals per unit
    shift: float  # depth = z + shift
    error: float  # root mean square reprojection error in half-diagonals; infinite if the camera is impossible
    orthographic: bool


def view_plane(rows: int, columns: int, aspect: float) -> Tensor:
    """Cell centres [rows, columns, 2] in half-diagonals from the centre; `aspect` is width / height."""
    u = ((2 * torch.arange(columns) + 1) / columns - 1) * aspect
    v = (2 * torch.arange(rows) + 1) / rows - 1
    return torch.stack(torch.meshgrid(u, v, indexing="xy"), dim=-1) / math.hypot(1, aspect)


def fit_perspective(points: Tensor, valid: Tensor, focal: float | None = None) -> Fit:
    """The shift, and the focal length unless it is given, that best project the valid points onto their pixels."""
    from scipy.optimize import least_squares

    xyz, pixels = _samples(points, valid)

    def project(shift: float) -> tuple[float, np.ndarray]:
        plane = xyz[:, :2] / (xyz[:, 2:] + shift)
        best = focal or float((plane * pixels).sum() / np.square(plane).sum().clip(min=1e-300))
        return best, (best * plane - pixels).ravel()

    shift = float(least_squares(lambda x: project(x[0])[1], [0.0], method="lm").x[0])
    best, residuals = project(shift)
    possible = best > 0 and np.median(xyz[:, 2]) + shift > 0
    return Fit(best, shift, _rms(residuals) if possible else math.inf, orthographic=False)


def fit_orthographic(points: Tensor, valid: Tensor) -> Fit:
    """The scale that, with a free offset, best lays the valid points' x and y over their pixels.

    Any shift would do. This one leaves the picture's diagonal in front of the nearest point, as room to build in.
    """
    xyz, pixels = _samples(points, valid)
    plane, pixels = xyz[:, :2] - xyz[:, :2].mean(0), pixels - pixels.mean(0)
    focal = float((plane * pixels).sum() / np.square(plane).sum().clip(min=1e-300))
    if focal <= 0:
        return Fit(focal, 0.0, math.inf, orthographic=True)
    return Fit(focal, 2 / focal - float(points[..., 2][valid].min()), _rms(focal * plane - pixels), orthographic=True)


def fit_camera(points: Tensor, valid: Tensor, fov: float | None = None, orthographic: bool | None = None) -> Fit:
    """`fov` is horizontal, in degrees. Given neither, perspective must fit better and be wider than NARROWEST."""
    if orthographic:
        fit = fit_orthographic(points, valid)
    elif fov is not None:
        height, width = valid.shape
        fit = fit_perspective(points, valid, width / math.hypot(width, height) / math.tan(math.radians(fov) / 2))
    else:
        fit = fit_perspective(points, valid)
        if orthographic is None:
            parallel = fit_orthographic(points, valid)
            if fit.error >= parallel.error or fit.focal * math.tan(math.radians(NARROWEST) / 2) > 1:
                fit = parallel
    if not math.isfinite(fit.error):
        raise SlatworksError("No camera fits the picture's estimated geometry. Try another --fov, or give --depth.")
    return fit


def depth_and_camera(points: Tensor, valid: Tensor, fit: Fit, scale: float = 1.0) -> tuple[Tensor, Camera]:
    """Depths [H, W] times `scale`, 0 where invalid or behind the camera, and the camera that unprojects them."""
    height, width = valid.shape
    focal = fit.focal * math.hypot(width, height) / 2 / (scale if fit.orthographic else 1)
    depth = ((points[..., 2] + fit.shift) * scale).clamp(min=0).where(valid, 0)
    return depth, Camera((focal, focal, width / 2, height / 2), (width, height), fit.orthographic)


def without_edges(depth: Tensor, camera: Camera) -> Tensor:
    """Make depth unknown (0) at its steps, where an estimate smears points between the near and the far surface."""
    known = depth > 0
    if not known.any():
        return depth
    highest, lowest = F.max_pool2d(torch.stack([depth, (-depth).where(known, -math.inf)]), 3, 1, 1)
    # Orthographic depths have no natural zero. The picture's width is about the distance of an ordinary camera.
    distance = max(camera.size) / camera.intrinsics[0] if camera.orthographic else depth
    steps = (highest + lowest) / distance
    ordinary = steps[known].kthvalue(math.ceil((1 - MOST_EDGES) * int(known.sum()))).values
    return depth.where(steps <= ordinary.clamp(min=EDGE), 0)


def resampled_depth(depth: Tensor, size: tuple[int, int]) -> Tensor:
    """At another width and height: smoothly within a surface, but never across a step or a hole."""
    both = torch.stack([depth, (depth == 0).float()])[None]
    nearest = F.interpolate(both, size[::-1], mode="nearest-exact")[0, 0]
    smooth, holes = F.interpolate(both, size[::-1], mode="bilinear")[0]
    return torch.where((holes == 0) & ((smooth - nearest).abs() < 0.01 * nearest), smooth, nearest)


def _samples(points: Tensor, valid: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Valid points [M, 3] on an even grid, and their places [M, 2] on the view plane, in float64."""
    height, width = valid.shape
    steps = torch.arange(SAMPLES)
    grid = (steps * height // SAMPLES)[:, None], steps * width // SAMPLES
    chosen = valid[grid]
    if chosen.sum() < 2:
        raise SlatworksError("No ground or objects were found in the picture. Try another picture, or give --depth.")
    pixels = view_plane(height, width, width / height)
    return points[grid][chosen].double().numpy(), pixels[grid][chosen].double().numpy()


def _rms(residuals: np.ndarray) -> float:
    return float(np.sqrt(np.square(residuals).mean()))
