import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hca_storage import InputError
from hca_storage.datasets.finding import find_masks, find_photos
from hca_storage.datasets.matching import match
from hca_storage.datasets.naming import map_names
from hca_storage.files.locations import File
from hca_storage.files.names import fold
from hca_storage.files.redaction import redact
from support import save, scene

LAYOUTS = {
    "ECSSD": ("images/{}.jpg", "ground_truth_mask/{}.png"),
    "PASCAL-S": ("datasets/imgs/pascal/{}.jpg", "datasets/masks/pascal/{}.png"),
    "HKU-IS": ("imgs/{}.png", "gt/{}.png"),
    "MSRA-B": ("{}.jpg", "{}.png"),
    "MSRA10K": ("Imgs/{}.jpg", "Imgs/{}.png"),
    "ASD": ("{}.jpg", "{}.bmp"),
    "ASD in folders": ("Image/{}.jpg", "binary/{}.bmp"),
    "DUTS": ("DUTS-TE-Image/{}.jpg", "DUTS-TE-Mask/{}.png"),
    "DUT-OMRON": ("DUT-OMRON-image/{}.jpg", "pixelwiseGT-new-PNG/{}.png"),
    "suffix": ("{}.png", "{}_mask.png"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_from_the_root_alone(tmp_path, layout):
    photos, masks = (
        [f"{tmp_path}/{pattern.format(n)}" for n in "123"] for pattern in LAYOUTS[layout]
    )
    for number in range(3):
        save(photos[number], scene(number)[0])
        save(masks[number], scene(number)[1])
    for dataset in find_photos([tmp_path]), find_masks(tmp_path):
        assert [file.url for file in dataset.files["image"]] == photos
        assert [file.url for file in dataset.files["mask"]] == masks
    assert find_photos([tmp_path]).names == ["1", "2", "3"]


def make(*patterns, names="123"):
    """Files of each pattern, with content that fits the word in front of it."""
    for pattern, name in itertools.product(patterns, names):
        kind, path = pattern.split(" ", 1)
        photo, mask = scene(int(name))
        edge = mask ^ np.roll(mask, 1, axis=0)
        content = {"photo": photo, "mask": mask, "edge": edge, "grey": photo[..., 0]}[kind]
        save(f"in/{path.format(name)}", content)


def pairs(dataset):
    """Each item's photo and mask, below ``in``."""
    columns = [dataset.files.get(role, [None] * len(dataset)) for role in ("image", "mask")]
    rows = zip(*columns, strict=True)
    return [tuple(file and file.url.partition("/in/")[2] for file in row) for row in rows]


@pytest.mark.parametrize(
    ("extra", "names"),
    [
        ("mask GT/{}.jpg", "2"),
        ("photo GT/{}.jpg", "2"),
        ("photo GT/{}.jpg", "9"),
        ("grey depth/{}.png", "123"),
        ("photo depth/{}.jpg", "123"),
        ("grey D/{}.bmp", "123"),
        ("photo T/{}.jpg", "123"),
        ("edge edges/{}.png", "123"),
        ("edge GT_edge/{}.png", "123"),
        ("edge GT/{}_edge.png", "123"),
        ("grey trimaps/{}.png", "123"),
        ("grey RGB/{}_depth.png", "123"),
    ],
)
def test_side_data_and_strays_change_nothing(extra, names):
    make("photo RGB/{}.jpg", "mask GT/{}.png")
    make(extra, names=names)
    expected = [(f"RGB/{name}.jpg", f"GT/{name}.png") for name in "123"]
    for dataset in find_photos(["in"]), find_masks("in"), find_photos(["in/RGB"], "in/GT"):
        assert (dataset.names, pairs(dataset)) == (["1", "2", "3"], expected)
    assert find_masks("in/GT").names == ["1", "2", "3"]
    assert "Passed over" in find_photos(["in"]).describe()


def test_edges_are_not_masks_even_where_there_are_none():
    make("photo images/{}.jpg", "edge edge/{}.png")
    assert pairs(find_photos(["in"])) == [(f"images/{name}.jpg", None) for name in "123"]


def test_photos_in_a_folder_with_such_a_word_are_photos():
    make("photo depth of field/{}.jpg", "photo portraits/{}.jpg")
    assert len(find_photos(["in"])) == 6


def test_two_photos_never_share_a_mask():
    make("photo train/images/{}.jpg", "mask train/masks/{}.png", "photo test/images/{}.jpg")
    assert [mask for _, mask in pairs(find_photos(["in"]))][:4] == [None] * 3 + [
        "train/masks/1.png"
    ]
    make("photo train/images-2/{}.jpg")
    with pytest.raises(InputError, match=r"masks/1\.png fits both .* and .*; give the folder"):
        find_photos(["in"])


def test_photos_are_not_taken_for_masks():
    for name in "a.jpg", "a.png", "masks/a.png", "masks/carnival.jpg":
        save(f"in/{name}", scene(0)[0])
    save("in/b.jpg", scene(1)[0])
    save("in/b.png", scene(1)[0][..., 0])
    dataset = find_photos(["in"])
    assert dataset.names == ["a.jpg", "a.png", "b.jpg", "b.png", "masks/a", "masks/carnival"]
    assert "mask" not in dataset.files


def test_strays_are_passed_over_and_links_followed():
    for name in "A.JPG", "sub/été 1.5.jpg", "猫.png", "._A.JPG", "__MACOSX/A.jpg", ".cache/b.png":
        save(f"in/{name}", scene(0)[0])
    save("in/scraped", scene(0)[0], format="JPEG")
    save("elsewhere/c.jpg", scene(0)[0])
    for name in "Thumbs.db", ".DS_Store", "notes.txt", "README":
        Path("in", name).write_text("stray")
    Path("in/link").symlink_to("../elsewhere")
    Path("in/sub/loop").symlink_to("..")
    Path("in/sub/above").symlink_to("../..")
    assert find_photos(["in"]).names == ["A", "link/c", "scraped", "sub/été 1.5", "猫"]


def test_the_same_name_in_two_inputs():
    for name in "x/photos/a.jpg", "y/photos/a.jpg", "y/photos/b.jpg":
        save(name, scene(0)[0])
    names = find_photos(["x/photos", "y/photos", "y/photos/b.jpg"]).names
    assert names == ["x/photos/a", "y/photos/a", "b"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sets(
        st.tuples(
            st.sampled_from(["/x", "/y", "/y/x"]),
            st.sampled_from(["a", "A", "x/a", "a.jpg", "a~2", "é", "e\u0301"]),
            st.sampled_from([".jpg", ".JPG", ".png"]),
        )
    )
)
def test_no_two_maps_share_a_name(parts):
    photos = [File(folder, stem + extension, "") for folder, stem, extension in sorted(parts)]
    assert len(set(map(fold, map_names(photos)))) == len(photos)


def matched(names, files):
    return [file and file.name for file in match(names, [File("maps", f, "") for f in files])]


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["1", "2"], ["1_MR_stage2.png", "2_MR_stage2.png"]),
        (["Cat", "dog"], ["u2net-cat.JPG", "u2net-DOG.bmp"]),
        (["img", "img_1", "img2"], ["img_HS.png", "img_1_HS.png", "img2_HS.png"]),
        (["a/1", "b/1"], ["a/1.png", "b/1.png"]),
        (["a/1", "b/2"], ["1.png", "2_x.png"]),
    ],
)
def test_matching(names, files):
    assert matched(names, files) == files


def test_another_images_map_is_not_borrowed():
    assert (
        matched(["1", "cat", "x", "y"], ["11.png", "cat_2.png", "x.png", "y.png"])[:2] == [None] * 2
    )


@pytest.mark.parametrize(
    "files", [["1_HS.png", "1_RC.png"], ["1.jpg", "1.png"], ["a/1.png", "b/1.png"]]
)
def test_an_ambiguous_match_shows_the_candidates(files):
    with pytest.raises(InputError, match=", ".join(files)):
        matched(["1"], files)


@pytest.mark.parametrize(
    "url",
    ["s3://id:hush@bucket/x", "ftp://me:hu@sh@host", "s3://id:a/hush@b", "https://h/a?sig=hush"],
)
def test_credentials_are_hidden(url):
    assert "sh" not in redact(f"cannot read {url} today")
