"""The frozen encoders behind mini's conditions and its geometry head."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.models.devices import fast_dtype
from slatworks.models.encoders import load_pretrained, load_tokenizer, standardise
from slatworks.nets.mini.layers import TOKENS, norm
from slatworks.nets.mini.relief import TAPS

PICTURE_ENCODER = "facebook/dinov2-small"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PATCH = 14
PICTURE_SIZE = 8 * PATCH


class Encoders:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    @cached_property
    def _dino(self) -> Any:
        from transformers import Dinov2Model

        network = load_pretrained(Dinov2Model, PICTURE_ENCODER, self.device, fast_dtype(self.device))
        network.set_attn_implementation("eager")  # for so few tokens, quicker than the fused kernel on a CPU
        return network

    @cached_property
    def _text(self) -> tuple[Any, Any]:
        from transformers import BertModel

        return load_tokenizer(TEXT_ENCODER), load_pretrained(BertModel, TEXT_ENCODER, self.device, torch.float32)

    def _layers(self, pictures: Tensor) -> tuple[Tensor, ...]:
        pixels = standardise(pictures.to(self.device)).to(self._dino.dtype)
        return self._dino(pixels, output_hidden_states=True).hidden_states

    def patch_features(self, pictures: Tensor) -> Tensor:
        """sRGB [B, 3, 14h, 14w] → what the geometry head reads, [B, h, w, 1152]."""
        layers = self._layers(pictures)
        features = torch.cat([norm(layers[tap][:, 1:].float()) for tap in TAPS], -1)
        return features.unflatten(1, (pictures.shape[2] // PATCH, -1))

    def picture_tokens(self, pictures: Tensor) -> Tensor:
        """Subjects on black [B, 3, 112, 112] → conditions [B, 4, 384]. DINOv2 is nearly blind to colour, so add it."""
        pictures = pictures.to(self.device)
        tokens = norm(self._dino.layernorm(self._layers(pictures)[-1]).float())
        subject = (pictures.amax(1, keepdim=True) > 0.02).float()
        mean_patch = F.avg_pool2d(subject, PATCH).flatten(2) @ tokens[:, 1:]
        levels = torch.arange(7, device=self.device)
        red, green, blue = F.relu(1 - (6 * pictures.flatten(2)[..., None] - levels).abs()).unbind(1)
        histogram = (red * subject.flatten(1)[..., None]).mT @ (green[..., None] * blue[..., None, :]).flatten(2)
        colours = F.pad(F.normalize(histogram.flatten(1).sqrt()) * TOKENS[1] ** 0.5, (0, TOKENS[1] - 7**3))
        return torch.stack([tokens[:, 0], norm(mean_patch[:, 0]), colours, torch.zeros_like(colours)], 1)

    def text_tokens(self, prompts: list[str]) -> Tensor:
        """Conditions [B, 4, 384], whose last row is the sentence's embedding with unit mean square."""
        tokenizer, network = self._text
        batch = tokenizer(prompts, padding=True, truncation=True, max_length=128, return_tensors="pt").to(self.device)
        sentences = (network(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return F.pad(F.normalize(sentences)[:, None] * TOKENS[1] ** 0.5, (0, 0, TOKENS[0] - 1, 0))
