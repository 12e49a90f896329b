"""Presets: what each job composes around the sampler."""

from dataclasses import dataclass, replace
from typing import Literal

from slatworks.errors import SlatworksError
from slatworks.models.base import Model


@dataclass(frozen=True)
class Preset:
    """The defaults are the papers' methods. Where a paper gives no value, it is our own choice."""

    name: str = "paper"
    steps: int | None = None  # from pure noise; None takes the checkpoint's

    # Windows
    division: int = 4  # they are a side / division apart
    tapered: bool = False  # cosine weights where they overlap, rather than the plain mean
    dilated: bool = True  # mix in thinned-out views of the whole scene

    # A scene's structure
    rounds: int = 5
    t_noise: float = 0.6  # the noise that is added
    t_start: float = 0.8  # the noise that the flow is told of
    point_iterations: int = 10
    point_rate: float = 0.05
    solid: bool = False  # start from the points extruded to the ground; keep seen air empty and the surface closed

    # A scene's appearance
    render_size: int = 512  # pixels along the longer side for four windows; up to four times that for more
    render_below: float = 1.0  # the render loss corrects the steps from this time on
    render_iterations: int = 10
    render_rate: float = 0.03
    render_weights: tuple[float, float, float] = (1, 1, 0)  # on LPIPS, 1 − SSIM and the mean squared error
    render_floor: float = (
        1e-8  # Adam's ε, per pixel: a voxel with less gradient than this is hardly seen, and hardly moves
    )
    render_settles: bool = False  # Adam's rate falls to 0 within each step
    colours_only: bool = False  # rasterise once a step, and take no gradient through the splats' shapes
    sketch_steps: int = 0  # first make a run of this many steps, and paint it from the picture
    t_sketch: float = 1.0  # the time to which that sketch is noised, and from which the real run starts
    lift: bool = False  # `generate` places the first picture's depth, as `scene` does

    # Edits
    edit_steps: int = 12
    edit_strengths: tuple[float, float] = (7.5, 7.5)  # of guidance, for structure and appearance
    search: Literal["adam", "newton"] = "adam"
    search_steps: int = 12  # of each sampler run inside the search
    structure_iterations: int = 15
    appearance_iterations: int = 15
    exact: bool = False  # pin the last run, and give back all outside the region as it was
    pin_below: float = 1.0  # the time from which the structure is pinned; before that the prompt has a free hand
    recentre: bool = False  # centre the window on the region in an object too, not only in a scene


PRESETS = {
    "paper": Preset(),
    "fast": Preset(
        name="fast",
        steps=12,
        division=2,
        tapered=True,
        rounds=2,
        point_iterations=3,
        point_rate=0.15,
        solid=True,
        render_below=0.55,
        render_iterations=15,
        render_rate=0.15,
        render_weights=(1, 1, 20),
        render_floor=0.1,
        render_settles=True,
        search_steps=6,
        structure_iterations=6,
        appearance_iterations=0,
        exact=True,
    ),
}


def choose_preset(preset: str | Preset, model: Model) -> Preset:
    """A named preset with the model's own values, or a `Preset` just as it is."""
    if isinstance(preset, Preset):
        return preset
    if preset not in PRESETS:
        raise SlatworksError(f"There is no preset '{preset}'. Use {' or '.join(PRESETS)}.")
    return replace(PRESETS[preset], **model.preset_values.get(preset, {}))
