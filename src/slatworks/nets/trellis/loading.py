"""From a published config and weights to a frozen network."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from slatworks.nets.trellis.flows import AppearanceFlow, StructureFlow
from slatworks.nets.trellis.slat_vae import GaussianDecoder, LatentEncoder, MeshDecoder
from slatworks.nets.trellis.structure_vae import StructureDecoder, StructureEncoder
from slatworks.nets.trellis.transformer import HeadNorm, Modulation

_FLOW = {"pe_mode": "ape", "share_mod": False}
_DENSE = {"norm_type": "layer"}
_TRUNK = {"pe_mode": "ape", "attn_mode": "swin", "qk_rms_norm": False}

# Each class, with the options that have one value in every published model and are implemented for that value only.
_NETWORKS: dict[str, tuple[type[nn.Module], Mapping[str, Any]]] = {
    "SparseStructureFlowModel": (StructureFlow, {**_FLOW, "patch_size": 1}),
    "SLatFlowModel": (AppearanceFlow, {**_FLOW, "patch_size": 2, "use_skip_connection": True}),
    "SparseStructureEncoder": (StructureEncoder, _DENSE),
    "SparseStructureDecoder": (StructureDecoder, _DENSE),
    "SLatEncoder": (LatentEncoder, _TRUNK),
    "SLatGaussianDecoder": (GaussianDecoder, _TRUNK),
    "SLatMeshDecoder": (MeshDecoder, _TRUNK),
}
_BLOCK_LISTS = ("blocks", "middle_block", "input_blocks", "out_blocks", "upsample")


def build(config: Mapping[str, Any]) -> nn.Module:
    """The network of a checkpoint's JSON, on the meta device. A ValueError says why it is not supported."""
    name = str(config.get("name")).removeprefix("Elastic")
    if name not in _NETWORKS:
        raise ValueError(f"networks of class {name} are not supported")
    cls, fixed = _NETWORKS[name]
    ignored = {"use_fp16", "use_checkpoint", *fixed, *(["resolution"] if cls is AppearanceFlow else [])}
    args = config.get("args", {})
    for option, value in fixed.items():
        if args.get(option, value) != value:
            raise ValueError(f"{option} is {args[option]!r}, but only {value!r} is supported")
    try:
        with torch.device("meta"):
            return cls(**{option: value for option, value in args.items() if option not in ignored})
    except (KeyError, TypeError) as error:
        raise ValueError(f"the settings do not describe a {name} ({error})") from error


def storage_dtype(network: nn.Module, name: str, dtype: torch.dtype) -> torch.dtype:
    """`dtype` for the linear layers and convolutions inside blocks. Norms and outer layers stay in float32."""
    owner = network.get_submodule(name.rpartition(".")[0])
    inner = name.partition(".")[0] in _BLOCK_LISTS and not isinstance(owner, nn.LayerNorm | nn.GroupNorm | HeadNorm)
    return dtype if inner else torch.float32


def load(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
) -> nn.Module:
    """Build a network and give it `weights`, whose names and shapes must be exactly its own."""
    network = build(config)
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    for name in sorted(shapes.keys() | weights.keys()):
        if name not in shapes or name not in weights:
            raise ValueError(f"the weight {name} is {'missing' if name in shapes else 'unexpected'}")
        if weights[name].shape != shapes[name]:
            raise ValueError(f"the weight {name} is {list(weights[name].shape)} instead of {list(shapes[name])}")
    on_cpu = tuple(f"{name}." for name, module in network.named_modules() if isinstance(module, Modulation))
    placed = {
        name: tensor.to("cpu" if name.startswith(on_cpu) else device, storage_dtype(network, name, dtype))
        for name, tensor in weights.items()
    }
    network.load_state_dict(placed, assign=True)
    return network.eval().requires_grad_(False)
