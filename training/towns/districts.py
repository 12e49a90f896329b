"""What each sort of place is made of. Repeating a word makes it likelier."""

from dataclasses import dataclass

from training.towns.palette import EARTH, GRASS, PAVING, SAND, SNOW
from training.towns.pieces import Colour


@dataclass(frozen=True)
class District:
    names: tuple[str, ...]
    buildings: str
    density: tuple[float, float]  # the range of the chance that a plot is tried
    trees: tuple[float, float]  # the range of the share of ground that is wooded
    grounds: tuple[Colour, ...]
    gridded: float  # the chance of a street grid rather than lanes
    walls: str = ""  # colour names; none means any
    roofs: str = "red red orange orange brown grey grey black blue teal"
    water: float = 0.15
    fields: float = 0.0


_PALE = "white white cream cream beige grey brown"
DISTRICTS = (
    District(
        ("village", "hamlet", "small town", "countryside village"),
        "house " * 12 + "shed shed church windmill hut",
        (0.3, 0.9), (0.05, 0.4), (GRASS, GRASS, EARTH), 0.15, _PALE, fields=0.6,
    ),
    District(
        ("old town", "medieval town", "town", "historic town centre"),
        "house " * 8 + "flats flats tower tower church domed_hall temple fountain",
        (0.9, 1), (0, 0.15), (PAVING, SAND, EARTH), 0.6, _PALE + " orange yellow", "red orange orange brown cream",
    ),
    District(
        ("city", "downtown", "modern city", "business district"),
        "skyscraper skyscraper flats flats",
        (0.7, 1), (0, 0.25), (PAVING, PAVING, GRASS), 0.95, roofs="grey grey white black beige",
    ),
    District(
        ("town", "city block", "colourful town", "town with shops and streets"),
        "flats flats flats house",
        (0.6, 1), (0, 0.2), (PAVING, PAVING, GRASS), 0.9, roofs="grey white white black beige red",
    ),
    District(("suburb", "neighbourhood", "street of houses"), "house", (0.6, 1), (0.05, 0.3), (GRASS,), 0.8),
    District(
        ("industrial area", "industrial estate", "factory district"),
        "factory shed shed silo flats",
        (0.6, 1), (0, 0.1), (PAVING, EARTH), 0.8, "grey grey white red brown", "grey grey black white blue",
    ),
    District(
        ("farm", "farmland", "farmyard with fields"),
        "shed shed shed house house silo",
        (0.1, 0.6), (0.05, 0.35), (GRASS, GRASS, EARTH), 0.2, _PALE + " red", "grey grey black white red", fields=1,
    ),
    District(("forest", "wood", "grove of trees"), "rock hut", (0, 0.05), (0.7, 1), (GRASS, GRASS, EARTH), 0, _PALE),
    District(("park", "garden", "meadow"), "fountain rock", (0, 0.1), (0.03, 0.3), (GRASS,), 0.1, _PALE, water=0.4),
    District(("empty square", "plaza", "road", "empty lot"), "crate", (0, 0.05), (0, 0.02), (PAVING, SAND), 0.6),
    District(("lake", "pond", "river"), "rock", (0, 0.1), (0.05, 0.4), (GRASS, SAND), 0, water=1),
    District(
        ("harbour", "port", "seaside town", "fishing village"),
        "house house house house shed flats lighthouse",
        (0.6, 1), (0, 0.1), (PAVING, SAND, GRASS), 0.5, water=1,
    ),
    District(
        ("desert town", "oasis town", "ancient city"),
        "flats flats flats domed_hall tower pyramid temple",
        (0.5, 1), (0, 0.05), (SAND,), 0.4, "beige cream cream white", "beige cream teal",
    ),
    District(
        ("snowy village", "winter town"), "house " * 8 + "church", (0.4, 0.9), (0.1, 0.5), (SNOW,), 0.2, "", "white"
    ),
    District(
        ("fantasy village", "fairy-tale village", "castle town"),
        "hut hut house house house tower castle rock",
        (0.4, 0.9), (0.1, 0.4), (GRASS,), 0.05, _PALE, "red orange purple blue teal brown", 0.4,
    ),
)  # fmt: skip
