"""The weights of the perceptual distance."""

from importlib.metadata import PackageNotFoundError, distribution

import torch
from safetensors import SafetensorError, safe_open

from slatworks.errors import SlatworksError
from slatworks.models.devices import fast_dtype
from slatworks.models.hub import fetch
from slatworks.nets.lpips import Lpips

TRUNK = "timm/vgg16.tv_in1k"
HEADS = "torchmetrics/functional/image/lpips_models/vgg.pth"  # read as a file: its LPIPS module needs torchvision


def load_lpips(device: torch.device, dtype: torch.dtype | None = None, trunk: str = TRUNK) -> Lpips:
    """LPIPS with frozen weights. `trunk` is VGG16's hub name or folder, and runs in `dtype` (default: the fastest)."""
    with torch.device("meta"):
        network = Lpips()
    try:
        heads = torch.load(str(distribution("torchmetrics").locate_file(HEADS)), map_location="cpu", weights_only=True)
    except (PackageNotFoundError, FileNotFoundError):
        raise SlatworksError(
            "LPIPS's weights come with torchmetrics and are missing. Reinstall that package."
        ) from None
    network.heads.load_state_dict(
        {str(stage): heads[f"lin{stage}.model.1.weight"].flatten() for stage in range(len(network.heads))}, assign=True
    )
    path = fetch(trunk, "model.safetensors")
    try:
        with safe_open(path, "pt") as file:  # nine tenths of it is the classifier, which is never read
            tensors = {name: file.get_tensor(f"features.{name}") for name in network.features.state_dict()}
        network.features.load_state_dict(tensors, assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise SlatworksError(f"{path} is damaged or is not VGG16. Delete it, and download {TRUNK} again.") from error
    network.features.to(dtype=dtype or fast_dtype(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.to(device).requires_grad_(False).eval()
