"""Generate the data, train mini's networks and pack them. Run the same command again to go on after a stop."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from slatworks.models.devices import choose_device
from slatworks.models.mini.encoders import Encoders
from slatworks.models.mini.encoding import LATENT_SPACE
from slatworks.nets.mini.appearance import AppearanceFlow
from slatworks.nets.mini.relief import ReliefHead
from slatworks.nets.mini.structure import SolidDecoder, StructureFlow
from training import objectives
from training.loop import train
from training.shards import load_shards, make_shards
from training.towns.captions import OTHER_SUBJECTS, SUBJECTS, with_article

SHARDS = {"windows": 24, "pictures": 45}
NETWORKS: dict[str, tuple[Any, Any, str, int]] = {  # class, loss, data, steps
    "solid_decoder": (SolidDecoder, objectives.decoder_loss, "windows", 3000),
    "structure_flow": (StructureFlow, objectives.structure_loss, "windows", 9000),
    "appearance_flow": (AppearanceFlow, objectives.appearance_loss, "windows", 8600),
    "relief_head": (ReliefHead, objectives.relief_loss, "pictures", 11000),
}


def pack(folder: Path, output: Path) -> None:
    """Write the networks as they stand into a folder that `--model` takes."""
    output.mkdir(parents=True, exist_ok=True)
    for name in NETWORKS:
        if (checkpoint := folder / f"{name}.pt").exists():
            weights = torch.load(checkpoint, map_location="cpu", weights_only=True)["network"]
            save_file(
                {key: value.half().contiguous() for key, value in weights.items()}, output / f"{name}.safetensors"
            )
    encoders, subjects = Encoders(torch.device("cpu")), {"known": SUBJECTS, "other": OTHER_SUBJECTS}
    embedded = {key: encoders.text_tokens([*map(with_article, names)])[:, -1].half() for key, names in subjects.items()}
    save_file(embedded, output / "subjects.safetensors")
    (output / "mini.json").write_text(json.dumps({"latent_space": LATENT_SPACE}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join([*SHARDS, *NETWORKS])}, pack (default: all)")
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for data and checkpoints")
    parser.add_argument("--output", type=Path, help="for the packed model (default: FOLDER/mini)")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the amount of data and of training")
    parser.add_argument("--device")
    args = parser.parse_args()
    if unknown := set(args.stages) - {*SHARDS, *NETWORKS, "pack"}:
        parser.error(f"unknown stage {min(unknown)}")
    device = choose_device(args.device)
    args.folder.mkdir(parents=True, exist_ok=True)
    for stage in args.stages or [*SHARDS, *NETWORKS, "pack"]:
        if stage in SHARDS:
            make_shards(args.folder, stage, max(1, round(SHARDS[stage] * args.scale)), device)
        elif stage in NETWORKS:
            build, objective, data, steps = NETWORKS[stage]
            if not (shards := load_shards(args.folder, data)):
                parser.error(f"{stage} needs the stage {data} first")
            torch.manual_seed(0)
            network = build().to(device)
            train(stage, network, objective(network, shards, device), max(1, round(steps * args.scale)), args.folder)
        else:
            pack(args.folder, args.output or args.folder / "mini")


if __name__ == "__main__":
    main()
