import subprocess
import sys

import numpy as np
import pytest
import skimage.data

from hca_core import SettingsError, WeightsError, saliency
from hca_core.classical.deep_salience import BeliefSettings, propagate_belief, wavelet_pyramid
from hca_core.image.frames import frame_widths
from hca_core.methods import configure, method_paths
from hca_core.postprocess.objects import salient_boxes
from hca_core.stage import IMAGE, stepwise
from hca_core.weights import locate_weights
from hca_flows.cli.describing import describe_settings
from support import iou, scene

METHODS = sorted(method_paths())


@pytest.mark.parametrize("method", METHODS)
def test_finds_a_plain_object(method):
    photo, mask = scene(1, (150, 200))
    result = saliency(photo, method)
    assert (result.dtype, result.shape) == (np.float32, mask.shape)
    assert iou(result > 0.5, mask) > 0.7


def test_the_default_finds_the_cameraman():
    result = saliency(skimage.data.camera())
    assert result[250:350, 60:180].mean() > 0.9
    assert result[:50].mean() < 0.05


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_photos_give_valid_maps(method):
    """Any map is in range once it has 8 bits, so look for NaN in the stages before that."""
    noise = np.random.default_rng(0).integers(0, 256, (3000, 3), dtype=np.uint8)
    filling = np.pad(np.full((60, 60, 3), 200, np.uint8), ((1, 1), (1, 1), (0, 0)))
    for photo in noise[None], noise[:, None], noise[:4].reshape(2, 2, 3), filling:
        graph = configure(method).graph()
        with np.errstate(invalid="raise"):  # as when NaN is rounded to 8 bits
            results = {node: each for node, (each,) in stepwise([graph], [{IMAGE: photo}], "cpu")}
        assert (results[graph].shape, results[graph].dtype) == (photo.shape[:2], np.uint8)
        for result in results.values():
            arrays = result.values() if isinstance(result, dict) else [result]
            assert all(np.isfinite(array).all() for array in arrays)
    for shape, colour in ((1, 1), 90), ((40, 50), 0), ((40, 50), (200, 30, 90)):
        assert not saliency(np.full((*shape, 3), colour, np.uint8), method).any()


def test_every_kind_of_array_gives_the_same_map():
    photo = scene(2)[0]
    opaque = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    expected = saliency(photo, "bsca")
    for twin in photo.astype(np.uint16) * 257, photo / 255, opaque, np.asfortranarray(photo):
        assert (saliency(twin, "bsca") == expected).all()
    assert (saliency(photo[..., 0], "bsca") == saliency(photo[..., [0, 0, 0]], "bsca")).all()


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.full((9, 9, 3), 200.0), "range"),
        (np.full((9, 9, 3), np.nan), "range"),
        (np.ones((9, 9, 3), dtype=np.int64), "ambiguous"),
        (np.ones((9, 9, 3), dtype=np.uint16), "8-bit"),
        (np.full((9, 9, 3), 4000, dtype=np.uint16), "12-bit"),
        (np.ones((3, 9, 9), dtype=np.uint8), "channels last"),
        (np.ones((2, 9, 9, 3), dtype=np.uint8), "one image"),
    ],
)
def test_ambiguous_arrays_are_refused(array, reason):
    with pytest.raises(ValueError, match=reason):
        saliency(array, "bsca")


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("hca-dino", {"sca.stepz": 3}, "did you mean 'sca.steps'"),
        ("hca-dino", {"sca.steps": -1}, "sca.steps = -1"),
        ("hca-dino", {"sca.sharpness": float("nan")}, "finite"),
        ("hca-dino", {"sca.coherence_floor": 0.9}, "at most 1"),
        ("hca", {"sca.weights.pool6": 1}, "did you mean 'pool"),
        ("plugins:contrast", {}, "no subclass of Method"),
        ("plugins:WithoutDefault", {}, "cannot load method"),
        ("nowhere:Method", {}, "install it, or put it in the working folder"),
        ("hca-dina", {}, "did you mean 'hca-dino'"),
    ],
)
def test_wrong_settings_are_refused(method, settings, message):
    with pytest.raises(SettingsError, match=message):
        configure(method, settings)


@pytest.mark.parametrize("method", METHODS)
def test_every_setting_is_documented(method):
    described = describe_settings(method, "run") + describe_settings(method, "refine")
    assert [each.key for each in described if not (each.meaning and each.section)] == []


def test_a_plug_ins_setting_needs_no_section():
    assert describe_settings("plugins:Unrounded", "run") == [
        ("spare", "2", "", "Nothing reads it.", "")
    ]


def test_hca_takes_the_papers_input_other_layers_and_a_pytorch_file():
    import torch
    from safetensors import safe_open

    photo, mask = scene(1, (150, 200))
    settings = {"features.side": 200, "features.padding": 40, "sca.weights.relu3_1": 0.2}
    expected = saliency(photo, "hca", settings=settings)
    assert expected[mask].mean() > 5 * expected[~mask].mean()
    with safe_open(locate_weights(configure("hca").features.weights), "pt") as file:
        names = [name for name in file.keys() if name.startswith("features")]  # noqa: SIM118
        torch.save({name: file.get_tensor(name) for name in names}, "own.pth")
    own = {**settings, "features.weights": "own.pth"}
    assert (saliency(photo, "hca", settings=own) == expected).all()
    with pytest.raises(WeightsError, match=r"own\.pth: not weights of vit"):
        saliency(photo, "hca-dino", settings={"features.weights": "own.pth"})


def test_a_frame_is_cropped_and_is_background():
    photo, mask = scene(3, (200, 300))
    framed = np.pad(photo, ((12, 12), (12, 12), (0, 0)), constant_values=250)
    assert frame_widths(photo) == (0, 0, 0, 0)
    assert all(12 <= width <= 14 for width in frame_widths(framed))
    result = saliency(framed, "hca")
    assert not result[:12].any()
    assert iou(result[12:-12, 12:-12] > 0.5, mask) > 0.7


def test_maximum_belief_is_the_cheapest_path():
    from scipy.sparse.csgraph import dijkstra

    colours = np.random.default_rng(0).uniform(0, 50, (7, 8, 3))
    places, flat = np.indices((7, 8)).reshape(2, -1).T, colours.reshape(-1, 3)
    adjacent = np.abs(places[:, None] - places).sum(axis=2) == 1
    costs = 0.1 * np.linalg.norm(flat[:, None] - flat, axis=2) * adjacent
    seeds = np.arange(56).reshape(7, 8) == 0
    found = propagate_belief(colours, seeds, BeliefSettings(levels=1, tolerance=1e-9))
    assert found.ravel() == pytest.approx(dijkstra(costs, indices=0))


def test_mean_field_by_hand():
    # The far pixel averages its neighbour's belief, weakened by exp(-1), with its lack of a parent.
    rule = BeliefSettings(levels=1, rule="mean-field")
    cost = propagate_belief(np.array([[[0.0], [10.0]]]), np.array([[True, False]]), rule)
    assert np.exp(-cost[0]) == pytest.approx([1, np.exp(-1) / 2])


def test_haar_pyramid_averages_blocks():
    pyramid = wavelet_pyramid(np.arange(16.0).reshape(4, 4, 1), levels=5)
    assert pyramid[-1][..., 0] == pytest.approx(np.array([[2.5, 4.5], [10.5, 12.5]]))


def test_deep_salience_never_imports_torch():
    code = (
        "import sys, skimage.data, hca_core; hca_core.saliency(skimage.data.coffee(), "
        "'deep-salience'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_boxes_of_objects_and_their_parts():
    grey = np.zeros((10, 10), dtype=np.uint8)
    grey[1:7, 2:7] = 100
    grey[2:4, 3:5] = 250  # the mean is 36
    assert salient_boxes(grey, 2).tolist() == [[2, 1, 5, 6]]
    assert salient_boxes(grey, 3).tolist() == [[3, 2, 2, 2]]
    assert salient_boxes(grey * 0, 2).tolist() == []
