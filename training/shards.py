"""Training data on disk. A shard depends only on its name and number, so generating them can stop and go on."""

from collections.abc import Callable
from pathlib import Path
from random import Random

import torch
from safetensors.torch import load_file, save_file

from slatworks.models.mini.encoders import Encoders
from training.pictures import picture_shard
from training.windows import window_shard

Shard = dict[str, torch.Tensor]
SHARD_SIZE = 200
_MAKERS: dict[str, Callable[[Random, Encoders, int], Shard]] = {"windows": window_shard, "pictures": picture_shard}


def make_shards(folder: Path, name: str, count: int, device: torch.device) -> None:
    encoders = Encoders(device)
    for index in range(count):
        path = folder / f"{name}-{index:04}.safetensors"
        if not path.exists():
            save_file(_MAKERS[name](Random(path.stem), encoders, SHARD_SIZE), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
            print(f"{name}: {index + 1} of {count} shards", flush=True)


def load_shards(folder: Path, name: str) -> list[Shard]:
    return [load_file(path) for path in sorted(folder.glob(f"{name}-*.safetensors"))]
