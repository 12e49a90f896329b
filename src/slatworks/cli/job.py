"""What the commands share: choosing the model, then saving the result and its report."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import slatworks
from slatworks.cli.console import progress_display, say
from slatworks.cli.memory import peak_memory
from slatworks.cli.options import JobOptions, ModelOptions
from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, check_output, writing
from slatworks.geometry.asset import Asset
from slatworks.models.base import Model
from slatworks.models.devices import choose_device
from slatworks.tasks.export import FORMATS, by_format
from slatworks.tasks.inputs import as_model, choose_model


def open_model(options: ModelOptions, asset: Asset | None = None) -> Model:
    """Say which model runs and why, then load it."""
    device = choose_device(options.device)
    name, reason = choose_model(options.model, asset, device)
    say(f"Model: {name} on {device} ({reason})")
    return as_model(slatworks.load_model(name, device), asset)


class Job:
    """A command that ends by writing an asset. Making one checks every output, so do that before reading inputs."""

    def __init__(self, options: JobOptions) -> None:
        self._editable: Sequence[PathLike] = by_format(options.output)[".slat"]
        self._decoded = [path for path in options.output if path not in self._editable]
        if options.report and check_output(options.report) in FORMATS:
            raise SlatworksError(f"The report is JSON, so it cannot be {options.report}. Give it a .json name.")
        self._options = options

    def run(self, task: Callable[..., Asset], edited: Asset | None = None) -> None:
        """Call `task` with the common options, and save what it makes."""
        options = self._options
        model = open_model(options, edited)
        with progress_display() as progress:
            asset = task(model=model, preset=options.preset, seed=options.seed, progress=progress)
        self._save(asset, model)

    def export(self, asset: Asset) -> None:
        self._save(asset, open_model(self._options, asset) if self._decoded else None)

    def _save(self, asset: Asset, model: Model | None) -> None:
        started = time.perf_counter()
        for outputs in filter(None, [self._editable, self._decoded]):  # if decoding fails, what is safe has been said
            with progress_display() as progress:
                slatworks.export(asset, *outputs, model=model, progress=progress)
            say(f"Wrote {', '.join(map(str, outputs))}")
        if self._options.report:
            _write_report(self._options.report, asset, model, time.perf_counter() - started)


def _write_report(path: Path, asset: Asset, model: Model | None, export_seconds: float) -> None:
    report = {
        "settings": asset.settings,
        "seconds": {**asset.report.get("seconds", {}), "export": export_seconds},
        "calls": dict(model.calls) if model else {},
        "peak_memory": peak_memory(),
    }
    if model and model.device.type == "cuda":
        report["peak_device_memory"] = torch.cuda.max_memory_allocated(model.device)
    with writing(path) as file:
        file.write(json.dumps(report, indent=2).encode() + b"\n")
