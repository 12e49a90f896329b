"""Which device to run on, and in what precision."""

import torch

from slatworks.errors import SlatworksError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default the accelerator if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SlatworksError(f"'{name}' is not a device. Use cpu, cuda, cuda:N or mps.") from None
    if device.type != "cpu" and (
        accelerator is None
        or accelerator.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise SlatworksError(f"PyTorch finds no device '{name}' here. Use --device cpu, or leave the option out.")
    return device


def fast_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the device multiplies it faster than float32."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
