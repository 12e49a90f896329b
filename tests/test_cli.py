"""The command line and the package's front door. Tasks that sample are replaced by a recorder."""

import inspect
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from balls import BallModel, two_balls
from PIL import Image

import slatworks
from slatworks import Progress
from slatworks.cli import main
from slatworks.cli.console import ProgressLines


@pytest.fixture(autouse=True)
def loads(tmp_path, monkeypatch):
    """Work in a folder with an asset and a picture, and list the models that are loaded."""
    names = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(slatworks), "load_model", lambda name, device: names.append(name) or BallModel())
    slatworks.export(two_balls(settings={"seed": 5}), "in.slat")
    Image.new("RGB", (6, 4), "red").save("in.png")
    return names


@pytest.fixture
def given(monkeypatch):
    """The arguments, by name, that the real `scene`, `generate` or `inpaint` would have got."""
    arguments = {}

    def recorder(signature):
        def record(*args, **kwargs):
            arguments.update(signature.bind(*args, **kwargs).arguments)
            return two_balls(settings={"seed": kwargs["seed"]}, report={"seconds": {"structure": 1.5}})

        return record

    for name in ("scene", "generate", "inpaint"):
        monkeypatch.setitem(vars(slatworks), name, recorder(inspect.signature(getattr(slatworks, name))))
    return arguments


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", errors="replace")


def test_import_is_silent_and_help_needs_no_torch():
    check = "assert not {'torch', 'numpy'} & {*sys.modules}"
    silent = python("-c", f"import sys, slatworks; {check}")
    assert (silent.returncode, silent.stdout, silent.stderr) == (0, "", "")
    helped = python("-c", f"import sys; from slatworks.cli import main; main(['scene', '--help']); {check}")
    assert helped.returncode == 0 and "--depth-scale" in helped.stdout


def test_the_package_runs_as_a_module():
    result = python("-m", "slatworks", "info", "lost.glb")
    assert result.returncode == 1 and result.stderr.startswith("error: Cannot read lost.glb")


def test_every_public_name_loads():
    import_module("slatworks.tasks.render")  # a submodule must not take a function's name
    assert all(callable(getattr(slatworks, name)) for name in slatworks.__all__)
    assert set(slatworks.__all__) <= set(dir(slatworks)) and not hasattr(slatworks, "nothing")


def test_scene_passes_its_options_and_writes_every_output(given, capsys):
    np.save("depth.npy", np.full((4, 6), 7))
    line = "scene in.png --depth depth.npy --depth-scale 0.5 --intrinsics 5,5.5,3,2 --preset paper --seed 3"
    assert main(f"{line} --device cpu -o a.slat -o a.glb --output a.ply --report a.json".split()) == 0

    assert given["picture"].shape == (4, 6, 4) and (given["depth"] == 7).all()
    expected = {"depth_scale": 0.5, "intrinsics": (5, 5.5, 3, 2), "preset": "paper", "seed": 3, "size": None}
    assert {name: given[name] for name in expected} == expected
    assert [slatworks.info(name)["kind"] for name in ("a.slat", "a.glb", "a.ply")] == ["slat", "mesh", "splats"]
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("Model: mini on cpu (no CUDA") and "\x1b" not in err
    report = json.loads(Path("a.json").read_text())
    assert report["settings"] == {"seed": 3} and report["seconds"].keys() == {"structure", "export"}
    assert report["calls"] == {"splat_decoder": 2, "mesh_decoder": 3}
    assert 10**7 < report["peak_memory"] < 10**12


@pytest.mark.parametrize("typed", [["--size=3x2"], ["--size", "3×2"], ["--size", "3", "X", "2"], ["--size", "3, 2"]])
def test_sizes_as_people_type_them(typed, given):
    assert main(["scene", *typed, "in.png", "-o", "a.slat"]) == 0
    assert given["size"] == (3, 2)


@pytest.mark.parametrize(("typed", "expected"), [([], None), (["--orthographic"], True), (["--perspective"], False)])
def test_the_kind_of_camera_may_be_left_open(typed, expected, given):
    assert main(["scene", "in.png", *typed, "-o", "a.slat"]) == 0
    assert given["orthographic"] is expected


@pytest.mark.parametrize(
    "typed",
    [
        ["--box=-1,0,-2.5,3,4,5"],
        ["--box", "-1,0,-2.5,3,4,5"],
        ["--box", "[−1, 0, -25e-1, 3, 4, 5]"],
        ["--box", "-1,", "0,", "-2.5,", "3,", "4,", "5"],
        ["--box=-1", "0", "-2.5", "3", "4", "5"],
    ],
)
def test_boxes_as_people_type_them(typed, given, loads):
    assert main(["inpaint", "in.slat", *typed, "--prompt", "a tower", "-o", "a.slat"]) == 0
    assert (given["box"], given["prompt"]) == ([-1, 0, -2.5, 3, 4, 5], "a tower")
    assert loads == ["balls"]


def test_generate_takes_several_pictures_and_the_named_model(given, loads):
    assert main(["generate", "in.png", "in.png", "--model", "mine", "-o", "a.slat"]) == 0
    assert len(given["pictures"]) == 2 and loads == ["mine"]


def test_copying_a_slat_loads_no_model(loads):
    assert main(["export", "in.slat", "-o", "copy.slat", "--report", "a.json"]) == 0
    assert Path("copy.slat").read_bytes() == Path("in.slat").read_bytes() and loads == []


def test_render(capsys):
    assert main(["render", "in.slat", "--view", "-40,", "10", "--width", "40", "-o", "a.png"]) == 0
    expected = slatworks.render("in.slat", view=(-40, 10), width=40, model=BallModel())
    np.testing.assert_array_equal(Image.open("a.png"), expected)
    assert "the model that made this asset" in capsys.readouterr().err.splitlines()[0]


def test_info(capsys):
    assert main(["info", "in.slat", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == slatworks.info("in.slat")
    assert main(["info", "in.slat"]) == 0
    assert {"size: [2, 1]", "camera: none", "  seed: 5"} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("scene in.png", "--output"),
        ("scene in.png -o a.slat --sise 2x2", "--sise"),
        ("scene in.png -o a.slat --size 0x2", "such as 2x2"),
        ("scene in.png -o a.slat --fov 200", "--fov"),
        ("scene in.png -o a.slat --preset slow", "paper"),
        ("scene in.png -o a.slat --seed -1", "--seed"),
        ("scene in.png -o a.slat --device abacus", "not a device"),
        ("scene in.png -o a.slat -o a.fbx", "a.fbx"),
        ("scene in.png -o lost/a.slat", "no folder"),
        ("scene in.png -o a.slat --report lost/a.json", "no folder"),
        ("scene in.png -o a.slat --report in.slat", "report is JSON"),
        ("scene lost.png -o in.slat", "lost.png"),
        ("scene in.slat -o a.slat", "not a picture"),
        ("scene in.png --depth in.png -o a.slat", "not a depth map"),
        ("generate -o a.slat", "--prompt"),
        ("inpaint in.slat --box 1,2,3 --prompt x -o in.slat", "two opposite corners"),
        ("inpaint in.png --box 0,0,0,1,1,1 --prompt x -o in.slat", "not a .slat"),
        ("render in.slat --view input -o in.png", "no input camera"),
        ("render in.slat --view nan,0 -o in.png", "YAW,PITCH"),
        ("paint in.slat", "paint"),
    ],
)
def test_mistakes_are_explained_before_a_model_loads(line, complaint, loads, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) != 0
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("error: ") and complaint in err and len(err.splitlines()) <= 2
    assert loads == [] and {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("fail", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (MemoryError(), 1, "Out of memory"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), 1, "Out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 1, "Out of memory"),
        (ValueError("odd\nand\nlong"), 1, "Unexpected ValueError: odd"),
    ],
)
def test_failures_give_no_traceback(fail, status, message, monkeypatch, capsys):
    def decode_cubes(*arguments):
        raise fail

    monkeypatch.setattr(BallModel, "decode_cubes", decode_cubes)
    assert main(["export", "in.slat", "-o", "a.glb", "-o", "a.slat"]) == status
    _, saved, *lines = capsys.readouterr().err.splitlines()
    assert saved == "Wrote a.slat"
    assert message in lines[0] and len(lines) <= 2 and not Path("a.glb").exists()


def test_a_terminal_gets_bars(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert main(["export", "in.slat", "-o", "a.ply"]) == 0
    err = capsys.readouterr().err
    assert "2/2" in err and "━" in err


def test_plain_progress_is_occasional_and_gives_the_time_left(capsys):
    show = ProgressLines(iter([0, 0, 6, 12, 18, 24]).__next__)
    for done in range(5):
        show(Progress("structure", done, 4))
    assert capsys.readouterr().err.splitlines() == ["structure: 2/4, 0:00:12 left", "structure: done in 24.0 s"]
