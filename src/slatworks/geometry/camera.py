"""Pinhole and orthographic cameras with OpenCV's axes: x right, y down, z forward."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Camera:
    """Intrinsics are in pixels, with pixel centres at half-integers.

    A perspective camera maps (x, y, z) to (fx·x/z + cx, fy·y/z + cy). An orthographic one leaves out the division,
    so its focal lengths are pixels per unit.
    """

    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy
    size: tuple[int, int]  # width, height
    orthographic: bool = False
    world_to_camera: Tensor = field(default_factory=lambda: torch.eye(4))  # [4, 4] rigid, on the CPU

    @staticmethod
    def from_fov(degrees: float, size: tuple[int, int]) -> "Camera":
        """A centred camera at the origin with this horizontal field of view."""
        focal = size[0] / 2 / math.tan(math.radians(degrees) / 2)
        return Camera((focal, focal, size[0] / 2, size[1] / 2), size)

    def looking_at(self, target: Tensor, yaw: float, pitch: float, distance: float) -> "Camera":
        """Orbit `target` in the Y-up world. Degrees: yaw 0 looks north, yaw 90 looks west, pitch 90 looks down."""
        yaw, pitch = math.radians(yaw), math.radians(pitch)
        back = torch.tensor([math.sin(yaw) * math.cos(pitch), math.sin(pitch), math.cos(yaw) * math.cos(pitch)])
        right = torch.tensor([math.cos(yaw), 0.0, -math.sin(yaw)])
        pose = torch.eye(4)
        pose[:3, :3] = torch.stack([right, torch.linalg.cross(right, back), -back])
        pose[:3, 3] = -pose[:3, :3] @ (target.cpu() + distance * back)
        return replace(self, world_to_camera=pose)

    def resized(self, size: tuple[int, int]) -> "Camera":
        """The same framing on another pixel grid."""
        sx, sy = size[0] / self.size[0], size[1] / self.size[1]
        fx, fy, cx, cy = self.intrinsics
        return replace(self, intrinsics=(fx * sx, fy * sy, cx * sx, cy * sy), size=size)

    def to_camera(self, points: Tensor) -> Tensor:
        """World points [..., 3] in the camera's axes."""
        pose = self.world_to_camera.to(points)
        return points @ pose[:3, :3].T + pose[:3, 3]

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel positions [..., 2] and z-depths [...] of world points [..., 3]."""
        local = self.to_camera(points)
        plane = local[..., :2] if self.orthographic else local[..., :2] / local[..., 2:]
        return plane * points.new_tensor(self.intrinsics[:2]) + points.new_tensor(self.intrinsics[2:]), local[..., 2]

    def unproject(self, depth: Tensor) -> Tensor:
        """World points [height, width, 3] of a z-depth map [height, width]."""
        fx, fy, cx, cy = self.intrinsics
        x = ((torch.arange(self.size[0]).to(depth) + 0.5 - cx) / fx).expand_as(depth)
        y = ((torch.arange(self.size[1]).to(depth) + 0.5 - cy) / fy)[:, None].expand_as(depth)
        local = torch.stack([x, y, depth] if self.orthographic else [x * depth, y * depth, depth], dim=-1)
        pose = self.world_to_camera.to(depth)
        return (local - pose[:3, 3]) @ pose[:3, :3]

    def rays(self) -> tuple[Tensor, Tensor]:
        """Origins and directions [height, width, 3] of the pixels' rays. A unit step along one is a unit of z-depth."""
        zero = torch.zeros(self.size[1], self.size[0])
        origins = self.unproject(zero)
        return origins, self.unproject(zero + 1) - origins


@dataclass(frozen=True)
class DepthMap:
    """What is known of a picture's geometry, in the axes of its camera."""

    depth: Tensor  # [height, width] z-depth on the CPU; 0 is unknown, and infinity is sky or backdrop
    camera: Camera  # at the origin, and of the same size
    metric: bool  # whether depths are in real units
    ground: Tensor | None = None  # [4], if known: a point's height above the ground is ground · (x, y, z, 1)
