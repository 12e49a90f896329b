"""The options that several commands take."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which model runs, and where.

    Parameters
    ----------
    model
        mini, trellis, a hub name or a folder. By default the model that made the asset; for a new one, trellis on
        a card with 8 GB and mini elsewhere.
    device
        cpu, cuda, cuda:N or mps. By default the accelerator, if there is one.
    """

    model: Annotated[str | None, Parameter(metavar="NAME")] = None
    device: Annotated[str | None, Parameter(metavar="NAME")] = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class JobOptions(ModelOptions):
    """For commands that write an asset.

    Parameters
    ----------
    output
        A file to write: .slat (editable), .glb (mesh) or .ply (splats). Repeat it for several.
    preset
        How to sample: paper is the published method, and fast saves most of its time.
    seed
        The same seed, inputs and device give the same result.
    report
        Write the settings, times, network calls and peak memory to this JSON file.
    """

    output: Annotated[list[Path], Parameter(alias="-o", metavar="FILE")]
    preset: Literal["paper", "fast"] = "fast"
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))] = 0
    report: Annotated[Path | None, Parameter(metavar="FILE")] = None
