"""Arrays, PIL images and tensors in; maps, confidence and objects out."""

import numpy as np
import pytest
import torch
from PIL import Image

from hca_core import network, predict, saliency
from hca_flows import run
from hca_storage import open_store
from support import STORED, iou, save, scene


def test_every_kind_of_image_gives_the_pipelines_result():
    photo, mask = scene(3)
    save("photo.png", photo)
    turned = Image.Exif()
    turned[0x0112] = 6
    save("turned.png", np.ascontiguousarray(STORED[6](photo)), exif=turned)
    tensor = torch.tensor(photo).permute(2, 0, 1)
    run("photo.png", method="bsca", quiet=True)
    grey, row = open_store().get("photo", "map"), open_store().table().iloc[0]
    kinds = [photo, Image.open("turned.png"), tensor, (tensor / 255).requires_grad_()]
    for found in [*predict(kinds, "bsca"), *predict(torch.stack([tensor] * 2), "bsca")]:
        assert np.array_equal(np.rint(found.map * 255), grey)
        assert (found.confidence, found.has_subject) == (row.confidence, True)
        assert len(found.objects) == row.objects
    assert all(np.array_equal(saliency(each, "bsca"), found.map) for each in kinds)
    left, top, width, height = found.objects[0].box
    assert iou(found.objects[0].mask, mask[top : top + height, left : left + width]) > 0.8


def test_what_is_in_doubt_is_refused():
    with pytest.raises(ValueError, match="before it is normalised"):
        predict(torch.randn(2, 3, 40, 40), "sf")
    with pytest.raises(ValueError, match=r"pass \[image\]"):
        predict(scene(0)[0], "sf")
    assert predict([], "sf") == []
    assert not predict([np.zeros((40, 40), np.uint8)], "sf")[0].has_subject


class Labelled(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, number):
        return predict([scene(number)[0]])[0].map, network._load.cache_info().misses


def test_the_network_is_loaded_once_and_works_in_a_data_loader():
    expected = predict([scene(number)[0] for number in range(4)])
    loads = network._load.cache_info().misses
    loader = torch.utils.data.DataLoader(Labelled(), batch_size=None, num_workers=2, timeout=100)
    for (found, their_loads), each in zip(loader, expected, strict=True):
        assert np.abs(found.numpy() - each.map).mean() < 1e-3
        assert their_loads == loads
