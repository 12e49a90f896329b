"""A picture's depth and camera from mini's geometry head. The ground is level by construction."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from slatworks.geometry.camera import Camera, DepthMap
from slatworks.geometry.pointmap import resampled_depth, without_edges
from slatworks.geometry.subject import resized
from slatworks.models.mini.encoders import PATCH, Encoders
from slatworks.nets.mini.relief import DETAIL, TRAINED_PATCHES, Relief, ReliefHead

TALLEST = 10  # patches; the head reads buildings best at a size where the tallest span about this many
ORTHOGRAPHIC_BELOW = {False: 0.2, True: 0.7}  # of the head's perspective, by whether the subject stands on a backdrop
TRUST = 0.001  # the weight of a height beside that of a normal
MAP_PITCH = math.radians(70)  # a steeper orthographic view is a map
FARTHEST = 30.0  # times the camera's height


def estimate_depth(
    encoders: Encoders, head: ReliefHead, picture: Tensor, fov: float | None, orthographic: bool | None
) -> DepthMap:
    """The head reads the camera at the size that it was trained on, and looks closer if the buildings are small."""
    size = picture.shape[1], picture.shape[0]
    overview = relief = _look(encoders, head, picture, TRAINED_PATCHES)
    tallest = float((overview.height * (overview.subject > 0)).flatten().quantile(0.99))
    if (zoom := TALLEST / max(tallest, TALLEST / 2)) > 1.1:
        relief = _look(encoders, head, picture, TRAINED_PATCHES * zoom)
    rows, columns = relief.choice.shape[1:]
    alpha = resized(picture, (columns, rows))[..., 3]
    is_cut_out = (alpha < 128).float().mean() > 0.02
    subject = alpha >= 128 if is_cut_out else _merged(relief.subject) > 0
    heights = _merged(relief.height) * DETAIL * (size[0] * size[1] / columns / rows) ** 0.5  # in the picture's pixels

    pitch, perspective = min(max(float(overview.pitch.mean()), 0.2), math.pi / 2), float(overview.perspective.mean())
    if orthographic is None:
        on_backdrop = bool(subject[[0, -1]].float().mean() < 0.25)
        orthographic = fov is None and perspective < ORTHOGRAPHIC_BELOW[on_backdrop]
    if orthographic:
        pitch = math.pi / 2 if pitch > MAP_PITCH else pitch
        camera = Camera((1, 1, size[0] / 2, size[1] / 2), size, orthographic=True)
    else:
        tangent = min(max(perspective, 0.2), 1.2) * size[0] / math.hypot(*size)
        camera = Camera.from_fov(fov or math.degrees(2 * math.atan(tangent)), size)

    up = torch.tensor([0, -math.cos(pitch), -math.sin(pitch)])
    small = camera.resized((columns, rows))
    origins, directions = small.rays()
    eye = 4.0 * sum(size) if orthographic else 1.0  # the camera's height

    def depth_at(height: Tensor) -> Tensor:
        if orthographic:
            return (eye + origins @ up - height) / math.sin(pitch)
        return (eye / (height / camera.intrinsics[1] - directions @ up).clamp(min=1 / FARTHEST)).log()

    normals = _squared_up(torch.stack([_merged(relief.normals[..., i], odd=i == 0) for i in range(3)], -1))
    ground = (normals[..., 2] > 0.9) & (heights.abs() < 0.004 * max(size))
    normals = normals @ torch.stack([torch.tensor([1.0, 0, 0]), torch.linalg.cross(up, torch.tensor([1.0, 0, 0])), up])
    trust = torch.where(ground, 1, TRUST + math.sin(pitch) ** 16)  # from above no wall shows, so normals tell no height
    level = _integrated(depth_at(heights * ~ground), normals, directions, small, subject, trust)
    depth = without_edges((level if orthographic else level.exp()) * subject, small)
    depth = resampled_depth(
        depth * (F.max_pool2d(~subject[None] * 1.0, 3, 1, 1)[0] == 0), size
    )  # outlines are vague too
    shown = picture[..., 3] >= 128
    if not is_cut_out:
        shown = F.interpolate(subject[None, None].float(), size[::-1], mode="bilinear")[0, 0] > 0.5
    return DepthMap(torch.where(shown, depth, math.inf), camera, False, F.pad(up, (0, 1), value=eye))


def _look(encoders: Encoders, head: ReliefHead, picture: Tensor, patches: float) -> Relief:
    """The head's answers for the picture and for its mirror image."""
    aspect = min(max(picture.shape[1] / picture.shape[0], 1 / 8), 8) ** 0.5
    across, down = 2 * round(patches * aspect / 2), 2 * round(patches / aspect / 2)

    def on_black(side: int) -> Tensor:
        pixels = resized(picture, (across * side, down * side)).to(encoders.device) / 255
        pixels = torch.cat([pixels[..., :3] * pixels[..., 3:], pixels[..., 3:]], -1)
        return torch.stack([pixels, pixels.flip(1)])

    return head(encoders.patch_features(on_black(PATCH)[..., :3].permute(0, 3, 1, 2)), on_black(DETAIL))


def _merged(maps: Tensor, odd: bool = False) -> Tensor:
    """The mean of a map and its mirrored twin, whose sign is the other if the quantity is `odd`."""
    return (maps[0] + (-1 if odd else 1) * maps[1].flip(1)).cpu() / 2


def _squared_up(normals: Tensor) -> Tensor:
    """What is nearly a wall is a wall, and what is nearly level is level."""
    rise = F.normalize(normals, dim=-1)[..., 2:].clamp(-1, 1).asin()
    rise = ((rise - 0.25) * 1.55).clamp(0, math.pi / 2)
    return torch.cat([F.normalize(normals[..., :2], dim=-1) * rise.cos(), rise.sin()], -1)


def _integrated(
    level: Tensor, normals: Tensor, directions: Tensor, camera: Camera, subject: Tensor, trust: Tensor
) -> Tensor:
    """`level` [H, W], which is depth or for a perspective camera its log, made to slope as the normals say.

    Normals are sharp where heights are vague, and heights are right in the large where normals drift. This is least
    squares on both, reweighted so that it lets go at occluding edges.
    """
    index, facing = torch.arange(level.numel()).view_as(level), (normals * directions).sum(-1)
    unit = camera.intrinsics[0]  # pixels per unit of `level`
    terms, wanted = [], []
    for axis in (0, 1):
        first, second = (index.narrow(axis, start, index.shape[axis] - 1).flatten() for start in (0, 1))
        joined = subject.flatten()[first] & subject.flatten()[second]
        first, second = first[joined], second[joined]
        slope, across = (
            (part.flatten()[first] + part.flatten()[second]) / 2 for part in (facing, normals[..., 1 - axis])
        )
        rows, shape = np.tile(np.arange(len(first)), 2), (len(first), level.numel())
        terms.append(sparse.csr_array((torch.cat([-slope, slope]), (rows, torch.cat([first, second]))), shape, float))
        wanted.append(-across.numpy() * unit / camera.intrinsics[1 - axis])
    steps, wanted_steps = sparse.vstack(terms), np.concatenate(wanted)
    start = solution = level.flatten().double().numpy() * unit
    held = trust.flatten().double().numpy()
    for tolerance in (2.0, 0.8, 0.5):
        weighted = steps.T @ sparse.diags_array(1 / (1 + ((steps @ solution - wanted_steps) / tolerance) ** 2) ** 2)
        system = (weighted @ steps + sparse.diags_array(held)).tocsc()
        solution = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(weighted @ wanted_steps + held * start)
    return torch.from_numpy(solution / unit).float().view_as(level)
