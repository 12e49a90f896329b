"""The commands. Each checks its values, outputs and inputs, in that order, before it loads a model."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter, validators

import slatworks
from slatworks.cli.console import progress_display, say
from slatworks.cli.options import JobOptions, ModelOptions
from slatworks.cli.values import parse_box, parse_intrinsics, parse_size, parse_view
from slatworks.errors import SlatworksError

if TYPE_CHECKING:
    from slatworks.cli.job import Job

app = App(
    name="slatworks",
    help="Turn one picture into a town-scale 3D scene, and regenerate any region of it.",
    default_parameter=Parameter(negative=()),
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)

Flag = Annotated[bool, Parameter(show_default=False)]
File = Annotated[Path | None, Parameter(metavar="FILE")]
Text = Annotated[str | None, Parameter(metavar="TEXT")]


def _job(options: JobOptions) -> "Job":
    from slatworks.cli.job import Job

    return Job(options)


@app.command(sort_key=0)
def scene(
    picture: Path,
    /,
    *,
    size: Annotated[str | None, Parameter(metavar="AxB")] = None,
    depth: File = None,
    depth_scale: Annotated[float, Parameter(validator=validators.Number(gt=0))] = 1.0,
    intrinsics: Annotated[str | None, Parameter(metavar="FX,FY,CX,CY")] = None,
    fov: Annotated[float | None, Parameter(metavar="DEGREES", validator=validators.Number(gt=0, lt=180))] = None,
    orthographic: Annotated[bool | None, Parameter(negative="--perspective")] = None,
    options: JobOptions,
) -> None:
    """Make a scene from one picture.

    Parameters
    ----------
    picture
        A photograph, a render or isometric art.
    size
        Windows, east by north, such as 2x2. By default about four, to suit the picture.
    depth
        The picture's z-depth, as a 16-bit PNG, TIFF or .npy file, with 0 for unknown. By default it is estimated.
    depth_scale
        World units for each unit in the depth file.
    intrinsics
        The camera's focal lengths and centre, in pixels.
    fov
        The camera's horizontal field of view.
    orthographic
        The kind of camera. By default it is recognised from the picture.
    """
    windows = None if size is None else parse_size(size)
    lens = None if intrinsics is None else parse_intrinsics(intrinsics)
    job = _job(options)
    from slatworks.formats.picture import read_depth, read_picture

    task = partial(
        slatworks.scene,
        read_picture(picture),
        size=windows,
        depth=read_depth(depth) if depth else None,
        depth_scale=depth_scale,
        intrinsics=lens,
        fov=fov,
        orthographic=orthographic,
    )
    job.run(task)


@app.command(sort_key=1)
def generate(*pictures: Path, prompt: Text = None, options: JobOptions) -> None:
    """Make one object from pictures of it, or from text.

    Parameters
    ----------
    pictures
        One or more views of the object.
    prompt
        What to make, in place of pictures.
    """
    if bool(pictures) == (prompt is not None):
        raise SlatworksError("Say what to make with either pictures or --prompt.")
    job = _job(options)
    from slatworks.formats.picture import read_picture

    job.run(partial(slatworks.generate, *map(read_picture, pictures), prompt=prompt))


@app.command(sort_key=2)
def inpaint(
    asset: Path,
    /,
    *,
    box: Annotated[str, Parameter(metavar="X0,Y0,Z0,X1,Y1,Z1")],
    prompt: Text = None,
    picture: File = None,
    options: JobOptions,
) -> None:
    """Regenerate a region of an asset, and keep the rest.

    Parameters
    ----------
    asset
        A .slat file.
    box
        Two opposite corners of the region: Y is up, east is +X and north is -Z. `slatworks info` gives the bounds.
    prompt
        What to put there.
    picture
        A picture of what to put there, in place of a prompt.
    """
    corners = parse_box(box)
    job = _job(options)
    from slatworks.formats.picture import read_picture

    edited, pixels = slatworks.load(asset), read_picture(picture) if picture else None
    job.run(partial(slatworks.inpaint, edited, corners, prompt=prompt, picture=pixels), edited)


@app.command(sort_key=3)
def export(asset: Path, /, *, options: JobOptions) -> None:
    """Write an asset as a mesh or as splats.

    Nothing is sampled, so the preset and seed do not change the result.

    Parameters
    ----------
    asset
        A .slat file.
    """
    _job(options).export(slatworks.load(asset))


@app.command(sort_key=4)
def render(
    asset: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", metavar="FILE")],
    view: Annotated[str | None, Parameter(metavar="input|YAW,PITCH")] = None,
    width: Annotated[int | None, Parameter(metavar="PIXELS")] = None,
    mesh: Flag = False,
    sheet: Flag = False,
    turntable: Flag = False,
    options: ModelOptions = ModelOptions(),  # noqa: B008 (frozen)
) -> None:
    """Draw an asset: one view, a contact sheet or a turntable.

    Parameters
    ----------
    asset
        A .slat file.
    output
        The picture to write: .png, .webp or .jpg; for a turntable, .gif, .webp or .png.
    view
        The input picture's camera, or degrees: yaw 0 looks north, yaw 90 looks west and pitch 90 looks down.
    width
        Of the whole picture. Its height follows.
    mesh
        Draw the mesh, not the splats.
    sheet
        Six views in one picture.
    turntable
        An animation that circles the asset.
    """
    framing: dict[str, Any] = {"width": width, "sheet": sheet, "turntable": turntable}
    framing["view"] = None if view is None else parse_view(view)
    from slatworks.cli.job import open_model
    from slatworks.tasks.render import plan

    loaded = slatworks.load(asset)
    plan(loaded, output, **framing)
    model = open_model(options, loaded)
    with progress_display() as progress:
        slatworks.render(loaded, output, mesh=mesh, model=model, progress=progress, **framing)
    say(f"Wrote {output}")


@app.command(sort_key=5)
def info(file: Path, /, *, as_json: Annotated[Flag, Parameter(name="--json")] = False) -> None:
    """Say what a 3D file holds.

    Parameters
    ----------
    file
        A .slat file, a mesh, splats or a point cloud.
    as_json
        Print JSON, at full precision.
    """
    facts = slatworks.info(file)
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for name, value in facts.items():
        if isinstance(value, dict) and value:
            lines += [f"{indent}{name}:", *_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name}: {_brief(value)}")
    return lines


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None or value == {} else str(value)
