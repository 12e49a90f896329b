"""Reading and writing pictures and depth maps."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from slatworks import SlatworksError
from slatworks.formats import picture
from slatworks.formats.picture import read_depth, read_picture, write_animation, write_picture
from slatworks.tasks.inputs import as_picture

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_pictures_and_depth_maps_come_upright(orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    depth = RGB[..., 0].astype(np.uint16) * 200
    Image.fromarray(np.rot90(RGB, turns)).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(np.rot90(depth, turns)).save(tmp_path / "depth.png", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png")[..., :3], RGB)
    np.testing.assert_array_equal(read_depth(tmp_path / "depth.png"), depth)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "options", "expected"),
    [
        ("1", 1, "a.png", {}, [255, 255, 255, 255]),
        ("L", 90, "a.png", {}, [90, 90, 90, 255]),
        ("LA", (90, 7), "a.png", {}, [90, 90, 90, 7]),
        ("I;16", 90 * 257, "a.png", {}, [90, 90, 90, 255]),
        ("I;16", 900, "a.png", {"transparency": 900}, [0, 0, 0, 0]),
        ("F", 0.2, "a.tif", {}, [51, 51, 51, 255]),
        ("P", (1, 2, 3), "a.gif", {}, [1, 2, 3, 255]),
        ("P", (1, 2, 3), "a.png", {"transparency": 0}, [0, 0, 0, 0]),
        ("RGBA", (9, 9, 9, 0), "a.png", {}, [0, 0, 0, 0]),
        ("CMYK", (255, 0, 0, 0), "a.tif", {}, [0, 255, 255, 255]),
        ("RGB", (1, 2, 3), "a.png", {"icc_profile": b"broken"}, [1, 2, 3, 255]),
    ],
)
def test_every_mode_becomes_rgba(mode, colour, name, options, expected, tmp_path):
    Image.new(mode, (3, 2), colour).save(tmp_path / name, **options)
    assert read_picture(tmp_path / name).tolist() == [[expected] * 3] * 2


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    Image.new("RGBA", (1, 1), (255, 0, 0, 77)).save(tmp_path / "a.png", icc_profile=swapped)
    assert read_picture(tmp_path / "a.png").tolist() == [[[0, 0, 255, 77]]]


def test_unreadable_pictures_are_refused(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:80])
    (tmp_path / "text.png").write_text("not a picture")
    for name, complaint in [("cut.png", "damaged"), ("text.png", "known format"), ("no", "No such"), ("", "folder")]:
        with pytest.raises(SlatworksError, match=complaint):
            read_picture(tmp_path / name)
    monkeypatch.setattr(picture, "MAX_PIXELS", 34)
    with pytest.raises(SlatworksError, match="Scale it down"):
        read_picture(tmp_path / "a.png")


def test_tasks_take_a_picture_in_any_form(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    expected = read_picture(tmp_path / "a.png")
    for given in (str(tmp_path / "a.png"), Image.fromarray(RGB), RGB, torch.from_numpy(RGB), expected):
        assert torch.equal(as_picture(given), expected)
    for given in (RGB / 255, torch.from_numpy(RGB).permute(2, 0, 1), RGB[:0]):
        with pytest.raises(SlatworksError, match="must be uint8"):
            as_picture(given)


def test_unknown_depths_are_zero(tmp_path):
    stored = np.array([[1.5, np.nan, np.inf], [-np.inf, -2, 70_000]], np.float32)
    np.save(tmp_path / "a.npy", stored.astype(">f8")[..., None])
    Image.fromarray(stored).save(tmp_path / "a.tiff")
    for name in ("a.npy", "a.tiff"):
        depth = read_depth(tmp_path / name)
        assert (depth.dtype, depth.tolist()) == (torch.float32, [[1.5, 0, 0], [0, 0, 70_000]])


def test_what_is_not_depth_is_refused(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "colours.png")
    Image.fromarray(RGB).quantize().save(tmp_path / "palette.png")
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    (tmp_path / "empty.npy").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(SlatworksError, match=r"not a (depth map|NumPy array)"):
            read_depth(path)


def test_png_is_exact_and_jpeg_is_on_white(tmp_path):
    pixels = torch.from_numpy(np.dstack([RGB, RGB[..., 0] | 1]))
    write_picture(pixels, tmp_path / "a.png")
    assert torch.equal(read_picture(tmp_path / "a.png"), pixels)
    write_picture(0 * pixels, tmp_path / "a.jpg")
    assert (read_picture(tmp_path / "a.jpg") == 255).all()


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_animations_keep_each_frames_own_transparency(name, tmp_path):
    frames = torch.zeros(3, 16, 48, 4, dtype=torch.uint8)
    for i in range(3):
        frames[i, :, 16 * i : 16 * i + 16] = 255
    frames[:, 8] = 0
    write_animation(list(frames), tmp_path / name, 100)
    with Image.open(tmp_path / name) as image:
        assert image.n_frames == 3
        for i in range(3):
            image.seek(i)
            np.testing.assert_array_equal(np.asarray(image.convert("RGBA"))[..., 3], frames[i, ..., 3])
