"""The learned prior's head, its training views, and the choice of the subject."""

import numpy as np
import pytest
import torch

from hca_core import saliency
from hca_core.image.working_copy import ImageSettings, working_copy
from hca_core.priors.learned import logits, read_prior
from hca_core.priors.subject import SubjectSettings, subject
from hca_core.priors.views import cropped_view, pasted_view, target
from hca_core.resizing import resize
from support import iou, scene


def test_the_head_that_is_trained_is_the_one_that_runs():
    head, _ = read_prior("shipped://duts.safetensors")
    tokens = np.random.default_rng(0).normal(size=(5, 7, len(head["patch"]))).astype(np.float32)
    tensors = {name: torch.tensor(array) for name, array in head.items()}
    trained = logits(tensors, torch.tensor(tokens), torch.tensor(tokens[0, 0]), torch)
    assert trained.shape == (15, 21)
    assert logits(head, tokens, tokens[0, 0]) == pytest.approx(trained.numpy(), abs=1e-2)


def test_a_prior_fitted_by_0_2_0_still_runs():
    photo, mask = scene(1, (150, 200))
    found = saliency(photo, settings={"prior.weights": "shipped://msra.safetensors"})
    assert iou(found > 0.5, mask) > 0.9


@pytest.mark.parametrize(
    ("kind", "grey", "likeness", "is_kept"),
    [
        ("sofa", 200, 0.5, False),
        ("person", 200, 0.5, True),  # as doubtful, but like the seeds
        ("sofa", 254, 0.5, True),  # a second subject
        ("sofa", 200, -1, True),
    ],
)
def test_a_doubtful_object_stays_only_if_it_is_like_the_subject(kind, grey, likeness, is_kept):
    vectors = dict(zip(["ground", "person", "sofa"], np.eye(3, dtype=np.float32), strict=True))
    tokens, prior = np.tile(vectors["ground"], (8, 12, 1)), np.zeros((8, 12), np.uint8)
    sure, doubtful = np.s_[2:6, 1:4], np.s_[2:6, 7:11]
    tokens[sure], tokens[doubtful] = vectors["person"], vectors[kind]
    prior[sure], prior[doubtful] = 255, grey
    chosen = subject.function(SubjectSettings(likeness=likeness), prior, {"tokens": tokens})
    assert (chosen[sure] == 255).all()
    assert (chosen[doubtful] == (grey if is_kept else 0)).all()


@pytest.mark.parametrize("seed", range(8))
def test_each_views_target_marks_the_object_in_that_view(seed):
    photo, mask = scene(seed, (120, 160 + 40 * seed))
    working, teacher = working_copy.function(ImageSettings(), photo), mask * np.uint8(255)
    views = cropped_view.function(working), pasted_view.function(working, teacher)
    for view in views:
        is_disc = (view["pixels"].max(axis=2) > 150) * np.uint8(255)
        wanted = target.function(teacher, view)
        assert iou(wanted > 127, resize(is_disc, wanted.shape) > 127) > 0.85
    assert views[0]["pixels"].size < photo.size
    assert views[1]["target"].shape != mask.shape  # a new scene


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (60, 80)])
@pytest.mark.parametrize("grey", [0, 255])
def test_a_photo_with_nothing_to_paste_is_mirrored(shape, grey):
    photo = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    working, teacher = working_copy.function(ImageSettings(), photo), np.full(shape, grey, np.uint8)
    view = pasted_view.function(working, teacher)
    assert (view["pixels"] == photo[:, ::-1]).all()
    for each in view, cropped_view.function(working):
        assert (target.function(teacher, each) == grey).all()
