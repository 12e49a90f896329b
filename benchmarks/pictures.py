"""Make a scene and an edit of each test picture through the command line, and score the input view.

    SLATWORKS_DATA=... python benchmarks/pictures.py OUTPUT_FOLDER [--preset paper] [PICTURE ...]

Times are whole commands, start-up and export included. A contact sheet of every scene is left in the folder.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import slatworks
from slatworks.geometry.subject import cut_out, resized
from slatworks.rendering.ssim import psnr

ROOM = ["--depth-scale", "0.0002", "--intrinsics", "481.2,480,319.5,239.5"]


def run(report: Path, *words: object) -> tuple[float, float, float]:
    """Seconds for the command, seconds for its two sampling stages, and gigabytes at its peak."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "slatworks", *map(str, words), "--report", report], check=True)
    seconds, facts = time.perf_counter() - started, json.loads(report.read_text())
    return seconds, facts["seconds"]["structure"] + facts["seconds"]["appearance"], facts["peak_memory"] / 1e9


def measure(picture: Path, folder: Path, options: list[str]) -> str:
    stem, depth = folder / picture.stem, picture.with_name(picture.name.replace("_color", "_depth"))
    known = ["--depth", depth, *ROOM] if depth != picture else []
    outputs = [word for suffix in ("slat", "glb", "ply") for word in ("-o", f"{stem}.{suffix}")]
    made = run(stem.with_suffix(".json"), "scene", picture, *known, *options, *outputs)
    town = slatworks.load(f"{stem}.slat")
    box = ",".join(str(voxels * town.frame.voxel_size) for voxels in (-12, 0, -12, 12, 64, 12))
    edit = ["inpaint", f"{stem}.slat", f"--box={box}", "--prompt", "a tall tower", "-o", f"{stem}.edited.glb"]
    edited = run(stem.with_suffix(".edited.json"), *edit, *options)

    slatworks.render(town, f"{stem}.sheet.png", sheet=True)
    render = slatworks.render(town, f"{stem}.png", view="input", width=256) / 255
    assert town.picture is not None
    wanted = resized(town.picture, (256, len(render))) / 255
    opaque = resized(cut_out(town.picture), (256, len(render)))[..., 3] > 127
    both = opaque & (render[..., 3] > 0.5)
    quality = f"{psnr(render[both][:, :3], wanted[both][:, :3]):.1f} | {both.sum() / opaque.sum():.0%}"
    times = " | ".join(f"{total:.1f} ({stages:.1f}) | {memory:.1f}" for total, stages, memory in (made, edited))
    return f"| {picture.stem} | {town.size[0]}×{town.size[1]} | {quality} | {times} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pictures", type=Path, nargs="*")
    parser.add_argument("--model", default="mini")
    parser.add_argument("--preset", default="fast")
    args = parser.parse_intermixed_args()
    if not args.pictures:
        images = (
            Path(os.environ.get("SLATWORKS_DATA") or parser.error("name pictures, or set SLATWORKS_DATA")) / "images"
        )
        args.pictures = [
            path for kind in ("aerial_*", "iso_*", "render_*", "rgbd/*_color.png") for path in sorted(images.glob(kind))
        ]
    args.folder.mkdir(parents=True, exist_ok=True)
    print("| Picture | Size | PSNR, dB | Covered | Scene, s | GB | Edit, s | GB |\n" + "|---" * 8 + "|")
    for picture in args.pictures:
        print(measure(picture, args.folder, ["--model", args.model, "--preset", args.preset]), flush=True)


if __name__ == "__main__":
    main()
