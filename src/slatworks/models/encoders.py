"""Pretrained picture and text encoders. transformers is slow to import, so it is imported on use."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from slatworks.errors import SlatworksError
from slatworks.models.hub import MissingFile, fetch

_TOKENIZER_EXTRAS = ("tokenizer_config.json", "special_tokens_map.json")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Silence transformers' progress bars and load reports, and shorten its errors."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True}))
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise SlatworksError(f"Could not load {name}: {cause}\nDelete that copy and download it again.") from error
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


def load_pretrained(cls: Any, name_or_folder: str, device: torch.device, dtype: torch.dtype) -> Any:
    """A frozen transformers model of class `cls`. Only its config and safetensors are read, so no code is run."""
    config = fetch(name_or_folder, "config.json")
    weights = fetch(name_or_folder, "model.safetensors")
    with _loading(name_or_folder):
        model, report = cls.from_pretrained(
            weights.parent, config=config.parent, dtype=dtype, local_files_only=True, output_loading_info=True
        )
    if report["missing_keys"]:
        raise SlatworksError(
            f"{name_or_folder} has no weight {min(report['missing_keys'])}. Give a {type(model).__name__} checkpoint."
        )
    return model.to(device).eval().requires_grad_(False)


def load_tokenizer(name_or_folder: str) -> Any:
    """The tokenizer that goes with a pretrained text model."""
    from transformers import AutoTokenizer

    fetch(name_or_folder, "config.json")
    folder = fetch(name_or_folder, "tokenizer.json").parent
    for filename in _TOKENIZER_EXTRAS:
        with suppress(MissingFile):
            fetch(name_or_folder, filename)
    with _loading(name_or_folder):
        return AutoTokenizer.from_pretrained(folder, local_files_only=True)


def standardise(pictures: Tensor) -> Tensor:
    """sRGB [B, 3, H, W] in [0, 1], scaled by the ImageNet statistics that DINOv2 expects."""
    mean, deviation = pictures.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (pictures - mean) / deviation


class PictureEncoder:
    """DINOv2 with registers, read before its final norm as TRELLIS reads it."""

    batch = 4  # pictures per forward

    def __init__(self, name_or_folder: str, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import Dinov2WithRegistersModel

        self.network = load_pretrained(Dinov2WithRegistersModel, name_or_folder, device, torch.float32)
        self.network.layernorm = nn.Identity()
        self.device, self.dtype = device, dtype

    def _features(self, pictures: Tensor) -> Tensor:
        # Autocast keeps the residual stream in float32: a few of its channels are far larger than the rest.
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            parts = [self.network(standardise(part.to(self.device))) for part in pictures.split(self.batch)]
        return torch.cat([part.last_hidden_state for part in parts]).float()

    def tokens(self, pictures: Tensor) -> Tensor:
        """Pictures [B, 3, S, S] → [B, L, D]: the class token, registers and patches, normalised without weights."""
        features = self._features(pictures)
        return F.layer_norm(features, features.shape[-1:])

    def patch_maps(self, pictures: Tensor) -> Tensor:
        """Pictures [B, 3, S, S] → the patches' features [B, D, S/14, S/14], not normalised."""
        side = pictures.shape[-1] // self.network.config.patch_size
        return self._features(pictures)[:, -side * side :].mT.unflatten(2, (side, side))


class TextEncoder:
    """CLIP's text tower. It runs once a prompt, so it stays on the CPU and leaves the accelerator's memory alone."""

    length = 77

    def __init__(self, name_or_folder: str) -> None:
        from transformers import CLIPTextModel

        self.tokenizer = load_tokenizer(name_or_folder)
        self.network = load_pretrained(CLIPTextModel, name_or_folder, torch.device("cpu"), torch.float32)

    def tokens(self, prompt: str) -> Tensor:
        """[77, D], padding included. TRELLIS was trained without a padding mask."""
        ids = self.tokenizer([prompt], max_length=self.length, padding="max_length", truncation=True)["input_ids"]
        return self.network(input_ids=torch.tensor(ids)).last_hidden_state[0]
