"""Our SLIC."""

import numpy as np
import pytest
import skimage
from hypothesis import given, settings
from hypothesis import strategies as st

from hca_core.image.colour import to_lab
from hca_core.image.slic import slic


@pytest.mark.parametrize("cells", [120, 300, 1200])
def test_it_agrees_with_scikit_images(cells):
    lab = to_lab(skimage.data.coffee()[::3, ::3])
    theirs = skimage.segmentation.slic(lab, cells, 20 / np.ptp(lab), 4, convert2lab=False)
    assert skimage.metrics.adapted_rand_error(theirs, slic(lab, cells, 20, 4) + 1)[0] < 0.06


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 3000), st.floats(0.01, 1000))
def test_regions_are_connected_and_numbered_without_gaps(rows, columns, cells, compactness):
    lab = np.random.default_rng(cells).uniform(0, 100, (rows, columns, 3)).astype(np.float32)
    labels = slic(lab, cells, compactness, 3)
    pieces = skimage.measure.label(labels + 1, connectivity=1)
    assert len(np.unique(labels)) == labels.max() + 1 == pieces.max()
