"""The Model interface and what implements it: checkpoints, encoders, devices and precision."""

import os
from pathlib import Path

import torch

from slatworks.errors import SlatworksError
from slatworks.models.base import Model
from slatworks.models.devices import choose_device
from slatworks.models.hub import is_hub_name

__all__ = ["Model", "default_model", "load_model"]

_TRELLIS_MEMORY = 7.5e9  # bytes; a card sold as 8 GB reports a little less


def default_model(device: torch.device) -> tuple[str, str]:
    """The name of the model to use when none is asked for, and the reason."""
    if device.type != "cuda":  # which is also ROCm's type
        return "mini", "no CUDA or ROCm card is in use"
    card = torch.cuda.get_device_properties(device)
    memory = f"{card.name} has {card.total_memory / 2**30:.0f} GB"
    if card.total_memory < _TRELLIS_MEMORY:
        return "mini", f"{memory}, and trellis needs 8"
    return "trellis", memory


def load_model(
    name: str | Path | None = None, device: str | torch.device | None = None, *, geometry: str | Path | None = None
) -> Model:
    """The model "mini" or "trellis", or that of a hub name or folder. Its networks load on first use.

    By default the device is the accelerator if there is one, and the model is `default_model`'s. `geometry` is the hub
    name or folder of the MoGe-2 checkpoint that a TRELLIS model estimates depth with; mini has its own head for that.
    """
    device = choose_device(device)
    name = default_model(device)[0] if name is None else name
    folder = None if name in ("mini", "trellis") else Path(os.path.abspath(Path(name).expanduser()))
    if name == "mini" or (folder and (folder / "mini.json").is_file()):
        from slatworks.models.mini import Mini

        return Mini(folder, device)

    from slatworks.models.trellis import Trellis

    if folder and folder.is_dir():
        name = folder
    elif folder and (isinstance(name, Path) or not is_hub_name(name)):
        raise SlatworksError(f"There is no model '{name}'. Give mini, trellis, a hub name (owner/name) or a folder.")
    return Trellis(str(name), device, geometry=None if geometry is None else str(geometry))
