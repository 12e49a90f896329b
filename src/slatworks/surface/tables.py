"""FlexiCubes' case tables, generated from the rules that define them.

A cube's case has bit c set when its corner c is inside the surface.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

CORNERS = [(c & 1, c >> 1 & 1, c >> 2) for c in range(8)]

# First and second corner, in the order of the decoder's β channels. The four edges along y point downwards.
EDGES = [(0, 1), (1, 5), (4, 5), (0, 4), (2, 3), (3, 7), (6, 7), (2, 6), (2, 0), (3, 1), (7, 5), (6, 4)]

# (axis, side) → the four edges around that face.
_FACES = {
    (axis, side): [e for e, ends in enumerate(EDGES) if all(CORNERS[c][axis] == side for c in ends)]
    for axis in range(3)
    for side in range(2)
}


@dataclass(frozen=True)
class Tables:
    patches: Tensor  # [256, 12] the patch of the surface that crosses each edge, counted from 0; −1 for none
    suspect: Tensor  # [256, 3] for a suspect case, the step to the cube across its ambiguous face; otherwise 0


@cache
def tables() -> Tables:
    return Tables(torch.tensor([_patches(case) for case in range(256)]), torch.tensor([*map(_suspect, range(256))]))


def _crossed(case: int, edges: list[int]) -> list[int]:
    return [e for e in edges if case >> EDGES[e][0] & 1 != case >> EDGES[e][1] & 1]


def _patches(case: int) -> list[int]:
    """A face links its two crossed edges. An ambiguous face, with four, links those that meet at an inside corner."""
    group = {e: e for e in _crossed(case, list(range(12)))}
    for face in _FACES.values():
        crossed = _crossed(case, face)
        at_corners = [[e for e in crossed if c in EDGES[e]] for c in range(8) if case >> c & 1]
        for link in at_corners if len(crossed) == 4 else [crossed]:
            if link:
                kept, merged = (group[e] for e in link)
                group = {e: kept if g == merged else g for e, g in group.items()}
    order = sorted(set(group.values()))
    return [order.index(group[e]) if e in group else -1 for e in range(12)]


def _suspect(case: int) -> list[int]:
    """A case is suspect when it has exactly one ambiguous face and five or more inside corners."""
    step = [0, 0, 0]
    ambiguous = [face for face, edges in _FACES.items() if len(_crossed(case, edges)) == 4]
    if len(ambiguous) == 1 and case.bit_count() >= 5:
        axis, side = ambiguous[0]
        step[axis] = 2 * side - 1
    return step
