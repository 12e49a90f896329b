"""The built-in model."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from slatworks.errors import SlatworksError
from slatworks.flow.guidance import Network
from slatworks.flow.schedule import Sampling
from slatworks.geometry.camera import DepthMap
from slatworks.geometry.splats import Splats
from slatworks.geometry.voxels import at_or_below, enclosed, neighbourhood_min
from slatworks.models.base import Condition, Kind, Model, Stage
from slatworks.models.devices import fast_dtype
from slatworks.models.hub import fetch
from slatworks.models.mini import encoding
from slatworks.models.mini.depth import estimate_depth
from slatworks.models.mini.encoders import PICTURE_SIZE, Encoders
from slatworks.nets.mini.appearance import DEVIATION, MEAN, AppearanceFlow, Layout
from slatworks.nets.mini.layers import TOKENS
from slatworks.nets.mini.relief import ReliefHead
from slatworks.nets.mini.structure import CELLS, SolidDecoder, StructureFlow, encode_solid, ground_layer

Module = TypeVar("Module", bound=nn.Module)
WEIGHTS = Path(__file__).parent / "weights"
LIKENESS = 0.38  # the least cosine between a prompt and the nearest of the subjects that mini was trained on

# The flows are told of more noise than there is, and so draw plainer shapes and colours than their own errors would.
TEMPERATURES = {"structure_flow": 0.6, "appearance_flow": 0.9}
CALMING = (0.85, 0.6)  # the times between which that sets in; any earlier, it would thin the town out

_SAMPLING = {
    ("structure", "picture"): Sampling(25, 1.0, (0.5, 1.0), 3.0),
    ("structure", "text"): Sampling(25, 3.0, (0.5, 1.0), 3.0),
    ("appearance", "picture"): Sampling(25, 0.5, (0.5, 1.0), 4.0),
    ("appearance", "text"): Sampling(25, 1.5, (0.5, 1.0), 4.0),
}
_PAPER: dict[str, Any] = {"point_rate": 0.12, "render_rate": 0.1, "edit_strengths": (3.0, 1.5)}
_FAST: dict[str, Any] = {
    "dilated": False,
    "lift": True,
    "recentre": True,
    "render_size": 384,
    "render_weights": (0, 0.3, 20),
    "render_iterations": 20,
    "render_rate": 0.8,
    "colours_only": True,
    "sketch_steps": 2,
    "t_sketch": 0.3,
    "render_below": 0.3,
    "search": "newton",
    "search_steps": 4,
    "structure_iterations": 1,
    "edit_strengths": (5.0, 1.5),
    "pin_below": 0.7,
    "t_start": 0.65,
    "point_iterations": 1,
}


class Mini(Model):
    latent_space = encoding.LATENT_SPACE
    resolution = encoding.RESOLUTION
    latent_resolution = CELLS
    cubes_per_voxel = 1
    ground = encoding.GROUND
    max_voxels = encoding.RESOLUTION**3  # its flow is local, and has no limit
    picture_size = PICTURE_SIZE

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        self.name, self.device, self.calls = str(folder or "mini"), device, Counter()
        self.window_batch = 4 if device.type == "cpu" else 32
        self.preset_values = {"paper": _PAPER, "fast": _FAST}
        self._folder, self._encoders = str(folder or WEIGHTS), Encoders(device)
        try:
            space = json.loads(fetch(self._folder, "mini.json").read_bytes())["latent_space"]
        except (ValueError, KeyError, TypeError):
            space = None
        if space != self.latent_space:
            raise SlatworksError(
                f"{self._folder} is not a model of the latent space {self.latent_space}. Train it again."
            )

    def _load(self, name: str, build: Callable[[], Module]) -> Module:
        path = fetch(self._folder, f"{name}.safetensors")
        with torch.device("meta"):
            network = build()
        try:
            network.load_state_dict(load_file(path), assign=True)
        except (RuntimeError, SafetensorError) as error:
            raise SlatworksError(f"{path} is damaged or of another release. Train or install it again.") from error
        return network.to(self.device, torch.float32).eval().requires_grad_(False)

    @cached_property
    def _structure(self) -> StructureFlow:
        return self._load("structure_flow", StructureFlow)

    @cached_property
    def _appearance(self) -> AppearanceFlow:
        return self._load("appearance_flow", AppearanceFlow)

    @cached_property
    def _decoder(self) -> SolidDecoder:
        return self._load("solid_decoder", SolidDecoder)

    def encode_pictures(self, pictures: Tensor) -> list[Condition]:
        self.calls["picture_encoder"] += len(pictures)
        return [Condition("picture", tokens) for tokens in self._encoders.picture_tokens(pictures)]

    def encode_text(self, prompt: str) -> Condition:
        self.calls["text_encoder"] += 1
        tokens = self._encoders.text_tokens([prompt])[0]
        subjects = load_file(fetch(self._folder, "subjects.safetensors"))
        known, other = (F.cosine_similarity(subjects[key].to(tokens), tokens[-1:]).max() for key in ("known", "other"))
        if known < LIKENESS or known < other:
            raise SlatworksError(
                f"mini knows only towns, buildings, trees and terrain, and {prompt[:60]!r} is far from those.\n"
                "Reword the prompt, or use --model trellis."
            )
        return Condition("text", tokens)

    def unconditional(self, kind: Kind) -> Condition:
        return Condition(kind, torch.zeros(TOKENS, device=self.device))

    def sampling(self, stage: Stage, kind: Kind) -> Sampling:
        return _SAMPLING[stage, kind]

    def normalisation(self, kind: Kind) -> tuple[Tensor, Tensor]:
        return torch.tensor(MEAN, device=self.device), torch.tensor(DEVIATION, device=self.device)

    def _network(self, name: str, predict: Callable[..., Tensor], conditions: Sequence[Condition]) -> Network:
        """Velocities from a network that predicts the clean latent."""
        tokens, dtype = torch.stack([condition.tokens for condition in conditions]), fast_dtype(self.device)

        def network(x: Tensor, t: float, both: bool) -> tuple[Tensor, Tensor | None]:
            self.calls[name] += len(tokens) * (1 + both)
            calm = 1 - (1 - TEMPERATURES[name]) * min(max((CALMING[0] - t) / (CALMING[0] - CALMING[1]), 0), 1)
            told = t / (t + calm * (1 - t))
            times, seen = x.new_full((len(tokens),), told), x * (calm * told / t)
            with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
                positive = (x - predict(seen, times, tokens)) / t
                return positive, (x - predict(seen, times, torch.zeros_like(tokens))) / t if both else None

        return network

    def structure_flow(self, conditions: Sequence[Condition]) -> Network:
        return self._network("structure_flow", self._structure, conditions)

    def appearance_flow(self, coords: Tensor, conditions: Sequence[Condition]) -> Network:
        predict = partial(self._appearance, layout=Layout.of(coords, len(conditions)))
        return self._network("appearance_flow", predict, conditions)

    def encode_structure(self, occupancy: Tensor) -> Tensor:
        """Ground is solid down to the bottom of the grid, even where its surface has holes.

        A surface that encloses next to nothing, such as a depth sheet, would be all but air in this latent. It stands
        for the solid under it.
        """
        top = int(ground_layer(occupancy)) + 2
        solid = enclosed(torch.cat([at_or_below(occupancy[..., :top]), occupancy[..., top:]], -1))
        if solid[..., top:].sum() < 1.05 * occupancy[..., top:].sum():
            solid = at_or_below(solid)
        return encode_solid(solid[None])[0]

    def decode_structure(self, latent: Tensor) -> Tensor:
        """A voxel is on the surface as surely as it is solid and a neighbour is not."""
        self.calls["structure_decoder"] += latent.shape[1] * latent.shape[2] // CELLS**2
        solid = self._decoder(latent[None])[0]
        padded = F.pad(F.pad(solid, (1, 0), value=20), (0, 1, 1, 1, 1, 1), value=-20)
        return solid.minimum(-neighbourhood_min(padded))

    def splat_decoder(self, voxels: Tensor) -> Callable[[Tensor], Splats]:
        return partial(encoding.decode_splats, voxels)

    def decode_cubes(self, voxels: Tensor, latents: Tensor) -> tuple[Tensor, Tensor]:
        return voxels, encoding.decode_cubes(latents)

    def estimate_depth(self, picture: Tensor, fov: float | None = None, orthographic: bool | None = None) -> DepthMap:
        self.calls["geometry"] += 1
        return estimate_depth(self._encoders, self._load("relief_head", ReliefHead), picture, fov, orthographic)
