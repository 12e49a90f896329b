"""LPIPS (Zhang et al., 2018), version 0.1 on VGG16."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions; each stage's end is compared
SHIFT, SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)  # of RGB in [−1, 1]
MIN_SIDE = 2 ** (len(STAGES) - 1)


class Lpips(nn.Module):
    """`features` is numbered as VGG16's checkpoints are, and may be in half precision. `heads` stay in float32."""

    def __init__(self) -> None:
        super().__init__()
        self.features, self._taps, before = nn.Sequential(), [], 3
        for stage, (channels, convolutions) in enumerate(STAGES):
            if stage:
                self.features.append(nn.MaxPool2d(2))
            for _ in range(convolutions):
                self.features.append(nn.Conv2d(before, channels, 3, padding=1)).append(nn.ReLU(inplace=True))
                before = channels
            self._taps.append(len(self.features) - 1)
        self.heads = nn.ParameterList(torch.empty(channels) for channels, _ in STAGES)

    def against(self, target: Tensor) -> Callable[[Tensor], Tensor]:
        """The distance from `target` [height, width, 3] in [0, 1], as a differentiable function of a like picture."""
        if min(target.shape[:2]) < MIN_SIDE:
            raise ValueError(f"LPIPS needs at least {MIN_SIDE} pixels a side, not {tuple(target.shape[:2])}.")
        with torch.no_grad():
            wanted = [_unit(features)[0] for features in self._tap(target)]
        # A mean over pixels has gradients too small for float16, so they cross the trunk multiplied by this.
        gain = target.shape[0] * target.shape[1] / 16

        def distance(picture: Tensor) -> Tensor:
            if picture.shape != target.shape:
                raise ValueError(f"The picture is {tuple(picture.shape)}, but the target is {tuple(target.shape)}.")
            picture = picture.clone()
            if picture.requires_grad:
                picture.register_hook(lambda gradient: gradient / gain)
            layers = zip(self._tap(picture), wanted, self.heads, strict=True)
            return torch.stack([_Distance.apply(*layer, gain) for layer in layers]).sum()

        return distance

    def _tap(self, picture: Tensor) -> list[Tensor]:
        """Each stage's features as [pixels, channels]."""
        x = (2 * picture - 1 - picture.new_tensor(SHIFT)) / picture.new_tensor(SCALE)
        x = x.to(next(self.features.parameters()))[None].permute(0, 3, 1, 2)
        taps = []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self._taps:
                taps.append(x.permute(0, 2, 3, 1).flatten(0, 2))
        return taps


def _unit(features: Tensor) -> tuple[Tensor, Tensor]:
    """Rows scaled to length 1, in float32, and the lengths."""
    unit = features.to(torch.float32, copy=True)
    length = unit.norm(dim=1, keepdim=True) + 1e-10
    return unit.div_(length), length


class _Distance(torch.autograd.Function):
    """One stage's mean of Σ head·(unit − wanted)², whose gradient is multiplied by `gain`.

    Written by hand to work in place: autograd's temporaries, at up to 64 floats a pixel, cost as much as the trunk.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, wanted: Tensor, head: Tensor, gain: float) -> Tensor:
        ctx.save_for_backward(features, wanted, head)
        ctx.gain = gain
        return _unit(features)[0].sub_(wanted).square_().mean(0) @ head

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        features, wanted, head = ctx.saved_tensors
        unit, length = _unit(features)
        pull = (unit - wanted).mul_(head)
        pull.addcmul_(unit, torch.linalg.vecdot(unit, pull)[:, None], value=-1)  # only turning a row changes anything
        return pull.mul_(gradient * (2 * ctx.gain / len(unit)) / length).to(features.dtype), None, None, None
