"""Training pictures for the geometry head: dioramas, objects and aerial views, in every dress."""

from dataclasses import replace
from math import cos, exp, hypot, log, pi, radians, sin
from random import Random

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from slatworks.geometry.camera import Camera
from slatworks.models.mini.encoders import PATCH, Encoders
from slatworks.nets.mini.relief import DETAIL, TRAINED_PATCHES
from training.towns.districts import DISTRICTS
from training.towns.ground import clouds
from training.towns.photograph import TO_WORLD, Photographer, Shot
from training.towns.pieces import Array
from training.towns.town import Base, Plan, make_town

View = tuple[Image.Image, np.ndarray, tuple[float, float]]
SIDE = 2 * DETAIL * TRAINED_PATCHES  # rendered at twice the resolution of the targets


def _log_uniform(rng: Random, low: float, high: float) -> float:
    return exp(rng.uniform(log(low), log(high)))


def aim(side: int, target: Array, reach: float, yaw: float, pitch: float, perspective: float) -> Camera:
    """A square view that spans `reach` either side of `target`. `perspective` is tan(half the diagonal angle)."""
    distance = reach * hypot(1, 1) / perspective if perspective else 6 * reach + 100
    focal = side / 2 / reach * (distance if perspective else 1)
    camera = Camera((focal, focal, side / 2, side / 2), (side, side), orthographic=not perspective)
    return camera.looking_at(torch.from_numpy(TO_WORLD @ target).float(), yaw, pitch, distance)


def framed(camera: Camera, points: Array, fill: float) -> Camera:
    """Zoom and shift until `points` span `fill` of the picture."""
    pixels = camera.project(torch.from_numpy(points @ TO_WORLD.T).float())[0]
    low, high = pixels.amin(0), pixels.amax(0)
    zoom, half = fill * camera.size[0] / float((high - low).max()), camera.size[0] / 2
    cx, cy = (half + zoom * (half - (low + high) / 2)).tolist()
    return replace(camera, intrinsics=(camera.intrinsics[0] * zoom, camera.intrinsics[1] * zoom, cx, cy))


def _any_colour(rng: Random) -> tuple[int, ...]:
    grey, tint = rng.choice([0, 255, rng.uniform(0, 255), rng.uniform(0, 255)]), rng.choice([0, 10, 45])
    return tuple(int(min(max(rng.gauss(grey, tint), 0), 255)) for _ in range(3))


def _backdrop(rng: Random) -> Image.Image:
    colour = _any_colour(rng)
    image = Image.new("RGB", (SIDE, SIDE), colour)
    if rng.random() < 0.4:
        ramp = rng.choice([Image.linear_gradient, Image.radial_gradient])("L").resize(image.size)
        image = Image.composite(image, Image.new("RGB", image.size, _any_colour(rng)), ramp)
    if rng.random() < 0.35:
        step = rng.randint(15, 60)
        checks = (np.indices((2 * SIDE, 2 * SIDE)) // step).sum(0) % 2 * rng.randint(8, 40)
        mask = Image.fromarray(checks.astype(np.uint8)).rotate(rng.choice([0, rng.uniform(0, 90)]))
        image.paste(_any_colour(rng), mask=mask.crop((SIDE // 2, SIDE // 2, SIDE * 3 // 2, SIDE * 3 // 2)))
    draw = ImageDraw.Draw(image, "RGBA")
    for _ in range(rng.choice([0, 0, 2, 4])):
        x, y = rng.choice([0, SIDE]), rng.choice([0, SIDE])
        draw.polygon([(x, y), (rng.uniform(0, SIDE), y), (x, rng.uniform(0, SIDE))], (*_any_colour(rng), 130))
    for _ in range(rng.choice([0, 0, 2, 4])):
        word = "".join(rng.choices("ABCDEGHKLMNORSTUWY ", k=rng.randint(3, 9)))
        place, size = (rng.uniform(0, 0.85) * SIDE, rng.uniform(0, 0.95) * SIDE), rng.randint(8, 24)
        if rng.random() < 0.5:
            draw.rectangle(draw.textbbox(place, word, font_size=size, stroke_width=4), _any_colour(rng))
        draw.text(place, word, _any_colour(rng), font_size=size, stroke_width=rng.random())
    return image


def _ragged(rng: Random) -> np.ndarray:
    turns = sorted(rng.uniform(0, 2 * pi) for _ in range(rng.randint(6, 30)))
    outline = [(SIDE * (0.5 + r * cos(a)), SIDE * (0.5 + r * sin(a))) for a in turns for r in [rng.uniform(0.4, 0.6)]]
    mask = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(mask).polygon([*outline, outline[0]], 1)
    return np.asarray(mask) | (np.hypot(*np.indices((SIDE, SIDE)) - SIDE / 2) < SIDE / 4)


def _develop(rng: Random, shot: Shot, outdoors: bool, distance: float) -> Image.Image:
    """RGBA at the encoder's size. A cut-out is black where it is transparent."""
    colours, hit = shot.colours, shot.hit[..., None]
    if outdoors:
        haze = np.array([0.68, 0.75, 0.85]) * rng.uniform(0.85, 1.15)
        fog = 1 - np.exp(-shot.depth[..., None] / distance * rng.uniform(0, 0.13))
        sky = haze * (1 + 0.08 * clouds(rng, 8, SIDE))[..., None]
        colours = np.where(hit, colours + fog * (haze - colours), sky)
    image = Image.fromarray((colours.clip(0, 1) ** rng.uniform(0.8, 1.4) * 255).astype(np.uint8))
    image = ImageEnhance.Color(image).enhance(rng.uniform(0.55, 1.15) if outdoors else rng.uniform(0.7, 1.45))
    if rng.random() < 0.25:
        image = image.filter(rng.choice([ImageFilter.GaussianBlur(0.6), ImageFilter.UnsharpMask(2, 90, 0)]))
    mask = Image.fromarray(shot.hit.astype(np.uint8) * 255)
    cut_out = not outdoors and rng.random() < 0.6
    if not outdoors:
        image = Image.composite(image, Image.new("RGB", image.size) if cut_out else _backdrop(rng), mask)
    size = (PATCH * TRAINED_PATCHES,) * 2
    image = image.resize(size, Image.Resampling.BICUBIC)
    image.putalpha(mask.resize(size, Image.Resampling.BILINEAR) if cut_out else 255)
    return image


def _views(rng: Random) -> list[View]:
    """Pictures of one town, each with its targets [160, 160, 5] (height, normal, subject), pitch and perspective."""
    bases: dict[Base, int] = {"endless": 8, "square": 7, "round": 2, "tiles": 3, "none": 1}
    base = rng.choice([name for name, share in bases.items() for _ in range(share)])
    outdoors, alone = base == "endless", base == "none" or (base == "square" and rng.random() < 0.15)
    half = _log_uniform(rng, 80, 240) if outdoors else 14 if alone else _log_uniform(rng, 24, 80)
    depth = half * _log_uniform(rng, 0.015, 0.16)
    plan = Plan(
        half,
        0.85 if outdoors and rng.random() < 0.35 else 1.3,
        base,
        rng.random() < 0.15,
        alone,
        ceiling=min(70, 2.4 * half),
        base_depth=depth,
    )
    favourites = [d for d in DISTRICTS if (d.fields if outdoors else d.density[1] > 0.85)]
    photographer = Photographer(
        make_town(rng, replace(plan, districts=DISTRICTS + (10 if outdoors else 3) * tuple(favourites)))
    )
    views: list[View] = []
    for _ in range(5 if outdoors else 3):
        pitch = rng.choice([rng.uniform(22, 45)] * (1 if outdoors else 6) + [rng.uniform(35, 90)] * 2)
        pitch = 90 if pitch > 83 else pitch
        if outdoors:
            perspective = 0 if rng.random() < (0.5 if pitch == 90 else 0.12) else rng.uniform(0.3, 0.9)
            reach, target = half * rng.uniform(0.25, 0.7), np.array([rng.gauss(0, half / 6), rng.gauss(0, half / 6), 0])
            camera = aim(SIDE, target, max(reach, 45 * perspective), rng.uniform(0, 360), pitch, perspective)
        else:
            perspective = 0 if rng.random() < 0.6 else rng.uniform(0.15, 0.55)
            yaw = rng.choice([45, rng.gauss(45, 10), rng.uniform(0, 90)]) + 90 * rng.randrange(4)
            camera = aim(SIDE, photographer.vertices.mean(0) * [0, 0, 1], 1.5 * half, yaw, pitch, perspective)
            camera = framed(
                camera, photographer.vertices, rng.choice([rng.uniform(0.85, 1)] * 2 + [rng.uniform(0.6, 1.3)])
            )
            perspective = 0 if camera.orthographic else SIDE / hypot(1, 1) / camera.intrinsics[0]
        shot = photographer.shoot(rng, camera)
        if mosaic := outdoors and pitch > 70 and rng.random() < 0.4:  # a map with a ragged edge
            shot = replace(shot, hit=shot.hit & _ragged(rng))
        magnification = camera.intrinsics[1] / (1 if camera.orthographic else np.maximum(shot.depth, 1))
        heights = shot.points[..., 2:] * np.asarray(magnification)[..., None] * TRAINED_PATCHES / SIDE
        right, down, forward = camera.world_to_camera[:3, :3].numpy() @ TO_WORLD
        level = forward * cos(radians(pitch)) - down * sin(radians(pitch))
        normals = shot.normals @ np.stack([right, level, [0, 0, 1]], 1)
        targets = np.concatenate([heights, normals, shot.hit[..., None]], -1)[::2, ::2]
        image = _develop(rng, shot, outdoors and not mosaic, float(np.median(shot.depth[shot.hit])))
        views.append((image, targets, (radians(pitch), perspective)))
    return views


def picture_shard(rng: Random, encoders: Encoders, count: int) -> dict[str, torch.Tensor]:
    views: list[View] = []
    while len(views) < count:
        views += _views(rng)
    images, targets, cameras = zip(*views[:count], strict=True)
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
    features = torch.cat([encoders.patch_features(part[:, :3]).cpu() for part in pixels.split(4)])
    small = torch.nn.functional.interpolate(pixels, SIDE // 2, mode="bilinear", antialias=True)
    return {
        "features": features.clamp(-16, 16).to(torch.float8_e4m3fn),
        "picture": (small * 255).round().byte().permute(0, 2, 3, 1).contiguous(),
        "targets": torch.from_numpy(np.stack(targets)).half(),
        "camera": torch.tensor(cameras, dtype=torch.float32),
    }
