"""Precisions, stacks of photos, and cuts."""

import itertools
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import scipy.linalg
import skimage.data
import timm
import torch

from hca_core import WeightsError, saliency, stacks
from hca_core.backbones import dino, vit
from hca_core.backbones.dinov2 import TokenSettings, token_features
from hca_core.basics import hardware
from hca_core.basics.int8 import Int8Linear
from hca_core.basics.results import dequantise
from hca_core.methods import configure
from hca_core.network import NetworkSettings, load_network, normalised
from hca_core.priors import cut as cut_prior
from hca_core.stage import IMAGE, stepwise
from hca_core.weights import locate_weights
from support import iou, scene


@pytest.mark.parametrize(
    ("features", "for_dino", "for_vgg", "for_plug_ins"),
    [
        ({"avx2", "avx512bf16", "amx-bf16"}, "bfloat16", "bfloat16", "bfloat16"),
        ({"avx2", "avx512bf16"}, "int8-bfloat16", "bfloat16", "bfloat16"),
        ({"avx2"}, "int8", "int8", "float32"),
        (set(), "float32", "float32", "float32"),
    ],
)
def test_precision_follows_the_hardware(monkeypatch, features, for_dino, for_vgg, for_plug_ins):
    monkeypatch.setattr(hardware, "cpu_has", features.__contains__)
    assert configure("hca-self").features.on_device("cpu").precision == for_dino
    assert configure("hca").features.on_device("cpu").precision == for_vgg
    assert NetworkSettings(weights="").on_device("cpu").precision == for_plug_ins


@pytest.mark.parametrize("is_native", [hardware.cpu_has("avx2"), False])
def test_an_int8_layer_is_near_the_float_one_whatever_the_other_tokens(monkeypatch, is_native):
    monkeypatch.setattr("hca_core.basics.int8.cpu_has", lambda feature: is_native)
    torch.manual_seed(0)
    linear, tokens = torch.nn.Linear(96, 40).requires_grad_(False), torch.randn(1, 5, 96)
    layer = Int8Linear(linear)
    assert (layer(tokens) - linear(tokens)).norm() < 0.02 * linear(tokens).norm()
    assert torch.equal(layer(torch.cat([tokens, 1000 * tokens]))[:1], layer(tokens))


def test_the_largest_int8_products_do_not_overflow_with_avx2():
    code = (
        "import torch; from hca_core.basics.int8 import Int8Linear\n"
        "linear = torch.nn.Linear(64, 16, bias=False); torch.nn.init.ones_(linear.weight)\n"
        "print(Int8Linear(linear)((torch.arange(64.0) > 0).float().expand(1, 9, 64)).mean().item())"
    )
    capped = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert float(
        subprocess.check_output([sys.executable, "-c", code], env=capped)
    ) == pytest.approx(63)


@pytest.mark.parametrize(
    ("method", "rough"),
    [*itertools.product(["hca-self", "hca-dino"], ["int8", "int8-bfloat16"]), ("hca", "int8")],
)
def test_int8_finds_what_float32_does(method, rough):
    exact, quick = (
        saliency(skimage.data.astronaut(), method, settings={"features.precision": precision})
        for precision in ("float32", rough)
    )
    assert (exact != quick).any()
    assert iou(exact > 0.5, quick > 0.5) > 0.95


@pytest.mark.parametrize(
    ("method", "small"),
    [("hca-self", {"patches": 64}), ("hca-dino", {"patches": 64}), ("hca", {"side": 64})],
)
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_stack_changes_no_photos_map(monkeypatch, method, small, precision):
    graph = configure(method, {"features": {**small, "precision": precision}}).graph()
    photos = [{IMAGE: scene(n, (96, 72) if n == 1 else (72, 96))[0]} for n in range(5)]

    def maps(given):
        return dict(stepwise([graph], given, "auto"))[graph]

    unstacked = maps(photos)
    monkeypatch.setitem(stacks.STACK_SIZES, "cpu", 3)
    for photo, together, plain in zip(photos, maps(photos), unstacked, strict=True):
        assert (together == maps([photo])[0]).all()
        assert iou(together > 127, plain > 127) > 0.98


def tokens_of_a_random(architecture, photo):
    """Ours, and timm's own, of its second block."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0, dynamic_img_size=True).eval()
    for name, scale in network.named_parameters():
        if name.endswith("gamma"):  # they start so near 0 that no block would matter
            scale.data.fill_(1)
    torch.save(network.state_dict(), "random.pth")
    given = {"architecture": architecture, "weights": "random.pth", "precision": "float32"}
    settings = TokenSettings().updated({**given, "patches": 64, "blocks": [2]})
    (ours,) = token_features.function(settings, [{"pixels": photo}], "cpu")
    config = timm.data.resolve_model_data_config(network)
    pixels = torch.tensor((photo / 255 - config["mean"]) / config["std"]).float().permute(2, 0, 1)
    with torch.inference_mode():
        (theirs,) = network.forward_intermediates(
            pixels[None], [1], norm=True, intermediates_only=True
        )
    return dequantise(ours, "tokens"), theirs[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    "architecture",
    ["vit_xsmall_patch16_clip_224", "vit_tiny_patch16_224", "vit_small_patch16_224.augreg_in1k"],
)
def test_other_transformers_give_timms_features(architecture):
    ours, theirs = tokens_of_a_random(architecture, scene(0, (128, 128))[0])
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_a_transformer_that_we_would_get_wrong_is_refused():
    with pytest.raises(WeightsError, match="vit_dwee_patch16_reg1_gap_256 is not"):
        tokens_of_a_random("vit_dwee_patch16_reg1_gap_256", scene(0, (128, 128))[0])


@pytest.mark.parametrize("method", ["hca-self", "hca-dino"])
def test_our_own_copy_of_a_default_transformer_gives_timms_features(method):
    settings = configure(method, {"features.precision": "float32"}).features
    ours = load_network(vit._build, settings.architecture, settings, "cpu")
    theirs = timm.create_model(settings.architecture, num_classes=0, dynamic_img_size=True).eval()
    theirs.load_state_dict(safetensors.torch.load_file(locate_weights(settings.weights)))
    pixels = torch.tensor(skimage.data.astronaut()[None, :112, :224])
    with torch.inference_mode():
        transformer = vit.Transformer(ours, pixels)
        for block in ours.blocks:
            transformer.advance(block, *transformer.attend(block))
        expected = theirs.forward_features(normalised(pixels, ours))
        assert torch.allclose(ours.norm(transformer.tokens), expected, atol=2e-3)


def test_timms_weights_bring_their_own_normalisation():
    weights = "hf://timm/vit_small_patch16_224.augreg_in1k/model.safetensors"
    features = configure("hca-dino", {"features.weights": weights}).features
    assert vit._build(features.architecture).pretrained_cfg["mean"] == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("method", ["hca-self", "hca-dino", "hca"])
def test_default_weights_are_those_of_one_commit(method):
    weights = configure(method).features.weights
    assert locate_weights(weights).parent.name == re.search(r"@(\w{40})/", weights)[1]


def test_cuts_agree_with_a_dense_solver():
    random = np.random.default_rng(0)
    points = random.normal(size=(4, 120, 2)) + np.outer(np.arange(120) < 40, [3, 0])
    linked = np.linalg.norm(points[:, None] - points[:, :, None], axis=3) < 2.5
    groups = np.arange(120) // 50  # so few kinds of node that the iteration ends early
    linked[2], linked[3] = abs(groups - groups[:, None]) < 2, True
    start = torch.tensor(random.normal(size=(4, 120)), dtype=torch.float32)
    *cuts, of_complete_graph = cut_prior.normalised_cuts(torch.tensor(linked), start).numpy()
    for graph, cut in zip(linked + cut_prior.WEAK_LINK, cuts, strict=False):
        degree = np.diag(graph.sum(axis=1))
        exact = scipy.linalg.eigh(degree - graph, degree)[1][:, 1]
        assert abs(np.corrcoef(cut, exact)[0, 1]) > 0.999
    assert not of_complete_graph.any()


def test_nothing_in_a_stack_stays_on_the_cpu():
    """torch's meta device stands in for a GPU: it too refuses tensors from another device."""
    with torch.device("meta"):
        network = vit._build("vit_small_patch16_224").bfloat16()
        pixels = torch.zeros(8, 160, 320, 3, dtype=torch.uint8)
    features = dino._keys_and_attention(dino.DinoSettings(), vit.Transformer(network, pixels))
    keys, attention = features["keys"].float(), features["attention"][..., 0].float()
    cuts = cut_prior._cuts_and_cue(cut_prior.CutPriorSettings(), keys, attention)["cuts"]
    assert (cuts.is_meta, cuts.shape) == (True, (8, 10, 20))
