"""Depth and camera from one picture, with a MoGe-2 checkpoint."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import DepthMap
from slatworks.geometry.pointmap import depth_and_camera, fit_camera, without_edges
from slatworks.models.devices import fast_dtype
from slatworks.models.hub import fetch
from slatworks.nets.moge import MoGeNetwork

BACKDROP = 0.5  # the grey that the network sees through transparent pixels


class MoGe:
    """`source` is a hub name or a folder with `model.pt`, which is read on first use.

    `detail`, from 0 to 9, spans the checkpoint's range of patch counts. `dtype` is by default the device's fastest.
    """

    def __init__(self, source: str, device: torch.device, *, detail: int = 9, dtype: torch.dtype | None = None) -> None:
        self.source, self.device, self.detail, self.dtype = source, device, detail, dtype or fast_dtype(device)

    @cached_property
    def network(self) -> MoGeNetwork:
        path = fetch(self.source, "model.pt")
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except Exception as error:  # a damaged archive or pickle can raise nearly anything
            raise SlatworksError(
                f"{path} is damaged or is not a checkpoint. Delete it and download it again."
            ) from error
        try:
            tensors = checkpoint["model"]
            network = build_network(checkpoint["model_config"], {name: value.shape for name, value in tensors.items()})
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else "its layout is different"
            raise SlatworksError(
                f"{path} is not a supported MoGe-2 checkpoint: {cause}.\nUse one like Ruicheng/moge-2-vitl."
            ) from error
        network.load_state_dict(tensors, assign=True)
        return network.to(self.device, torch.float32).requires_grad_(False).eval()

    @torch.no_grad()
    def estimate(self, picture: Tensor, fov: float | None = None, orthographic: bool | None = None) -> DepthMap:
        """The geometry of `picture` [height, width, 4] uint8, in metres. `fov` is horizontal, in degrees.

        Depth is infinite in the sky and where the picture is more than half transparent, and 0 along depth edges.
        """
        if fov is not None and orthographic:
            raise SlatworksError("An orthographic camera has no field of view. Give --fov or --orthographic, not both.")
        if fov is not None and not 0 < fov < 180:
            raise SlatworksError(f"A field of view of {fov:g}° is impossible. Give --fov between 0 and 180.")
        rgba = picture.to(self.device).permute(2, 0, 1) / 255
        seen = rgba[:3] * rgba[3] + BACKDROP * (1 - rgba[3])
        prediction = self.network(seen, self.network.tokens(self.detail), self.dtype)
        points = prediction.points.cpu()
        valid = ((prediction.mask > 0.5) & (rgba[3] > 0.5)).cpu() & points.isfinite().all(-1)
        fit = fit_camera(points, valid, fov, orthographic)
        depth, camera = depth_and_camera(points, valid, fit, float(prediction.metric_scale))
        return DepthMap(without_edges(depth, camera).where(valid, math.inf), camera, metric=True)


def build_network(config: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]) -> MoGeNetwork:
    """A network without storage for tensors of exactly these shapes, which also give the backbone's size."""
    if isinstance(config["encoder"], str):
        raise ValueError("it is MoGe-1")
    width = shapes["encoder.backbone.cls_token"][-1]
    with torch.device("meta"):
        network = MoGeNetwork(config, width, depth=sum(name.endswith(".ls1.gamma") for name in shapes))
    expected = {(name, tuple(value.shape)) for name, value in network.state_dict().items()}
    if wrong := expected ^ {(name, tuple(shape)) for name, shape in shapes.items()}:
        raise ValueError(f"the tensor {min(wrong)[0]} is missing, unexpected or of another shape")
    return network
