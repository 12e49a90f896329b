"""TRELLIS's hub layout: a `pipeline.json` that refers to checkpoints in its own repository or folder, or in another."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn

from slatworks.errors import SlatworksError
from slatworks.flow.schedule import SIGMA_MIN, Sampling
from slatworks.models.base import Kind, Stage
from slatworks.models.hub import fetch
from slatworks.nets.trellis import loading

IMAGE_LARGE = "microsoft/TRELLIS-image-large"
TEXT_XLARGE = "microsoft/TRELLIS-text-xlarge"

_KINDS: dict[str, Kind] = {"TrellisImageTo3DPipeline": "picture", "TrellisTextTo3DPipeline": "text"}
_ENCODER_NAMES = {"dinov2_vitl14_reg": "facebook/dinov2-with-registers-large"}  # from torch.hub's names


def canonical(source: str) -> str:
    """One spelling for each source, so that nothing downloads twice. JeffreyXiang was the models' first home."""
    folder = Path(source).expanduser()
    return os.path.abspath(folder) if folder.is_dir() else re.sub(r"^JeffreyXiang/(?=TRELLIS)", "microsoft/", source)


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, OSError, SafetensorError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise SlatworksError(f"Cannot use {what}: {cause}.\nGive an intact model in TRELLIS's format.") from error


@dataclass(frozen=True)
class Checkpoint:
    """A network's `.json` and `.safetensors`."""

    source: str  # an absolute folder or a hub name
    stem: str

    def __str__(self) -> str:
        return f"{self.source}/{self.stem}"

    def config(self) -> dict[str, Any]:
        with _reading(f"{self}.json"):
            config = json.loads(fetch(self.source, f"{self.stem}.json").read_bytes())
            loading.build(config)  # refuse it before its weights are downloaded
        return config

    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        config = self.config()
        # A first use in inference mode must not make weights that later gradients cannot pass through.
        with _reading(f"{self}.safetensors"), torch.inference_mode(False):
            return loading.load(config, load_file(fetch(self.source, f"{self.stem}.safetensors")), device, dtype)

    def fingerprint(self) -> str:
        """A hash of the first layer: the same wherever the checkpoint is kept, and different for any other."""
        with _reading(f"{self}.safetensors"), safe_open(fetch(self.source, f"{self.stem}.safetensors"), "pt") as file:
            return hashlib.sha256(file.get_tensor("input_layer.weight").float().numpy().tobytes()).hexdigest()[:16]


def _resolve(source: str, reference: str) -> Checkpoint:
    """A reference is a path from the pipeline's own root, or owner/repository/path: a sibling folder, else the hub."""
    parts = reference.split("/")
    borrowed = len(parts) > 2 and parts[0] not in ("", ".", "..", "ckpts")
    if os.path.isabs(source):
        for path in [Path(source, reference), *([Path(source).parent.joinpath(*parts[1:])] if borrowed else [])]:
            path = Path(os.path.normpath(path))
            if Path(f"{path}.json").is_file():
                root = next((folder for folder in path.parents if (folder / "pipeline.json").is_file()), path.parent)
                return Checkpoint(str(root), path.relative_to(root).as_posix())
    return (
        Checkpoint(canonical("/".join(parts[:2])), "/".join(parts[2:])) if borrowed else Checkpoint(source, reference)
    )


def _beside(source: str, name: str) -> str:
    """A model that a pipeline names: a folder, which may be relative to the pipeline's own, or a hub name."""
    return str(Path(source, name)) if os.path.isabs(source) and Path(source, name).is_dir() else name


def _sampling(sampler: dict[str, Any]) -> Sampling:
    name, params = sampler["name"], sampler["params"]
    if name not in ("FlowEulerSampler", "FlowEulerCfgSampler", "FlowEulerGuidanceIntervalSampler"):
        raise ValueError(f"the sampler {name} is not supported")
    if sampler["args"]["sigma_min"] != SIGMA_MIN:
        raise ValueError(f"sigma_min is {sampler['args']['sigma_min']}, but only {SIGMA_MIN} is supported")
    strength = 0 if name == "FlowEulerSampler" else params["cfg_strength"]
    low, high = params["cfg_interval"] if name == "FlowEulerGuidanceIntervalSampler" else (0, 1)
    return Sampling(params["steps"], strength, (low, high), params.get("rescale_t", 1))


@dataclass(frozen=True)
class Pipeline:
    """What a `pipeline.json` says. Reading one fetches nothing else."""

    source: str
    kind: Kind
    checkpoints: dict[str, Checkpoint]  # by role
    sampling: dict[Stage, Sampling]
    normalisation: tuple[list[float], list[float]]
    encoder: str  # of its pictures or prompts
    geometry: str | None  # `geometry_model`, a key of ours

    @staticmethod
    def read(source: str) -> "Pipeline":
        source = canonical(source)
        with _reading(f"{source}/pipeline.json"):
            document = json.loads(fetch(source, "pipeline.json").read_bytes())
            if document["name"] not in _KINDS:
                raise ValueError(f"pipelines of class {document['name']} are not supported")
            kind, args = _KINDS[document["name"]], document["args"]
            checkpoints = {role: _resolve(source, reference) for role, reference in args["models"].items()}
            for role in ("sparse_structure_flow_model", "slat_flow_model", "slat_decoder_mesh"):
                if role not in checkpoints:
                    raise KeyError(role)
            encoder = args["image_cond_model" if kind == "picture" else "text_cond_model"]
            return Pipeline(
                source,
                kind,
                _unlisted_encoders(checkpoints) | checkpoints,
                {
                    "structure": _sampling(args["sparse_structure_sampler"]),
                    "appearance": _sampling(args["slat_sampler"]),
                },
                (args["slat_normalization"]["mean"], args["slat_normalization"]["std"]),
                _beside(source, _ENCODER_NAMES.get(encoder, encoder)),
                _beside(source, args["geometry_model"]) if "geometry_model" in args else None,
            )

    @property
    def splat_decoder(self) -> Checkpoint:
        """It reads the per-voxel latents, so it stands for their space."""
        return self.checkpoints["slat_decoder_gs"]

    def partner(self) -> "Pipeline":
        """The pipeline for the other kind of condition, over the same latent space."""
        for candidate in self._candidates():
            ours, theirs = self.splat_decoder, candidate.splat_decoder
            if candidate.kind != self.kind and (ours == theirs or ours.fingerprint() == theirs.fingerprint()):
                return candidate
        taken, wanted = ("pictures", "text") if self.kind == "picture" else ("text", "image")
        raise SlatworksError(
            f"{self.source} takes only {taken}, and no {wanted} pipeline that shares its decoders was found.\n"
            "Use --model trellis, or keep the folders of both pipelines side by side."
        )

    def _candidates(self) -> Iterator["Pipeline"]:
        if self.kind == "text":
            yield Pipeline.read(self.splat_decoder.source)
        elif not os.path.isabs(self.source):
            yield Pipeline.read(TEXT_XLARGE)
        else:
            # Backwards, xlarge comes before large and base.
            for path in sorted(Path(self.source).parent.glob("*/pipeline.json"), reverse=True):
                with suppress(SlatworksError):  # a neighbour need not be a TRELLIS model at all
                    sibling = Pipeline.read(str(path.parent))
                    if sibling.splat_decoder == self.splat_decoder:
                        yield sibling


def _unlisted_encoders(checkpoints: dict[str, Checkpoint]) -> dict[str, Checkpoint]:
    """Published pipelines do not list the encoders, which lie beside the decoders under matching names."""
    structure, splats = checkpoints["sparse_structure_decoder"], checkpoints["slat_decoder_gs"]
    latent_stem = re.sub(r"(?<=\d)gs\d+", "", splats.stem.replace("slat_dec_gs", "slat_enc"))
    return {
        "sparse_structure_encoder": Checkpoint(structure.source, structure.stem.replace("ss_dec", "ss_enc")),
        "slat_encoder": Checkpoint(splats.source, latent_stem),
    }
