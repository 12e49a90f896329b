"""What each of mini's networks is trained to do."""

from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.nets.mini.appearance import DEVIATION, MEAN, AppearanceFlow, Layout
from slatworks.nets.mini.layers import TOKENS
from slatworks.nets.mini.relief import ReliefHead
from slatworks.nets.mini.structure import FULL, SolidDecoder, StructureFlow, encode_solid
from training.loop import Loss
from training.shards import SHARD_SIZE, Shard


def _draw(rng: Random, shards: list[Shard], count: int) -> list[tuple[Shard, int]]:
    return [(rng.choice(shards), rng.randrange(SHARD_SIZE)) for _ in range(count)]


def _condition(rng: Random, shard: Shard, row: int) -> Tensor:
    """A caption, a picture or nothing, blurred by noise so that unseen ones are near to seen ones."""
    choice = rng.random()
    if choice < 0.12:
        return torch.zeros(TOKENS)
    tokens = (shard["picture"][row] if choice < 0.35 else rng.choice(shard["text"][row])).float()
    return tokens + rng.uniform(0.1, 0.7) * torch.randn(TOKENS) * tokens.any(1, keepdim=True)


def _solids(rng: Random, batch: list[tuple[Shard, int]]) -> Tensor:
    """[B, 64, 64, 64], each turned or mirrored at random, and some on a thicker base."""
    packed = []
    for shard, row in batch:
        solid = shard["solid"][row].numpy()
        solid = solid[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
        columns = np.ascontiguousarray(solid.swapaxes(0, 1) if rng.random() < 0.5 else solid).view(">u8")
        if rng.random() < 0.15:  # a column is one integer, with z = 0 in its top bit
            lift = np.uint64(rng.randint(1, 8))
            columns = columns >> lift | (columns >> np.uint64(63)) * ~(~np.uint64(0) >> lift)
        packed.append(columns.astype(">u8").view(np.uint8))
    return torch.from_numpy(np.unpackbits(np.ascontiguousarray(packed)).view(bool)).view(-1, 64, 64, 64)


def _times(count: int, centre: float, device: torch.device) -> Tensor:
    """Logit-normal times, one from each of `count` equally likely ranges."""
    quantiles = (torch.arange(count) + torch.rand(count).clamp(1e-3, 1 - 1e-3)) / count
    return torch.sigmoid(centre + 1.4 * torch.special.ndtri(quantiles)).to(device)


def _flow_error(estimate: Tensor, clean: Tensor, t: Tensor) -> Tensor:
    """The squared error of the velocity, capped in weight near t = 0, where little is left to decide."""
    return ((estimate - clean) / t.clamp(min=0.45)).square().mean()


def decoder_loss(network: SolidDecoder, shards: list[Shard], device: torch.device) -> Loss:
    def loss(rng: Random) -> dict[str, Tensor]:
        x, y = rng.randrange(33), rng.randrange(33)
        solid = _solids(rng, _draw(rng, shards, 12))[:, x : x + 32, y : y + 32, :32].to(device)
        latent = encode_solid(solid)
        noise = torch.randn_like(latent) * 0.15 * torch.rand(len(latent), 1, 1, 1, 1, device=device)
        return {"solid": 10 * F.binary_cross_entropy_with_logits(network(latent + noise).float(), solid.float())}

    return loss


def structure_loss(network: StructureFlow, shards: list[Shard], device: torch.device) -> Loss:
    def loss(rng: Random) -> dict[str, Tensor]:
        batch = _draw(rng, shards, 32)
        clean = encode_solid(_solids(rng, batch).to(device))
        tokens = torch.stack([_condition(rng, *sample) for sample in batch]).to(device)
        t = _times(len(batch), 1.2, device)
        time = t.view(-1, 1, 1, 1, 1)
        x = torch.lerp(clean, torch.randn_like(clean), time)
        # Like the squared error, cross-entropy is least at the expected latent, which is what a flow must predict.
        error = F.binary_cross_entropy_with_logits(network.logits(x, t, tokens), clean / FULL, 1 / time.clamp(min=0.5))
        return {"flow": 10 * error}

    return loss


def appearance_loss(network: AppearanceFlow, shards: list[Shard], device: torch.device) -> Loss:
    mean, deviation = torch.tensor(MEAN), torch.tensor(DEVIATION)
    weights = torch.tensor([1.3] * 3 + [0.7] * 5, device=device)  # colour matters most

    def loss(rng: Random) -> dict[str, Tensor]:
        batch, coords, latents = _draw(rng, shards, 6), [], []
        for window, (shard, row) in enumerate(batch):
            start = int(shard["counts"][:row].sum())
            rows = slice(start, start + int(shard["counts"][row]))
            coords.append(F.pad(shard["voxels"][rows].long(), (1, 0), value=window))
            latents.append((shard["latents"][rows] / 127 - mean) / deviation)
        layout, clean = Layout.of(torch.cat(coords).to(device), len(batch)), torch.cat(latents).to(device)
        tokens = torch.stack([_condition(rng, *sample) for sample in batch]).to(device)
        t = _times(len(batch), 2.0, device)  # a prompt tells only while the noise hides all colour
        time = t[torch.cat(coords)[:, :1]]
        x = torch.lerp(clean, torch.randn_like(clean), time)
        return {"flow": _flow_error(network(x, t, tokens, layout) * weights, clean * weights, time)}

    return loss


def relief_loss(network: ReliefHead, shards: list[Shard], device: torch.device) -> Loss:
    def loss(rng: Random) -> dict[str, Tensor]:
        batch = _draw(rng, shards, 8)
        features, picture, targets, camera = (
            torch.stack([shard[key][row].to(device, torch.float32) for shard, row in batch])
            for key in ("features", "picture", "targets", "camera")
        )
        kept = (torch.rand(len(batch), 1, 1, features.shape[-1], device=device) > 0.15) / 0.85
        gain = torch.empty(len(batch), 1, 1, 3, device=device).uniform_(0.7, 1.3)
        colours = picture[..., rng.sample(range(3), 3)] * (gain / 255)
        relief = network(features * kept, torch.cat([colours, picture[..., 3:] / 255], -1))
        height, normals, subject = targets[..., 0], targets[..., 1:4], targets[..., 4]

        def on_subject(values: Tensor) -> Tensor:
            return (values * subject).sum() / subject.sum()

        # A mixture of two Laplace distributions: at an edge each candidate can keep to its own side.
        spread = relief.spread.clamp(-3, 3)
        errors = (relief.heights - height[..., None]).abs()
        odds = F.logsigmoid(torch.stack([relief.choice, -relief.choice], -1))
        surprise = spread - (odds - errors / spread.exp()[..., None]).logsumexp(-1)
        error = relief.height - height
        steps = [(error * subject)[:, ::k, ::k].diff(dim=axis).abs().mean() for k in (4, 12) for axis in (1, 2)]
        return {
            "mixture": 0.3 * on_subject(surprise),
            "height": 0.7 * on_subject(error.abs()),
            "steps": 0.5 * torch.stack(steps).sum(),
            "normal": 1.5 * on_subject(((relief.normals - normals).square().sum(-1) + 1e-3).sqrt()),
            "subject": 2 * F.binary_cross_entropy_with_logits(relief.subject, subject),
            "pitch": (relief.pitch - camera[:, 0]).abs().mean(),
            "perspective": 0.5 * (relief.perspective - camera[:, 1]).abs().mean(),
        }

    return loss
