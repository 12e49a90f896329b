"""TRELLIS as a Model: an image pipeline and a text pipeline over one latent space."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.errors import SlatworksError
from slatworks.flow.guidance import Network
from slatworks.flow.schedule import Sampling
from slatworks.geometry.camera import Camera, DepthMap
from slatworks.geometry.splats import Splats
from slatworks.models.base import Condition, Kind, Model, Stage
from slatworks.models.devices import fast_dtype
from slatworks.models.encoders import PictureEncoder, TextEncoder
from slatworks.models.pipelines import IMAGE_LARGE, Pipeline, canonical
from slatworks.nets.trellis.flows import AppearanceFlow, StructureFlow, VoxelLayout
from slatworks.nets.trellis.slat_vae import CUBES_PER_VOXEL, GaussianDecoder, LatentEncoder, MeshDecoder, Trunk, Windows
from slatworks.nets.trellis.structure_vae import StructureDecoder, StructureEncoder
from slatworks.nets.trellis.transformer import FlowTransformer

if TYPE_CHECKING:
    from slatworks.models.moge import MoGe

DEFAULT_GEOMETRY = "Ruicheng/moge-2-vitl-normal"
PICTURE_TOKENS = 1374  # the class token, 4 registers and 37×37 patches

N = TypeVar("N", bound=nn.Module)


class Trellis(Model):
    """`source` is "trellis", or the hub name or folder of either pipeline; the other is found when first needed.

    `geometry` names the MoGe-2 checkpoint, and `dtype` the precision inside the networks' blocks.
    """

    cubes_per_voxel = CUBES_PER_VOXEL
    picture_size = 518

    def __init__(
        self, source: str, device: torch.device, *, geometry: str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        self.name = source if source == "trellis" else canonical(source)
        self.device, self.dtype = device, dtype or fast_dtype(device)
        self.preset_values = {}
        self.calls = Counter()
        self._own = Pipeline.read(IMAGE_LARGE if source == "trellis" else source)
        self._geometry_source = geometry or self._own.geometry
        self._networks: dict[tuple[Kind, str], nn.Module] = {}
        self._negatives: dict[Kind, Condition] = {}
        self._last_windows: tuple[int, Windows] | None = None

        self.resolution = self._own.splat_decoder.config()["args"]["resolution"]
        self.latent_resolution = self._own.checkpoints["sparse_structure_flow_model"].config()["args"]["resolution"]
        self.ground = 0.3 * self.resolution
        self.max_voxels = 8 * self.resolution**2  # 32,768 in the published 64³ window
        tokens_per_call = 4096 if device.type == "cpu" else 16384
        self.window_batch = min(16, max(1, tokens_per_call // self.latent_resolution**3))

    @cached_property
    def latent_space(self) -> str:  # type: ignore[override]
        """Needs the splat decoder's file (170 MB), which nearly every job reads anyway."""
        return f"trellis-{self._own.splat_decoder.fingerprint()}"

    @cached_property
    def _partner(self) -> Pipeline:
        return self._own.partner()

    def _pipeline(self, kind: Kind) -> Pipeline:
        return self._own if kind == self._own.kind else self._partner

    def _network(self, role: str, cls: type[N], kind: Kind | None = None) -> N:
        key = (kind or self._own.kind, role)
        checkpoint = self._pipeline(key[0]).checkpoints[role]
        if key not in self._networks:
            self._networks[key] = checkpoint.load(self.device, self.dtype)
        network = self._networks[key]
        if not isinstance(network, cls):
            raise SlatworksError(f"{checkpoint} is not a {role}. Name one under that key in pipeline.json.")
        return network

    @cached_property
    def _picture_encoder(self) -> PictureEncoder:
        return PictureEncoder(self._pipeline("picture").encoder, self.device, self.dtype)

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        return TextEncoder(self._pipeline("text").encoder)

    @cached_property
    def _geometry(self) -> "MoGe":
        from slatworks.models.moge import MoGe

        return MoGe(self._geometry_source or self._pipeline("picture").geometry or DEFAULT_GEOMETRY, self.device)

    def encode_pictures(self, pictures: Tensor) -> list[Condition]:
        self.calls["picture_encoder"] += len(pictures)
        return [Condition("picture", tokens) for tokens in self._picture_encoder.tokens(pictures)]

    def encode_text(self, prompt: str) -> Condition:
        self.calls["text_encoder"] += 1
        return Condition("text", self._text_encoder.tokens(prompt).to(self.device))

    def unconditional(self, kind: Kind) -> Condition:
        if kind not in self._negatives:
            if kind == "text":
                self._negatives[kind] = self.encode_text("")
            else:
                width = self._pipeline(kind).checkpoints["slat_flow_model"].config()["args"]["cond_channels"]
                self._negatives[kind] = Condition(kind, torch.zeros(PICTURE_TOKENS, width, device=self.device))
        return self._negatives[kind]

    def sampling(self, stage: Stage, kind: Kind) -> Sampling:
        return self._pipeline(kind).sampling[stage]

    def normalisation(self, kind: Kind) -> tuple[Tensor, Tensor]:
        mean, deviation = torch.tensor(self._pipeline(kind).normalisation, dtype=torch.float32, device=self.device)
        return mean, deviation

    def structure_flow(self, conditions: Sequence[Condition]) -> Network:
        flow = self._network("sparse_structure_flow_model", StructureFlow, _kind_of(conditions))
        return self._bind("structure_flow", flow, conditions)

    def appearance_flow(self, coords: Tensor, conditions: Sequence[Condition]) -> Network:
        flow = self._network("slat_flow_model", AppearanceFlow, _kind_of(conditions))
        return self._bind("appearance_flow", flow, conditions, VoxelLayout.of(coords, len(conditions)))

    def _bind(self, name: str, flow: FlowTransformer, conditions: Sequence[Condition], *layout: VoxelLayout) -> Network:
        kind = _kind_of(conditions)
        if (width := conditions[0].tokens.shape[1]) != flow.condition_width:
            raise SlatworksError(
                f"{self._pipeline(kind).encoder} gives {width} channels, but the flow takes {flow.condition_width}. "
                "Name the encoder that it was trained with in pipeline.json."
            )
        negative = [flow.context(self.unconditional(kind).tokens)] * len(conditions)
        positive = [flow.context(condition.tokens) for condition in conditions]

        def network(x: Tensor, t: float, both: bool) -> tuple[Tensor, Tensor | None]:
            branches = [positive, negative] if both and positive != negative else [positive]
            self.calls[name] += len(branches) * len(conditions)
            velocities = flow(x, t, branches, *layout)
            return velocities[0], velocities[-1] if both else None

        return network

    def encode_structure(self, occupancy: Tensor) -> Tensor:
        self.calls["structure_encoder"] += self._windows_in(occupancy)
        return self._network("sparse_structure_encoder", StructureEncoder)(occupancy[None, None].float())[0][0]

    def decode_structure(self, latent: Tensor) -> Tensor:
        logits = self._network("sparse_structure_decoder", StructureDecoder)(latent[None])[0, 0]
        self.calls["structure_decoder"] += self._windows_in(logits)
        return logits

    def _windows_in(self, grid: Tensor) -> int:
        return -(-grid.numel() // self.resolution**3)

    def _attention_windows(self, trunk: Trunk, voxels: Tensor) -> Windows:
        """The last result is kept, because the same voxels often go to one decoder after another."""
        coords = F.pad(voxels, (1, 0))
        last = self._last_windows
        if last is None or last[0] != trunk.window_size or not torch.equal(last[1].coords, coords):
            with torch.inference_mode(False):
                last = self._last_windows = trunk.window_size, trunk.windows(coords.clone())
        return last[1]

    def splat_decoder(self, voxels: Tensor) -> Callable[[Tensor], Splats]:
        decoder = self._network("slat_decoder_gs", GaussianDecoder)
        windows = self._attention_windows(decoder, voxels)

        def decode(latents: Tensor) -> Splats:
            self.calls["splat_decoder"] += 1
            return decoder.splats(latents, windows)

        return decode

    def decode_cubes(self, voxels: Tensor, latents: Tensor) -> tuple[Tensor, Tensor]:
        decoder = self._network("slat_decoder_mesh", MeshDecoder)
        self.calls["mesh_decoder"] += 1
        return decoder(latents, self._attention_windows(decoder, voxels))

    def encode_views(self, voxels: Tensor, pictures: Tensor, cameras: Sequence[Camera]) -> Tensor:
        """Latents [N, 8] of one window's `voxels` [N, 3], from views as `encode_pictures` takes them.

        The cameras are in grid space. Training used 150 lit views, each showing the whole window.
        """
        encoder, batch = self._network("slat_encoder", LatentEncoder), self._picture_encoder.batch
        features = torch.zeros((), device=self.device)
        for start in range(0, len(pictures), batch):
            maps = self._picture_encoder.patch_maps(pictures[start : start + batch])
            features = features + len(maps) / len(pictures) * project_features(voxels, maps, cameras[start:][:batch])
        self.calls.update(picture_encoder=len(pictures), latent_encoder=1)
        return encoder(features, self._attention_windows(encoder, voxels))[0]

    def estimate_depth(self, picture: Tensor, fov: float | None = None, orthographic: bool | None = None) -> DepthMap:
        self.calls["geometry"] += 1
        return self._geometry.estimate(picture, fov, orthographic)


def _kind_of(conditions: Sequence[Condition]) -> Kind:
    kinds = {condition.kind for condition in conditions}
    if len(kinds) != 1:
        raise ValueError(f"a flow takes conditions of exactly one kind, not {sorted(kinds)}")
    return kinds.pop()


def project_features(voxels: Tensor, maps: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """The mean [N, D] over views of `maps` [views, D, h, w] at the voxels' centres, for cameras in grid space.

    As in training, nothing tests for visibility, and a view that misses a voxel counts as zeros.
    """
    places = torch.stack([camera.project(voxels + 0.5)[0] / maps.new_tensor(camera.size) for camera in cameras])
    return F.grid_sample(maps, 2 * places[:, None] - 1, align_corners=False).mean(0)[:, 0].T
