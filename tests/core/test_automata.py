import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hca_core import cuboid_automaton, single_layer_automaton
from hca_core.cca import CcaSettings
from hca_core.image.cells import border_cells, cell_means, neighbour_pairs
from hca_core.sca import ScaSettings


def test_sca_by_hand():
    # A chain 0 - 1 - 2 with impacts 1 and 1/3. Cell 2's best impact is the least, so its
    # coherence is 0.8 and the others' 0.2. Cell 1 hears its neighbours as 3/4 and 1/4.
    one_step = ScaSettings(steps=1, sharpness=1)
    state = single_layer_automaton([1, 0.5, 0], [[0, 1], [1, 2]], [0, np.log(3)], one_step)
    assert state == pytest.approx([0.2 + 0.8 * 0.5, 0.1 + 0.8 * 0.75, 0.2 * 0.5])


def test_sca_survives_distances_whose_impact_underflows():
    state = single_layer_automaton([1, 0, 0.3], [[0, 1]], [1e4], ScaSettings(steps=1))
    assert state == pytest.approx([0.2, 0.8, 0.3])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6), st.integers(0, 6))
def test_sca_equals_the_papers_matrices(seed, steps):
    random = np.random.default_rng(seed)
    pairs = np.transpose(np.triu_indices(6, 1))
    distances, prior = random.random(len(pairs)), random.random(6)
    impact = np.zeros((6, 6))
    impact[tuple(pairs.T)] = np.exp(-distances / 0.1)
    impact += impact.T
    c = 1 / impact.max(axis=1)
    coherence = np.diag(0.6 * (c - c.min()) / np.ptp(c) + 0.2)
    rule = coherence + (np.eye(6) - coherence) @ (impact / impact.sum(axis=1, keepdims=True))
    state = single_layer_automaton(prior, pairs, distances, ScaSettings(steps=steps, sharpness=10))
    assert state == pytest.approx(np.linalg.matrix_power(rule, steps) @ prior)


def test_sca_refuses_a_pair_outside_the_graph():
    with pytest.raises(ValueError, match="two cells"):
        single_layer_automaton([1, 0], [[0, 2]], [0.1])


def moved(probability, votes):
    return 1 / (1 + (1 - probability) / probability * np.exp(-0.05 * np.array(votes)))


def test_cca_by_hand():
    # Signs are (-, -, +) and (-, +, +), which sum to (-2, 0, 2). With edges repeated, a pixel
    # hears 3 × its own column plus its two sides, (-8, 0, 8), less its own sign.
    first, second = np.array([0.2, 0.2, 0.8]), np.array([0.3, 0.7, 0.7])
    fused = cuboid_automaton([[first], [second]], CcaSettings(steps=1, rescale=False))
    expected = (moved(first, [-7, 1, 7]) + moved(second, [-7, -1, 7])) / 2
    assert fused[0] == pytest.approx(expected, abs=1e-6)


def test_mca_hears_only_the_same_pixel():
    first, second = np.array([0.2, 0.2, 0.8]), np.array([0.3, 0.7, 0.7])
    mca = CcaSettings(steps=1, rescale=False, neighbours="pixel")
    expected = (moved(first, [-1, 1, 1]) + moved(second, [-1, -1, 1])) / 2
    assert cuboid_automaton([[first], [second]], mca)[0] == pytest.approx(expected, abs=1e-6)


def test_neighbours_are_within_two_hops_or_both_on_the_border():
    labels = np.arange(5, dtype=np.uint16)[None]
    ends = np.array([True, False, False, False, True])
    two_hops = {(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (0, 4)}
    assert set(map(tuple, neighbour_pairs(labels, ends, False))) == two_hops
    assert set(map(tuple, neighbour_pairs(labels, ends, True))) == two_hops | {(0, 3), (1, 4)}


@pytest.mark.parametrize("side", [7, 8, 13])  # fewer cells than one word of bits, as many, and more
def test_neighbours_on_a_shuffled_grid(side):
    labels = np.random.default_rng(0).permutation(side**2).astype(np.uint16).reshape(side, side)
    places, border = np.c_[np.divmod(labels.argsort(axis=None), side)], border_cells(labels, 0)
    linked = (np.abs(places[:, None] - places).sum(axis=2) <= 2) | np.outer(border, border)
    assert (neighbour_pairs(labels, border, False) == np.argwhere(np.triu(linked, 1))).all()


def test_border_cells():
    labels = np.arange(9, dtype=np.uint16).reshape(3, 3)
    assert np.flatnonzero(~border_cells(labels, 0)).tolist() == [4]


def test_coarse_features_count_by_overlap():
    labels = np.array([[0, 0, 0, 1]], dtype=np.uint16)
    assert cell_means(labels, np.array([[[3.0], [9.0]]]))[:, 0] == pytest.approx([5, 9])
