"""From a depth map to the voxel grid: level the ground, fit the footprint, and record what the picture proves."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, spatial
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera, DepthMap
from slatworks.geometry.frame import GRID_TO_WORLD, Frame
from slatworks.geometry.ground import find_ground
from slatworks.geometry.subject import main_parts
from slatworks.geometry.voxels import attached, enclosed, specks, surface, to_dense

WINDOW_METRES = 32.0  # a window's side when depth has no units
FAR = 4.0  # what is this many times as far as the near part of the picture is the far horizon
SIZES = ((2, 2), (3, 2), (2, 3), (4, 1), (1, 4))
SPECK = 12  # voxels; a smaller cluster of points in the air is taken for an error of depth
BACKING = 2  # voxels of matter behind whatever was seen
MARGIN = 1.0  # voxels left free above the roofs


@dataclass(frozen=True)
class Survey:
    size: tuple[int, int]
    resolution: int
    frame: Frame
    camera: Camera  # in the world, of the depth map's size
    depth: Tensor  # [H, W] in world units; 0 is unknown and infinity is nothing
    shown: Tensor  # [H, W] the pixels that lie in the grid
    pixels: Tensor  # [P, 2] the rows and columns of those whose depth is sound
    points: Tensor  # [P, 3] their places in the grid
    ground: float  # the ground's height in the grid
    floor: int  # the lowest layer of voxels in use

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[0] * self.resolution, self.size[1] * self.resolution, self.resolution

    @cached_property
    def seen(self) -> Tensor:
        """The voxels [X, Y, Z] that hold a point."""
        return to_dense(self.points.long(), self.shape)

    @cached_property
    def air(self) -> Tensor:
        """The voxels [X, Y, Z] that the camera saw through."""
        return (self._sight > 0) & ~self.seen

    @cached_property
    def _sight(self) -> Tensor:
        """[X, Y, Z]: 1 in front of what the picture shows, −1 at or behind it, and 0 out of view."""
        width, height = self.camera.size
        nearest = -F.max_pool2d(-self.depth[None], 3, 1, 1)[0]
        plane = F.pad(torch.cartesian_prod(*map(torch.arange, self.shape[1:])), (1, 0)) + 0.5
        slabs = []
        for xs in torch.arange(self.shape[0]).split(16):
            places, depths = self.camera.project(self.frame.to_world(plane + F.pad(xs[:, None, None], (0, 2))))
            column, row = places.nan_to_num().clamp(-1, max(width, height)).floor().long().unbind(-1)
            in_view = (column >= 0) & (column < width) & (row >= 0) & (row < height) & (depths > 0)
            behind = nearest[row.clamp(0, height - 1), column.clamp(0, width - 1)]
            slabs.append(in_view * (2 * (depths + 0.7 * self.frame.voxel_size < behind).char() - 1))
        return torch.cat(slabs).view(self.shape)

    @cached_property
    def backed(self) -> Tensor:
        """`seen`, thickened away from the camera: a sheet has no inside, and so no telling which way it faces."""
        away = F.normalize(self.camera.rays()[1][self.pixels.unbind(1)] @ GRID_TO_WORLD)
        behind = (self.points + torch.linspace(0, BACKING, 2 * BACKING + 1)[:, None, None] * away).floor().long()
        inside = ((behind >= 0) & (behind < torch.tensor(self.shape))).all(-1)
        return to_dense(behind[inside], self.shape) & ~self.air

    @cached_property
    def footprint(self) -> Tensor:
        """The columns [X, Y, 1] within the convex outline of the points."""
        columns = self.backed.any(2).nonzero().numpy()
        corners = (columns[:, None] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).reshape(-1, 2)
        sides = torch.from_numpy(spatial.ConvexHull(corners).equations)
        x, y = (torch.arange(length) + 0.5 for length in self.shape[:2])
        inside = torch.ones(self.shape[:2], dtype=torch.bool)
        for a, b, c in sides.tolist():
            inside &= a * x[:, None] + b * y + c < 0
        return inside[..., None]

    @cached_property
    def base(self) -> Tensor:
        """The solid ground [X, Y, Z] under the footprint."""
        layers = torch.arange(self.resolution)
        return self.footprint & (layers >= self.floor) & (layers <= self.ground) & ~self.air

    @cached_property
    def _pillars(self) -> Tensor:
        """A pillar under every point, which ends at the ground or at seen air."""
        solid = self.backed.clone()
        for z in range(self.resolution - 2, self.floor - 1, -1):
            solid[..., z] |= solid[..., z + 1] & ~self.air[..., z]
        closed = ndimage.binary_closing(solid.numpy(), np.ones((3, 3, 1)))  # the gaps between far points' pillars
        return solid | torch.from_numpy(closed)

    def extruded(self) -> Tensor:
        """The surface of a first guess, in which every point stands on a pillar."""
        return self.settled(self._pillars)

    def settled(self, occupancy: Tensor) -> Tensor:
        """The closed surface nearest to `occupancy` that stands on the ground and agrees with the picture."""
        tall = self.backed[..., self.resolution * 3 // 4 :].any(2, keepdim=True)  # a wall goes on behind what hides it
        known = self.backed | self.base | (self._pillars & tall & (self._sight < 0))
        solid = enclosed(occupancy | known, self.floor) & ~self.air & self.footprint
        solid = attached(solid, self.base | (known & ~specks(solid, 8 * SPECK)))
        return surface(enclosed(solid, self.floor), self.floor)

    def shown_points(self) -> Tensor:
        """A point [S, 3] for each of the `shown` pixels in turn: its own, or that of the nearest pixel with one."""
        rows = torch.full(self.shown.shape, -1).index_put(self.pixels.unbind(1), torch.arange(len(self.pixels)))
        nearest = ndimage.distance_transform_edt(rows.numpy() < 0, return_distances=False, return_indices=True)
        return self.points[rows[torch.from_numpy(nearest).unbind()][self.shown]]


def survey(view: DepthMap, size: tuple[int, int] | None, resolution: int, preferred_ground: float) -> Survey:
    """Place what `view` shows in a grid of `size` windows, by default about four."""
    camera, depth = view.camera, view.depth
    subject = main_parts(depth.isfinite())
    known = subject & (depth > 0)
    if known.sum() < 16:
        raise SlatworksError(
            "No ground or buildings were found: the picture is blank, transparent or sky, or its depth is all unknown."
        )
    if not camera.orthographic:
        known &= depth <= FAR * _quantile(depth[known], 0.1)
    plane = find_ground(depth, known, camera) if view.ground is None else view.ground
    local = camera.unproject(torch.where(known, depth, 0))

    axes = _level_axes(plane[:3])
    size, turn = _fit_footprint(local[known] @ axes.T, size)
    axes = turn @ axes
    points = local @ axes.T + F.pad(plane[3:], (2, 0))  # x east, y north, z above the ground
    low, high = _quantile(points[known], 0.001), _quantile(points[known], 0.999)
    below, above = max(-float(_quantile(points[known][:, 2], 0.005)), 0), max(float(high[2]), 0)
    least = min(preferred_ground, 2.5)
    room = [(windows * resolution - 2 * BACKING) / max(float(high[i] - low[i]), 1e-9) for i, windows in enumerate(size)]
    scale = min(
        *room, (resolution - MARGIN - least) / max(above, 1e-9), (resolution - 2 * MARGIN) / (above + below + 1e-9)
    )
    ground = min(max(preferred_ground, below * scale), resolution - MARGIN - above * scale)
    ground = max(math.floor(ground - 0.5 + 1e-6) + 0.5, least)  # the middle of a voxel

    voxel_size = 1 / scale if view.metric else WINDOW_METRES / resolution
    half = [windows * resolution / 2 * voxel_size for windows in size]
    frame, units = Frame((-half[0], -ground * voxel_size, half[1]), voxel_size), voxel_size * scale
    centre = torch.cat([(low + high)[:2] / 2, -plane[3:]]) @ axes  # the world's origin, in the camera's axes
    pose = torch.eye(4)
    pose[:3, :3], pose[:3, 3] = axes.T @ GRID_TO_WORLD.T, centre * units
    fx, fy, cx, cy = camera.intrinsics
    zoom = 1 / units if camera.orthographic else 1
    camera = replace(camera, intrinsics=(fx * zoom, fy * zoom, cx, cy), world_to_camera=pose)

    grid = frame.to_grid((local - centre) * units @ pose[:3, :3])
    floor = max(0, math.floor(min(ground - 2, ground - below * scale)))
    shape = size[0] * resolution, size[1] * resolution, resolution
    known &= ((grid >= torch.tensor([0, 0, floor])) & (grid < torch.tensor(shape))).all(-1)
    shown = known | (subject & (depth == 0) & _near(known, max(camera.size) // 100 + 1))
    voxels = grid[known].long()
    sound = ~specks(to_dense(voxels, shape), SPECK)[voxels.unbind(1)]
    sound |= (voxels[:, 2] <= ground) | (sound.float().mean() < 0.5)  # far ground is sparse, and so may all be
    pixels, points = known.nonzero()[sound], grid[known][sound]
    return Survey(size, resolution, frame, camera, depth * units, shown, pixels, points, ground, floor)


def _near(mask: Tensor, reach: int) -> Tensor:
    return torch.from_numpy(ndimage.maximum_filter(mask.numpy(), 2 * reach + 1))


def _quantile(values: Tensor, share: float) -> Tensor:
    return values[:: max(1, len(values) // 200_000)].quantile(share, dim=0)


def _level_axes(up: Tensor) -> Tensor:
    """Rows: the level direction nearest to the picture's right, the one away from the camera, and up."""
    right = F.normalize(torch.tensor([1.0, 0, 0]) - up[0] * up, dim=0)
    return torch.stack([right, torch.linalg.cross(up, right), up])


def _fit_footprint(points: Tensor, size: tuple[int, int] | None) -> tuple[tuple[int, int], Tensor]:
    """The size, and the turn [3, 3] about the vertical, that give the footprint most voxels for their windows."""
    angles = torch.arange(-90, 90, 0.5).deg2rad()
    turns = torch.stack([angles.cos(), angles.sin(), -angles.sin(), angles.cos()], 1).view(-1, 2, 2)
    turned = turns @ points[:: max(1, len(points) // 4000), :2].T
    low, high = turned.quantile(torch.tensor([0.002, 0.998]), dim=2)
    sizes = [size] if size else list(SIZES)
    windows = torch.tensor(sizes)[:, None]
    scales = (windows / (high - low).clamp(min=1e-9)).amin(2)
    most = 1 / (_quantile(points[:, 2], 0.999) - _quantile(points[:, 2], 0.001))  # the height must fit in one window
    areas = (high - low).prod(1).clamp(min=1e-18)
    worth = torch.where(scales < most, scales, most * (1 + areas.min() / areas))  # with room to spare, be square
    best = (worth * (1 + 0.03 * (angles == 0) - 0.02 * angles.abs())).argmax(1)  # north would rather stay ahead
    choice = int((scales.amax(1).clamp(max=most) / windows.prod(2)[:, 0] ** 0.6).argmax())
    return sizes[choice], torch.block_diag(turns[best[choice]], torch.ones(1, 1))
