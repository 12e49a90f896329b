"""Writing an asset in the formats that other programs read."""

from collections.abc import Sequence

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, check_output
from slatworks.formats.glb import write_glb
from slatworks.formats.ply import write_ply
from slatworks.formats.slat import write_slat
from slatworks.progress import ProgressCallback, Tracker
from slatworks.tasks.decode import decode_mesh, decode_splats
from slatworks.tasks.inputs import AssetLike, ModelLike, as_asset, as_model

FORMATS = (".slat", ".glb", ".ply")


def export(
    asset: AssetLike, *outputs: PathLike, model: ModelLike = None, progress: ProgressCallback | None = None
) -> None:
    """Write `asset` to each output: .slat is the editable asset, .glb a vertex-coloured mesh and .ply splats.

    Every path is checked first, and .slat files are written before anything is decoded, so a failure there loses no
    work. The model is by default the one that made the asset; .slat alone needs none.
    """
    paths = by_format(outputs)
    asset = as_asset(asset)
    for path in paths[".slat"]:
        write_slat(asset, path)
    if len(paths[".slat"]) == len(outputs):
        return
    model, tracker = as_model(model, asset), Tracker(progress)
    if paths[".ply"]:
        splats = decode_splats(asset, model, tracker)
        for path in paths[".ply"]:
            write_ply(splats, path)
    if paths[".glb"]:
        mesh = decode_mesh(asset, model, tracker)
        for path in paths[".glb"]:
            write_glb(mesh, path)


def by_format(outputs: Sequence[PathLike]) -> dict[str, list[PathLike]]:
    """The outputs under each of `FORMATS`. Any that cannot be written is refused."""
    if not outputs:
        raise SlatworksError(f"There is nothing to write. Name at least one output: {', '.join(FORMATS)}.")
    paths: dict[str, list[PathLike]] = {extension: [] for extension in FORMATS}
    for path in outputs:
        paths[check_output(path, FORMATS)].append(path)
    return paths
