"""The `render` and `export` tasks."""

import pytest
import torch
from balls import BLUE, FRAME, RED, BallModel, two_balls
from PIL import Image

import slatworks
from slatworks import SlatworksError
from slatworks.formats.picture import read_picture
from slatworks.geometry.camera import Camera


def centre_of(picture, colour):
    """Where, as (x, y), the pixels of this colour are."""
    matches = ((picture[..., :3] / 255 - torch.tensor(colour)).abs().amax(-1) < 0.1) & (picture[..., 3] > 128)
    return matches.nonzero().float().mean(0).flip(0) + 0.5


@pytest.mark.parametrize("mesh", [False, True])
@pytest.mark.parametrize("orthographic", [False, True])
def test_the_input_view_has_the_pictures_framing(mesh, orthographic):
    focal = 15 if orthographic else 600
    camera = Camera((focal, focal, 140, 110), (300, 200), orthographic).looking_at(torch.zeros(3), 10, 40, 40)
    picture = slatworks.render(two_balls(camera=camera), view="input", width=150, mesh=mesh, model=BallModel())
    assert picture.shape == (100, 150, 4)
    for centre, colour in [([7.0, 8.0, 8.0], RED), ([25.0, 8.0, 6.0], BLUE)]:
        expected = camera.project(FRAME.to_world(torch.tensor(centre)))[0] / 2
        assert (centre_of(picture, colour) - expected).abs().max() < 0.5


@pytest.mark.parametrize("view", [None, (0, 0), (90, 90), (-120, -20)])
def test_a_view_is_framed_tightly_and_cuts_nothing(view):
    alpha = slatworks.render(two_balls(), view=view, width=96, model=BallModel())[..., 3]
    low, high = (alpha > 32).nonzero().aminmax(dim=0)
    assert (low > 0).all() and (high < torch.tensor(alpha.shape) - 1).all()
    assert ((high - low) / torch.tensor(alpha.shape)).max() > 0.75


def test_yaw_zero_looks_north_and_files_have_straight_alpha(tmp_path):
    picture = slatworks.render(two_balls(), tmp_path / "a.png", view=(0, 0), width=96, model=BallModel())
    assert torch.equal(read_picture(tmp_path / "a.png"), picture)
    assert centre_of(picture, RED)[0] < 48 < centre_of(picture, BLUE)[0]
    west = picture[:, :48]
    rim = west[(west[..., 3] > 0) & (west[..., 3] < 128)]
    assert len(rim) > 20 and (rim[:, :3] - 255 * torch.tensor(RED)).abs().max() <= 1


def test_a_sheet_holds_six_different_views():
    sheet = slatworks.render(two_balls(), sheet=True, width=121, model=BallModel())
    assert sheet.shape == (60, 121, 4)
    tiles = torch.stack([tile for row in sheet[:, :120].chunk(2) for tile in row.chunk(3, dim=1)])
    assert len(tiles.unique(dim=0)) == 6 and (tiles[..., 3].amax((1, 2)) > 250).all()


def test_a_turntable_goes_once_around(tmp_path):
    frames = slatworks.render(
        two_balls(), tmp_path / "a.gif", view=(0, 20), turntable=True, width=48, model=BallModel()
    )
    assert centre_of(frames[0], RED)[0] < 24 < centre_of(frames[len(frames) // 2], RED)[0]
    with Image.open(tmp_path / "a.gif") as image:
        assert (image.n_frames, image.width) == (len(frames), 48)


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("a.png", {"view": "input"}, "no input camera"),
        ("a.png", {"view": "top"}, "yaw and a pitch"),
        ("a.png", {"width": 0}, "width"),
        ("a.png", {"sheet": True, "turntable": True}, "both"),
        ("a.gif", {}, r"Use \.png"),
        ("a.jpg", {"turntable": True}, r"Use \.gif"),
    ],
)
def test_a_bad_request_is_refused_before_a_model_loads(name, options, complaint, tmp_path):
    with pytest.raises(SlatworksError, match=complaint):
        slatworks.render(two_balls(), tmp_path / name, model=tmp_path / "no-model", **options)


def test_export_checks_every_output_first(tmp_path):
    with pytest.raises(SlatworksError, match=r"a\.fbx"):
        slatworks.export(two_balls(), tmp_path / "a.slat", tmp_path / "a.fbx", model=BallModel())
    assert not any(tmp_path.iterdir())


def test_a_failed_decode_saves_the_slat_and_leaves_the_old_mesh(tmp_path):
    (tmp_path / "a.glb").write_text("old")
    with pytest.raises(SlatworksError, match="no model"):
        slatworks.export(two_balls(), tmp_path / "a.glb", tmp_path / "a.slat", model=tmp_path / "no-model")
    assert torch.equal(slatworks.load(tmp_path / "a.slat").latents, two_balls().latents)
    assert (tmp_path / "a.glb").read_text() == "old"


def test_exports_agree_on_where_things_are(tmp_path):
    events, model = [], BallModel()
    outputs = [tmp_path / name for name in ("a.glb", "b.glb", "a.ply")]
    slatworks.export(two_balls(), *outputs, model=model, progress=events.append)
    mesh, _, splats = (torch.tensor(slatworks.info(path)["bounds"]) for path in outputs)
    torch.testing.assert_close(mesh, torch.tensor([[-7, 0.5, -2.5], [6, 5.5, 2.5]]), atol=FRAME.voxel_size / 10, rtol=0)
    upright = (splats * torch.tensor([1, -1, -1])).sort(dim=0).values
    assert (upright - mesh).abs().max() < 1.5 * FRAME.voxel_size
    assert model.calls == {"splat_decoder": 2, "mesh_decoder": 3}
    assert [event.stage for event in events if event.done == event.total] == ["splats", "mesh"]
