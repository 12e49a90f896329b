"""Splats as the PLY files of 3D Gaussian Splatting, whose viewers take −Y as up."""

import torch
from torch import Tensor

from slatworks.formats.files import PathLike, writing
from slatworks.geometry.splats import SH_C0, Splats
from slatworks.geometry.transforms import turn_about_x

PROPERTIES = [
    *("x", "y", "z", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"),
    *("scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"),
]


def ply_rows(splats: Splats) -> Tensor:
    """[N, 17]: the `PROPERTIES` of world-space splats, turned half way about X and with their activations undone."""
    columns = [
        splats.positions * splats.positions.new_tensor([1, -1, -1]),
        torch.zeros_like(splats.positions),
        (splats.colours - 0.5) / SH_C0,
        splats.opacities.logit(eps=1e-7)[:, None],  # a saturated sigmoid must not give an infinity
        splats.scales.clamp(min=torch.finfo(torch.float32).tiny).log(),
        turn_about_x(splats.rotations, 180),
    ]
    return torch.cat(columns, dim=1)


def write_ply(splats: Splats, path: PathLike) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(splats)}"]
    header += [f"property float {name}" for name in PROPERTIES] + ["end_header", ""]
    with writing(path) as file:
        file.write("\n".join(header).encode())
        file.write(ply_rows(splats).numpy(force=True).astype("<f4", copy=False).data)
