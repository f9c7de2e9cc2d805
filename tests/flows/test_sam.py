"""``hca-sam``, and its prompts."""

import io
import json
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.torch
import skimage.data
import torch

from containers import encoded, write_tar
from hca_core import SettingsError, predict
from hca_core.backbones import sam
from hca_core.methods import configure
from hca_core.network import normalised
from hca_core.postprocess.objects import SPECK
from hca_core.resizing import resize
from hca_core.weights import locate_weights
from hca_flows import run
from hca_storage import InputError
from hca_storage.datasets.prompt_files import read_prompts
from hca_storage.files.locations import File
from support import computed, iou, load, pair, save

PHOTO, LEFT, RIGHT = pair(gap=60)
QUICK = {"method": "hca-sam", "quality": "fast"}
HEADER = "image,x,y,width,height,label\n"
RIGHT_BOX = "215,70,100,100,"


def test_our_calls_give_the_masks_of_transformers_own():
    photo, side = resize(skimage.data.astronaut(), (256, 256)), 256
    model = sam._model("tiny").eval()
    weights = safetensors.torch.load_file(locate_weights(sam.WEIGHTS))
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    model.backbone_feature_sizes = [[side // n] * 2 for n in (4, 8, 16)]
    model.prompt_encoder.image_embedding_size = side // 16, side // 16
    box, point = np.array([[0.04, 0.03], [0.72, 1]]), np.array([[0.3, 0.6]])
    with torch.inference_mode():
        theirs = model(
            normalised(torch.tensor(photo)[None], model),
            input_boxes=torch.tensor(box * 1024 - 0.5).float().view(1, 1, 4),
            input_points=torch.tensor(point * 1024 - 0.5).float().view(1, 1, 1, 2),
        )
    settings = sam.SamSettings(side=side, precision="float32")
    (embedding,) = sam.sam_embedding.function(settings, [{"pixels": photo}], "cpu")
    masks, qualities = sam.MaskDecoder(settings, embedding, "cpu")(
        sam.Prompt(box, point, np.ones(1))
    )
    assert np.abs(masks - theirs.pred_masks[0, 0].numpy()).mean() < 0.05
    assert qualities == pytest.approx(theirs.iou_scores[0, 0].numpy(), abs=0.01)


def test_touching_objects_are_told_apart():
    photo, left, right = pair(gap=-6)
    (ours,), (drawn,) = predict([photo]), predict([photo], "hca-sam")
    assert (len(ours.objects), len(drawn.objects)) == (1, 2)
    assert iou(drawn.map > 0.5, left | right) > 0.95
    areas = [each.area for each in sorted(drawn.objects, key=lambda each: each.box)]
    assert areas == pytest.approx([(left & ~right).sum(), right.sum()], rel=0.1)


def test_a_prompt_recomputes_its_photo_alone_and_no_encoder():
    for name, photo in ("a", PHOTO), ("b", PHOTO[::-1]), ("c", PHOTO[:, ::-1]):
        save(f"in/{name}.png", photo)
    run("in", "out", export=["coco"], **QUICK)
    assert iou(load("out/a.png") > 127, LEFT | RIGHT) > 0.9
    rows = {
        f"a.png,{RIGHT_BOX}": RIGHT,
        "a,105,120,,,in": LEFT,
        "in/a.png,105,120,,,out": RIGHT,
    }
    for row, wanted in rows.items():
        Path("prompts.csv").write_text(f"{HEADER}{row}\n")
        summary = run("in", "out", prompts="prompts.csv", export=["coco"], **QUICK)
        assert set(computed(summary).values()) == {1} and summary.written == 1
        assert not computed(summary).keys() & {"embedding", "features", "finish"}
        assert iou(load("out/a.png") > 127, wanted) > 0.9
    assert len(json.loads(Path("out/coco.json").read_text())["annotations"]) == 5

    Path("prompts.csv").write_text(f"{HEADER}b.png,900,10,20,20,\n")
    (failure,) = run("in", "out", prompts="prompts.csv", export=["coco"], **QUICK).failed
    assert failure["file"] == "b.png"
    assert failure["reason"].endswith("prompts.csv: a prompt lies outside the photo of 360 × 240")


def test_a_prompted_object_counts_however_small_it_is():
    photo = cv2.circle(PHOTO.copy(), (180, 30), 4, (250, 240, 60), -1)
    save("in/a.png", photo)
    Path("prompts.csv").write_text(f"{HEADER}a.png,{RIGHT_BOX}\na.png,175,25,11,11,\n")
    run("in", "out", method="hca-sam", prompts="prompts.csv", export=["coco", "cutout"])
    _, small = json.loads(Path("out/coco.json").read_text())["annotations"]
    assert small["bbox"] == pytest.approx([176, 26, 9, 9], abs=2)
    assert small["area"] < SPECK * photo[..., 0].size
    assert load("out/cutouts/a.png")[30, 180, 3] > 200


def test_prompts_reach_a_shard_that_was_already_done():
    write_tar("s.tar", {"a.png": encoded(PHOTO)})
    run("s.tar", "out", **QUICK)
    Path("prompts.csv").write_text(f"{HEADER}a.png,{RIGHT_BOX}\n")
    run("s.tar", "out", prompts="prompts.csv", **QUICK)
    with tarfile.open("out/s.tar") as shard:
        assert iou(load(io.BytesIO(shard.extractfile("a.saliency.png").read())) > 127, RIGHT) > 0.9


def rows_for(text, *photos, encoding="utf-8"):
    Path("prompts").write_bytes(text.encode(encoding))
    files = read_prompts("prompts").files_for([File("/set", name, "") for name in photos])
    return [json.loads(file.content) for file in files]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,x,y,width,height\na b.jpg,10.5,20,30,40\n", "utf-8"),
        ("File;X;Y;W;H\r\n\r\na b.jpg; 10,5;20;30;40;\r\n;;;;\r\n", "utf-8-sig"),
        ("filename\txmin\tymin\txmax\tymax\nC:\\set\\A B.JPG\t10.5\t20\t40.5\t60", "utf-16"),
        ("filename,width,height,xmin,ymin,xmax,ymax\n./a b,640,480,10.5,20,40.5,60", "utf-8"),
        (
            '{"images": [{"id": 7, "file_name": "set/a b.jpg"}], '
            '"annotations": [{"image_id": 7, "bbox": [10.5, 20, 30, 40]}]}',
            "utf-8-sig",
        ),
    ],
)
def test_a_box_as_people_save_it(text, encoding):
    assert rows_for(text, "a b.jpg", "b.jpg", encoding=encoding) == [
        [[0, -1, 10.5, 20, 40.5, 60]],
        [],
    ]


def test_points_join_the_box_around_them_in_any_order():
    rows = ["a,0,0,50,50,", "a,20,20,,,in", "a,80,80,,,in", "a,5,5,,,out"]
    (forward,), (backward,) = (rows_for(HEADER + "\n".join(r), "a.jpg") for r in (rows, rows[::-1]))
    assert forward == backward
    assert [row[:3] for row in forward] == [
        [0, -1, 0],
        [0, 0, 5],
        [0, 1, 20],
        [1, 0, 5],
        [1, 1, 80],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,1,2,3,4", "needs a header"),
        (f"{HEADER}a,5,5,,,\na,5,x,,,", "line 3: y must be a number, not 'x'"),
        (f"{HEADER}a,5,5,nan,4,", "width must be a number"),
        (f"{HEADER}a,5,5,0,4,", "is empty"),
        (f"{HEADER}a,5,5,,,dog", "in or out, not 'dog'"),
        (f"{HEADER}a,0.1,0.2,0.5,0.5,", "give pixels"),
        (f"{HEADER}c,5,5,,,", "c fits several photos"),
        ('[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "COCO needs images"),
    ],
)
def test_faulty_prompts_are_named(text, message):
    with pytest.raises(InputError, match=f"prompts.*{message}"):
        rows_for(text, "a.jpg", "x/c.jpg", "y/c.jpg")


def test_prompts_need_sam_and_sam_needs_its_extra(dataset, monkeypatch):
    Path("prompts.csv").write_text(f"{HEADER}other.jpg,5,5,,,")
    with pytest.raises(InputError, match="needs --method hca-sam"):
        run(dataset, prompts="prompts.csv")
    with pytest.raises(InputError, match=r"such as other\.jpg; ours are like 0000\.jpg"):
        run(dataset, prompts="prompts.csv", **QUICK)
    monkeypatch.setattr("hca_core.methods.hca_sam.find_spec", lambda name: None)
    with pytest.raises(SettingsError, match=r"hca-saliency\[sam\]"):
        configure("hca-sam").graph()
