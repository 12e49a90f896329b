"""The resumable optimisation loop: Muon on inner matrices and AdamW on the rest."""

import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn

from slatworks.models.devices import fast_dtype

SAVE_SECONDS = 60

Loss = Callable[[Random], dict[str, Tensor]]
"""Draws a batch and gives the named terms whose sum is minimised."""


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration towards the nearest semi-orthogonal matrix, with Muon's published coefficients."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = (x / (x.norm() + 1e-7)).to(torch.float32 if fast_dtype(x.device) == torch.float32 else torch.bfloat16)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


def train(name: str, network: nn.Module, loss: Loss, steps: int, folder: Path, rate: float = 3e-3) -> None:
    """Leave `network` trained for `steps` steps, going on from the checkpoint in `folder` if there is one."""
    inner = [p for key, p in network.named_parameters() if key.endswith("weight") and min(p.flatten(1).shape) >= 32]
    rest = [p for p in network.parameters() if all(p is not q for q in inner)]
    momenta = [torch.zeros_like(p) for p in inner]
    adam = torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=0)
    path, device, first = folder / f"{name}.pt", rest[0].device, 0
    if path.exists():
        saved = torch.load(path, map_location=device, weights_only=True)
        network.load_state_dict(saved["network"])
        adam.load_state_dict(saved["adam"])
        first, momenta = saved["step"], saved["momenta"]
    half = device.type == "cuda" or fast_dtype(device) == torch.bfloat16
    history, saved_at = [], time.monotonic()
    for step in range(first, steps):
        rng = Random(f"{name} {step}")
        torch.manual_seed(rng.getrandbits(63))
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            terms = loss(rng)
        network.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        now = adam.param_groups[0]["lr"] = rate * min((step + 1) / 50, 1, (steps - step) / (0.7 * steps))
        adam.step()
        with torch.no_grad():
            for parameter, momentum in zip(inner, momenta, strict=True):
                assert parameter.grad is not None
                update = parameter.grad.lerp(momentum.lerp_(parameter.grad, 0.07), 0.93).flatten(1)
                size = 0.2 * max(update.shape) ** 0.5  # as large as AdamW's steps
                parameter.mul_(1 - 0.05 * now).sub_(_orthogonalised(update).reshape(parameter.shape), alpha=now * size)
        history.append(torch.stack(list(terms.values())).detach())
        if time.monotonic() - saved_at >= SAVE_SECONDS or step + 1 == steps:
            state = {"network": network.state_dict(), "adam": adam.state_dict(), "momenta": momenta, "step": step + 1}
            torch.save(state, path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
            means = ", ".join(
                f"{key} {mean:.4f}" for key, mean in zip(terms, torch.stack(history).mean(0), strict=True)
            )
            print(f"{name}: step {step + 1} of {steps}, {means}", flush=True)
            history, saved_at = [], time.monotonic()
