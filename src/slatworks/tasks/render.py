"""Pictures of an asset: one view, a contact sheet or a turntable."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, check_output
from slatworks.formats.picture import ANIMATED_FORMATS, STILL_FORMATS, write_animation, write_picture
from slatworks.geometry.asset import Asset
from slatworks.geometry.camera import Camera
from slatworks.progress import ProgressCallback, Tracker
from slatworks.rendering.mesh import render_mesh
from slatworks.rendering.splats import render_splats
from slatworks.tasks.decode import decode_mesh, decode_splats
from slatworks.tasks.inputs import AssetLike, ModelLike, as_asset, as_model

Angles = tuple[float, float]  # yaw and pitch, as `Camera.looking_at` takes them
View = Literal["input"] | Angles | None

OVERVIEW = (30.0, 30.0)
WIDTH, SHEET_WIDTH, TURNTABLE_WIDTH = 1024, 1536, 512
MIN_WIDTH, MAX_WIDTH = 16, 8192
SHEET_COLUMNS = 3
TURNTABLE_FRAMES, FRAME_MILLISECONDS = 36, 100
DISTANCE = 3.5  # from the asset's centre, in radii: a field of view of about 33°
MARGIN = 0.03  # of the picture, on each side


@torch.no_grad()
def render(
    asset: AssetLike,
    output: PathLike | None = None,
    *,
    view: View = None,
    width: int | None = None,
    mesh: bool = False,
    sheet: bool = False,
    turntable: bool = False,
    model: ModelLike = None,
    progress: ProgressCallback | None = None,
) -> Tensor:
    """Draw the asset's splats, or its `mesh`, as uint8 RGBA [height, width, 4] with straight alpha.

    `view` is "input" for the camera of the asset's picture, or (yaw, pitch) in degrees: yaw 0 looks north, yaw 90
    looks west and pitch 90 looks down. A `sheet` shows four sides from that view on, the top, and a view from near
    the ground. A `turntable` circles the asset, and gives [frames, height, width, 4].

    `output` may be .png, .webp or .jpg; for a turntable, .gif, .webp or .png.
    """
    asset = as_asset(asset)
    cameras = plan(asset, output, view=view, width=width, sheet=sheet, turntable=turntable)
    model, tracker = as_model(model, asset), Tracker(progress)
    if mesh:
        draw = partial(render_mesh, decode_mesh(asset, model, tracker))
    else:
        draw = partial(render_splats, decode_splats(asset, model, tracker))

    frames = []
    with tracker.stage("render", len(cameras)) as tick:
        for camera in cameras:
            frames.append(_straight(draw(camera)))
            tick()

    if turntable:
        if output is not None:
            write_animation(frames, output, FRAME_MILLISECONDS)
        return torch.stack(frames)
    picture = _tiled(frames, width or SHEET_WIDTH) if sheet else frames[0]
    if output is not None:
        write_picture(picture, output)
    return picture


def plan(
    asset: Asset, output: PathLike | None, *, view: View, width: int | None, sheet: bool, turntable: bool
) -> list[Camera]:
    """The cameras that `render` uses for these arguments. What cannot be drawn or written is refused."""
    if sheet and turntable:
        raise SlatworksError("A picture cannot be both a sheet and a turntable. Ask for one of them.")
    if output is not None:
        check_output(output, ANIMATED_FORMATS if turntable else STILL_FORMATS)
    if width is not None and not MIN_WIDTH <= width <= MAX_WIDTH:
        raise SlatworksError(f"The width must be from {MIN_WIDTH} to {MAX_WIDTH} pixels, not {width}.")

    if view == "input":
        if asset.camera is None:
            raise SlatworksError("This asset has no input camera. Give the view as YAW,PITCH instead.")
        if sheet or turntable:
            raise SlatworksError("The input view is a single picture. Start a sheet or turntable from YAW,PITCH.")
        across, down = asset.camera.size
        width = width or min(across, WIDTH)
        return [asset.camera.resized((width, max(1, round(width * down / across))))]

    if view is not None and (isinstance(view, str) or len(view) != 2 or not all(map(math.isfinite, view))):
        raise SlatworksError(f"The view must be 'input', or a yaw and a pitch in degrees, not {view!r}.")
    yaw, pitch = OVERVIEW if view is None else view
    if sheet:
        angles = [(yaw + turn, pitch) for turn in (0, 90, 180, 270)] + [(0, 90), (yaw, 5)]
        return [_framed(asset, [each], (width or SHEET_WIDTH) // SHEET_COLUMNS, aspect=0.75)[0] for each in angles]
    if turntable:
        angles = [(yaw + 360 * frame / TURNTABLE_FRAMES, pitch) for frame in range(TURNTABLE_FRAMES)]
        return _framed(asset, angles, width or TURNTABLE_WIDTH)
    return _framed(asset, [(yaw, pitch)], width or WIDTH)


def _framed(asset: Asset, angles: Sequence[Angles], width: int, aspect: float | None = None) -> list[Camera]:
    """Cameras with one lens that just holds the asset from all these angles. `aspect` is height over width."""
    points = asset.frame.to_world(asset.voxels + 0.5)
    centre = (points.amin(0) + points.amax(0)) / 2
    reach = asset.frame.voxel_size  # of a voxel's surface from its centre
    distance = DISTANCE * (float((points - centre).norm(dim=1).max()) + reach)
    cameras = [Camera((1, 1, 0, 0), (1, 1)).looking_at(centre, yaw, pitch, distance) for yaw, pitch in angles]

    extremes = torch.cat([torch.stack(camera.project(points)[0].aminmax(dim=0)) for camera in cameras])
    low, high = extremes.aminmax(dim=0)
    (x, y), (across, down) = ((low + high) / 2).tolist(), (high - low + 2 * reach / distance).tolist()
    height = round(width * (aspect or min(max(down / across, 0.25), 1.5)))
    focal = (1 - 2 * MARGIN) * min(width / across, height / down)
    intrinsics = (focal, focal, width / 2 - focal * x, height / 2 - focal * y)
    return [replace(camera, intrinsics=intrinsics, size=(width, height)) for camera in cameras]


def _straight(premultiplied: Tensor) -> Tensor:
    colour, alpha = premultiplied[..., :3], premultiplied[..., 3:]
    pixels = (torch.cat([colour / alpha.clamp(min=1e-6), alpha], dim=-1).clamp(0, 1) * 255).round().byte().cpu()
    return pixels * (pixels[..., 3:] > 0)


def _tiled(frames: list[Tensor], width: int) -> Tensor:
    rows = [torch.cat(frames[i : i + SHEET_COLUMNS], dim=1) for i in range(0, len(frames), SHEET_COLUMNS)]
    return torch.nn.functional.pad(torch.cat(rows), (0, 0, 0, width % SHEET_COLUMNS))
