"""Training windows for the flows: a solid, its latents, a picture and captions."""

from dataclasses import replace
from random import Random

import numpy as np
import torch
import torch.nn.functional as F

from slatworks.models.mini.encoders import PICTURE_SIZE, Encoders
from slatworks.models.mini.encoding import GROUND, RESOLUTION
from training.pictures import aim, framed
from training.towns.captions import caption
from training.towns.photograph import Photographer
from training.towns.town import Base, Plan, Town, make_town
from training.towns.voxelise import voxelise

CAPTIONS = 3


def _plan(rng: Random) -> tuple[Plan, list[tuple[float, float]]]:
    """A town to make, and the centres of the windows to cut from it."""
    scale, sort = rng.choice([rng.uniform(0.6, 1.2), rng.uniform(0.9, 1.5), rng.uniform(1.1, 1.9)]), rng.random()
    slabs: list[Base] = ["square", "square", "round", "tiles"]
    if sort < 0.12:
        return Plan(rng.uniform(26, 31), 1, rng.choice(["none", "none", "square"]), alone=True), [(0, 0)]
    if sort < 0.66:  # a landmark, near the centre as it is in an edit
        whole = rng.random() < 0.15
        plan = Plan(rng.uniform(27, 32) if whole else 42, min(scale, 1.5), "square" if whole else "endless", True)
        return plan, [(0, 0) if whole else (rng.gauss(0, 1), rng.gauss(0, 1))]
    if sort < 0.76:
        return Plan(rng.uniform(26, 32), scale, rng.choice(slabs)), [(0, 0)]
    plan = Plan(rng.uniform(45, 64), scale, rng.choice(slabs) if rng.random() < 0.5 else "endless")
    return plan, [(rng.uniform(-32, 32), rng.uniform(-32, 32)) for _ in range(3)]


def _crop(rng: Random, town: Town, centre: tuple[float, float], voxels: torch.Tensor) -> torch.Tensor:
    """The window's part of a picture, on black, as a scene gives it to the flows."""
    points = voxels.numpy()[::7] + np.array([centre[0] - RESOLUTION / 2, centre[1] - RESOLUTION / 2, -GROUND])
    pitch = rng.choice([rng.uniform(25, 45), rng.uniform(25, 90)])
    camera = aim(PICTURE_SIZE * 5 // 4, points.mean(0), 50, rng.uniform(0, 360), pitch, 0)
    shot = Photographer(town).shoot(rng, framed(camera, points, rng.uniform(0.85, 1)))
    inside = (abs(shot.points[..., :2] - centre) < RESOLUTION / 2).all(-1, keepdims=True)
    picture = torch.from_numpy(shot.colours * inside).permute(2, 0, 1)[None]
    return F.interpolate(picture, PICTURE_SIZE, mode="bilinear", antialias=True)[0]


def window_shard(rng: Random, encoders: Encoders, count: int) -> dict[str, torch.Tensor]:
    windows: list[tuple[torch.Tensor, ...]] = []
    captions = []
    while len(windows) < count:
        plan, centres = _plan(rng)
        town = make_town(rng, replace(plan, tidy=rng.random() < 0.85))
        for centre in centres[: count - len(windows)]:
            solid, voxels, latents = voxelise(rng, town, centre)
            if len(voxels) > 200:
                windows.append((solid, voxels, latents, _crop(rng, town, centre, voxels)))
                captions += [caption(rng, town) for _ in range(CAPTIONS)]
    solids, voxel_lists, latent_lists, pictures = zip(*windows, strict=True)
    return {
        "solid": torch.from_numpy(np.packbits(torch.stack(solids).numpy(), -1)),
        "voxels": torch.cat(voxel_lists).byte().contiguous(),
        "latents": (torch.cat(latent_lists) * 127).round().to(torch.int8),
        "counts": torch.tensor([len(voxels) for voxels in voxel_lists]),
        "picture": torch.cat([encoders.picture_tokens(part) for part in torch.stack(pictures).split(16)]).half().cpu(),
        "text": encoders.text_tokens(captions).unflatten(0, (count, CAPTIONS)).half().cpu(),
    }
