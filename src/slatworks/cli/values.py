"""Option values as people type them."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from slatworks.errors import SlatworksError

_LIST_OPTIONS = ("--box", "--intrinsics", "--size", "--view")
_PART_OF_LIST = re.compile(r"(?:[-−+.,x×()\[\]\s\d]|(?<=\d)e)+", re.IGNORECASE)


def rejoined(tokens: Sequence[str]) -> list[str]:
    """Put back together the lists that the shell split at spaces, so `--box -1, 0, …` becomes `--box=-1, 0, …`."""
    joined: list[str] = []
    for token in tokens:
        option, equals, _ = joined[-1].partition("=") if joined else ("", "", "")
        if option in _LIST_OPTIONS and _PART_OF_LIST.fullmatch(token):
            joined[-1] += (" " if equals else "=") + token
        else:
            joined.append(token)
    return joined


def _numbers(text: str, count: int, usage: str) -> list[float]:
    try:
        numbers = [float(part) for part in re.split(r"\s*,\s*|\s+", text.replace("−", "-").strip("()[] "))]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise SlatworksError(f"{usage}, not '{text}'.")
    return numbers


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9]\d*)\s*[x×, ]\s*([1-9]\d*)\s*", text, re.IGNORECASE)
    if not match:
        raise SlatworksError(f"--size takes the windows east and north, such as 2x2, not '{text}'.")
    return int(match[1]), int(match[2])


def parse_box(text: str) -> list[float]:
    return _numbers(text, 6, "--box takes two opposite corners, x0,y0,z0,x1,y1,z1")


def parse_intrinsics(text: str) -> tuple[float, float, float, float]:
    fx, fy, cx, cy = _numbers(text, 4, "--intrinsics takes four numbers of pixels, fx,fy,cx,cy")
    return fx, fy, cx, cy


def parse_view(text: str) -> Literal["input"] | tuple[float, float]:
    if text.strip().lower() == "input":
        return "input"
    yaw, pitch = _numbers(text, 2, "--view takes 'input' or YAW,PITCH in degrees, such as 30,25")
    return yaw, pitch
