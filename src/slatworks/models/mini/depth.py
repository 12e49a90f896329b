"""A picture's depth and camera from mini's geometry head. The ground is level by construction."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.geometry.camera import Camera, DepthMap
from slatworks.geometry.subject import resized
from slatworks.models.mini.encoders import PATCH, Encoders
from slatworks.nets.mini.relief import DETAIL, Relief, ReliefHead

PATCHES = 24  # along the side of a square picture
ORTHOGRAPHIC_BELOW = 0.2  # the tangent of half the diagonal field of view


def estimate_depth(
    encoders: Encoders, head: ReliefHead, picture: Tensor, fov: float | None, orthographic: bool | None
) -> DepthMap:
    rows, columns = picture.shape[:2]
    relief = _look(encoders, head, picture)
    pitch, perspective = min(max(float(relief.pitch.mean()), 0.2), math.pi / 2), float(relief.perspective.mean())
    if orthographic is None:
        orthographic = fov is None and perspective < ORTHOGRAPHIC_BELOW
    if orthographic:
        camera = Camera((1, 1, columns / 2, rows / 2), (columns, rows), orthographic=True)
    else:
        tangent = min(max(perspective, ORTHOGRAPHIC_BELOW), 1.2) * columns / math.hypot(rows, columns)
        camera = Camera.from_fov(fov or math.degrees(2 * math.atan(tangent)), (columns, rows))

    def enlarged(values: Tensor) -> Tensor:
        return F.interpolate(values[None].cpu(), (rows, columns), mode="bilinear")[0]

    patch = rows * DETAIL / relief.choice.shape[1]  # in the picture's pixels
    heights = enlarged(relief.height)[0] * patch
    up = torch.tensor([0, -math.cos(pitch), -math.sin(pitch)])
    origins, directions = camera.rays()
    if orthographic:
        eye = 4.0 * (rows + columns)  # the camera's height, well above everything
        depth = (eye + origins @ up - heights) / math.sin(pitch)
    else:
        eye = 1.0
        depth = eye / (heights / camera.intrinsics[1] - directions @ up).clamp(min=0)
    is_cut_out = (picture[..., 3] < 128).float().mean() > 0.02
    subject = picture[..., 3] >= 128 if is_cut_out else enlarged(relief.subject)[0] > 0
    return DepthMap(torch.where(subject, depth, math.inf), camera, False, F.pad(up, (0, 1), value=eye))


def _look(encoders: Encoders, head: ReliefHead, picture: Tensor) -> Relief:
    aspect = min(max(picture.shape[1] / picture.shape[0], 1 / 8), 8) ** 0.5
    across, down = 2 * round(PATCHES * aspect / 2), 2 * round(PATCHES / aspect / 2)

    def on_black(side: int) -> Tensor:
        pixels = resized(picture, (across * side, down * side)).to(encoders.device)[None] / 255
        return torch.cat([pixels[..., :3] * pixels[..., 3:], pixels[..., 3:]], -1)

    return head(encoders.patch_features(on_black(PATCH)[..., :3].permute(0, 3, 1, 2)), on_black(DETAIL))
