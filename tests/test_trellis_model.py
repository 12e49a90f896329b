"""TRELLIS behind the Model interface, and how models and their files are found."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from goldens import CPU, GOLDEN, PUBLISHED, assert_matches
from safetensors.torch import load_file, save_file

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera
from slatworks.geometry.picture import frame_object
from slatworks.models import default_model, load_model
from slatworks.models.encoders import PictureEncoder
from slatworks.models.hub import fetch
from slatworks.models.pipelines import IMAGE_LARGE, TEXT_XLARGE, Pipeline
from slatworks.models.trellis import Trellis


def uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(tiny_trellis):
    return Trellis(str(tiny_trellis), CPU, dtype=torch.float32)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache and a hub that cannot be reached. The result puts a file in the cache."""

    def unreachable(*args, **kwargs):
        raise ConnectionError("a long story\nover\nmany lines")

    def cache(repo, filename, document):
        root = tmp_path / f"models--{repo.replace('/', '--')}"
        for path, text in [
            (root / "refs/main", "0" * 40),
            (root / "snapshots" / ("0" * 40) / filename, json.dumps(document)),
        ]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    return cache


def test_pictures_and_prompts_both_steer_the_flows_silently(tiny_trellis, capfd):
    model = load_model(tiny_trellis, "cpu")
    assert (model.name, model.resolution, model.latent_resolution) == (str(tiny_trellis), 16, 4)
    pictures = model.encode_pictures(uniform(2, 3, model.picture_size, model.picture_size))
    prompts = [model.encode_text(prompt) for prompt in ("a tower", "a very long story " * 40)]
    for conditions in (pictures, prompts):
        assert conditions[0].tokens.shape == model.unconditional(conditions[0].kind).tokens.shape
        velocity, negative = model.structure_flow(conditions)(
            uniform(1, 8, 4, 4, 4).expand(2, -1, -1, -1, -1), 0.8, True
        )
        assert velocity.dtype == torch.float32
        assert not torch.equal(velocity[0], velocity[1])
        assert not torch.equal(velocity, negative)
    assert model.calls["structure_flow"] == 8
    assert capfd.readouterr() == ("", "")


def test_batched_windows_match_single_ones_and_may_be_empty(model):
    conditions = [model.encode_text(prompt) for prompt in ("a hut", "nothing", "a tower")]
    coords = (uniform(3, 16, 16, 16) < torch.tensor([0.05, 0, 0.1])[:, None, None, None]).nonzero()
    x = uniform(len(coords), 8)
    together = torch.stack(model.appearance_flow(coords, conditions)(x, 0.6, True))
    alone = []
    for window, condition in enumerate(conditions):
        rows = coords[:, 0] == window
        flow = model.appearance_flow(coords[rows] * torch.tensor([0, 1, 1, 1]), [condition])
        alone.append(torch.stack(flow(x[rows], 0.6, True)))
    assert_matches(together, torch.cat(alone, dim=1))
    assert len(model.splat_decoder(coords[:0, 1:])(x[:0])) == 0
    assert model.decode_cubes(coords[:0, 1:], x[:0])[1].shape == (0, 101)


def test_guiding_the_unconditional_flow_costs_one_branch(model):
    velocity, negative = model.structure_flow([model.unconditional("picture")])(uniform(1, 8, 4, 4, 4), 0.8, True)
    assert torch.equal(velocity, negative)
    assert model.calls["structure_flow"] == 1


def test_decoders_are_differentiable_even_if_first_used_in_inference_mode(model):
    occupancy = uniform(48, 32, 16) < 0.02
    voxels = occupancy[:16, :16].nonzero()
    with torch.inference_mode():
        model.decode_structure(model.encode_structure(occupancy))
        model.splat_decoder(voxels)(uniform(len(voxels), 8))
    structure, latents = model.encode_structure(occupancy).requires_grad_(), uniform(len(voxels), 8).requires_grad_()
    logits = model.decode_structure(structure)
    assert (structure.shape, logits.shape) == ((8, 12, 8, 4), occupancy.shape)
    (logits.sum() + model.splat_decoder(voxels)(latents).colours.sum()).backward()
    assert structure.grad.all() and latents.grad.all()


def test_every_view_counts_equally_towards_the_latents(model):
    voxels, pictures = (uniform(16, 16, 16) < 0.02).nonzero(), uniform(5, 3, 56, 56)
    cameras = [Camera.from_fov(40, (56, 56)).looking_at(torch.full((3,), 8.0), 70 * i, 20, 32) for i in range(5)]
    latents = model.encode_views(voxels, pictures, cameras)
    assert latents.shape == (len(voxels), 8)
    assert_matches(model.encode_views(voxels, pictures.flip(0), cameras[::-1]), latents)
    assert not torch.allclose(model.encode_views(voxels, pictures.flip(0), cameras), latents, atol=1e-3)


@pytest.mark.parametrize("opened", ["TRELLIS-image-tiny", "TRELLIS-text-tiny"])
def test_depth_comes_from_the_image_pipelines_geometry_model(tiny_trellis, opened):
    picture = (255 * uniform(30, 40, 4)).byte() | torch.tensor([0, 0, 0, 255], dtype=torch.uint8)
    assert load_model(tiny_trellis.parent / opened, "cpu").estimate_depth(picture, fov=50).depth.shape == (30, 40)
    with pytest.raises(SlatworksError, match="nowhere"):
        load_model(tiny_trellis, "cpu", geometry=tiny_trellis / "nowhere").estimate_depth(picture)


def test_latent_space_follows_the_weights_not_the_place(model, tiny_trellis, tmp_path):
    copy = shutil.copytree(tiny_trellis, tmp_path / "copy")
    for same in (copy, tiny_trellis.with_name("TRELLIS-text-tiny")):
        assert load_model(same, "cpu").latent_space == model.latent_space
    path = copy / "ckpts" / "slat_dec_gs.safetensors"
    save_file({name: 2 * tensor for name, tensor in load_file(path).items()}, path)
    assert load_model(copy, "cpu").latent_space != model.latent_space


def test_faults_in_a_folder_are_short_errors(tiny_trellis, tmp_path):
    copy = shutil.copytree(tiny_trellis, tmp_path / "copy")
    (copy / "ckpts" / "ss_dec.safetensors").write_bytes(b"cut short")
    (copy / "ckpts" / "ss_enc.json").unlink()
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "pipeline.json").write_text('{"name": "Trellis2ImageTo3DPipeline"}')
    model = load_model(copy, "cpu")
    for action, complaint in [
        (lambda: model.encode_text("a tower"), "takes only pictures"),
        (lambda: model.decode_structure(torch.zeros(8, 4, 4, 4)), "ss_dec.safetensors"),
        (lambda: model.encode_structure(torch.zeros(16, 16, 16)), "has no ckpts/ss_enc.json"),
        (lambda: load_model(tmp_path / "other", "cpu"), "Trellis2ImageTo3DPipeline are not supported"),
        (lambda: load_model(tmp_path, "cpu"), "has no pipeline.json"),
        (lambda: load_model("minni", "cpu"), "no model 'minni'"),
    ]:
        with pytest.raises(SlatworksError, match=complaint) as caught:
            action()
        assert len(str(caught.value).splitlines()) <= 2


def test_an_encoder_with_missing_weights_is_refused(tmp_path):
    copy = shutil.copytree(GOLDEN / "image" / "dinov2", tmp_path / "dinov2", copy_function=shutil.copyfile)
    weights = load_file(copy / "model.safetensors")
    del weights["embeddings.register_tokens"]
    save_file({name: tensor.clone() for name, tensor in weights.items()}, copy / "model.safetensors")
    with pytest.raises(SlatworksError, match="register_tokens"):
        PictureEncoder(str(copy), CPU, torch.float32)


def test_a_failed_download_names_the_repository(hub):
    with pytest.raises(SlatworksError, match=f"pipeline.json from {IMAGE_LARGE}") as caught:
        load_model("trellis", "cpu")
    assert len(str(caught.value).splitlines()) == 2


def test_published_pipelines_open_from_the_cache_without_weights(hub):
    for name, document in PUBLISHED["pipelines"].items():
        hub(f"microsoft/{name}", "pipeline.json", document)
    for stem, entry in PUBLISHED["checkpoints"].items():
        hub(entry["repo"], f"ckpts/{stem}.json", entry["config"])

    for name in ("trellis", "JeffreyXiang/TRELLIS-text-xlarge"):
        model = load_model(name, "cpu")
        assert (model.resolution, model.latent_resolution, model.max_voxels) == (64, 16, 32768)
        assert [model.sampling("structure", kind).strength for kind in ("picture", "text")] == [5, 7.5]
    assert model.name == TEXT_XLARGE
    assert Pipeline.read(IMAGE_LARGE).encoder == "facebook/dinov2-with-registers-large"
    for role, checkpoint in Pipeline.read(TEXT_XLARGE).checkpoints.items():
        assert checkpoint.source == (TEXT_XLARGE if "flow" in role else IMAGE_LARGE)
        assert role == "slat_decoder_rf" or fetch(checkpoint.source, f"{checkpoint.stem}.json").is_file()


@pytest.mark.parametrize(("gigabytes", "name"), [(6, "mini"), (7.6, "trellis")])
def test_the_default_model_depends_on_the_card(gigabytes, name, monkeypatch):
    card = SimpleNamespace(name="A card", total_memory=gigabytes * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    assert default_model(torch.device("cuda"))[0] == name
    assert default_model(CPU)[0] == "mini"


def test_an_opaque_picture_is_framed_whole_and_a_transparent_one_refused():
    framed = frame_object(torch.full((51, 101, 4), 255, dtype=torch.uint8), 120)
    assert (framed[:, 35:86, 10:111] == 1).all()
    assert framed.sum() == 3 * 51 * 101
    with pytest.raises(SlatworksError, match="transparent"):
        frame_object(torch.zeros(8, 8, 4, dtype=torch.uint8), 32)
