"""What the golden cases cannot show: tiling, chunking, caches, gradients, half precision and refusals."""

import pytest
import torch
import torch.nn.functional as F
from goldens import CPU, GOLDEN, assert_matches, network, settings, tensors
from safetensors.torch import load_file

from slatworks.nets.trellis import loading, slat_vae, structure_vae, transformer
from slatworks.nets.trellis.flows import VoxelLayout


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def gradient(function, x, size=1.0):
    x = x.clone().requires_grad_()
    out = function(x)
    return torch.autograd.grad(out, x, size * noise(*out.shape))[0] / size


def relative_error(ours, exact):
    return (ours - exact).norm() / exact.norm()


@pytest.mark.parametrize("cells", [(33, 12), (3, 33)])
def test_tiled_structure_networks_match_whole_ones(cells, monkeypatch):
    encoder, decoder = network("ss_enc"), network("ss_dec")
    occupancy, latent = (noise(1, 1, 4 * cells[0], 4 * cells[1], 4) > 1).float(), noise(1, 8, *cells, 1)
    sides = []
    for layer in (decoder.input_layer, decoder.out_layer, encoder.input_layer, encoder.out_layer):
        layer.register_forward_hook(lambda _, __, out: sides.append(max(out.shape[2:])))
    tiled = [encoder(occupancy, 6)[0], decoder(latent, 6), gradient(lambda x: decoder(x, 6), latent)]
    assert not {33, 4 * 33} & set(sides)  # no layer saw the whole grid

    monkeypatch.setattr(structure_vae, "recomputed", lambda step, x: step(x))
    whole = [encoder(occupancy, 99)[0], decoder(latent, 99), gradient(lambda x: decoder(x, 99), latent)]
    for ours, expected in zip(tiled, whole, strict=True):
        assert_matches(ours, expected)


def test_tiny_gradients_survive_a_float16_decoder(monkeypatch):
    io, half, full = tensors("slat_dec_gs"), network("slat_dec_gs", torch.float16), network("slat_dec_gs")
    windows = full.windows(io["coords"])
    ours = gradient(lambda x: half(x, windows), io["x"], size=1e-12)
    monkeypatch.setattr(slat_vae, "recomputed", lambda step, x, dtype: step(x))
    assert relative_error(ours, gradient(lambda x: full(x, windows), io["x"])) < 5e-3


def test_group_norm_shares_statistics_between_chunks():
    x = noise(20_000, 64) + torch.linspace(0, 50, 20_000)[:, None]
    norm = torch.nn.GroupNorm(32, 64).requires_grad_(False)
    assert_matches(slat_vae.group_norm_(x.clone(), norm), F.group_norm(x.T[None].double(), 32)[0].T.float())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 4e-3), (torch.bfloat16, 3e-2)])  # 8 roundings' worth
def test_half_precision_stays_close(dtype, tolerance):
    def run(case, dtype):
        io, net = tensors(case), network(case, dtype)
        if "flow" in case:
            layout = [VoxelLayout.of(io["coords"], 2)] if "coords" in io else []
            return net(io["x"], 0.7, [[net.context(tokens) for tokens in io["cond"]]], *layout)
        return net(io["x"], net.windows(io["coords"]))[1] if "coords" in io else net(io["x"])

    for case in ("ss_flow", "slat_flow", "ss_dec", "slat_enc", "slat_dec_mesh"):
        ours = run(case, dtype)
        assert ours.dtype == torch.float32
        assert relative_error(ours, run(case, torch.float32)) < tolerance, case


def test_keys_and_values_are_shared_bounded_and_freed():
    flow, io = network("ss_flow"), tensors("ss_flow")
    first, second = io["cond"]
    kept = flow.context(first)
    flow.context_budget = kept.kept_bytes()
    crowded = flow.context(second)
    assert flow.context(first) is kept
    assert crowded.kept_bytes() == 0
    out = flow(io["x"], 0.5, [[crowded] * 2])
    del kept, crowded
    roomy = flow.context(second)
    assert roomy.kept_bytes() == flow.context_budget
    assert torch.equal(flow(io["x"], 0.5, [[roomy] * 2]), out)


def test_modulations_are_kept_for_a_bounded_number_of_times():
    flow = network("ss_flow")
    first = flow.modulations(0.0)
    assert flow.modulations(0.0) is first
    for step in range(transformer.KEPT_TIMES):
        flow.modulations(1 / (1 + step))
    assert flow.modulations(0.0) is not first


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("ss_flow", {"pe_mode": "rope"}),
        ("ss_flow", {"share_mod": True}),
        ("ss_flow", {"patch_size": 2}),
        ("ss_flow", {"novelty": 1}),
        ("slat_flow", {"io_block_channels": [8, 16]}),
        ("ss_dec", {"norm_type": "group"}),
        ("slat_enc", {"attn_mode": "full"}),
    ],
)
def test_unsupported_settings_are_named(case, change):
    config = settings(case)
    with pytest.raises(ValueError, match=next(iter(change))):
        loading.build({**config, "args": config["args"] | change})


def test_elastic_classes_are_the_plain_ones():
    config = settings("slat_enc")
    assert type(loading.build({**config, "name": "ElasticSLatEncoder"})) is slat_vae.LatentEncoder


def test_weights_load_strictly():
    config, weights = settings("ss_dec"), load_file(GOLDEN / "ss_dec.safetensors")
    bias = weights.pop("input_layer.bias")
    for extra, complaint in [
        ({}, "input_layer.bias is missing"),
        ({"input_layer.bias": bias[1:]}, "instead of"),
        ({"input_layer.bias": bias, "spare": bias}, "spare is unexpected"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            loading.load(config, weights | extra, CPU, torch.float32)
