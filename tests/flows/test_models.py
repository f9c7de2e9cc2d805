"""A user's own network as a method, in each format."""

import copy
import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tiny_networks
from containers import members_of, samples, write_tar
from hca_core import SettingsError, WeightsError, saliency
from hca_flows import evaluate, fuse, refine, run, sweep
from hca_flows.evaluation.nightly.night import run_night
from support import computed, hca, hca_json, load, make_dataset, scene
from tiny_networks import STYLES, Wrapped, as_input, plain_map, untrained

SIDE = 64
EXAMPLE = (torch.zeros(1, 3, SIDE, SIDE),)


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    network, pairs = untrained(), [scene(seed, (SIDE, SIDE)) for seed in range(100, 124)]
    pixels = torch.stack([as_input(Image.fromarray(photo), SIDE) for photo, _ in pairs])
    masks = torch.tensor(np.array([mask for _, mask in pairs]))[:, None].float()
    optimiser = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(pixels), masks).backward()
        optimiser.step()
    return network.eval()


def worse(network):
    network = copy.deepcopy(network)
    network[3].bias.data += 30
    return network


def export(network, path, example=EXAMPLE, **options):
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".onnx"):
        torch.onnx.export(network, example, path, verbose=False, **options)
    else:
        torch.export.save(torch.export.export(network, example, **options), path)
    return path


def assert_is_plain(found, network, photo, side=SIDE):
    errors = np.abs(found - plain_map(network, Image.fromarray(photo), side))
    assert errors.mean() < 0.1
    assert errors.max() < 8  # Pillow's and torch's resizing round differently


def test_each_format_is_compared_with_the_default_on_two_datasets(trained, dataset):
    """With configs alone, from another folder, and without PYTHONPATH."""
    make_dataset("more", 2, first=10, shape=(90, 60))
    export(trained, "job/net.onnx")
    export(trained, "job/net.pt2")
    shutil.copy(tiny_networks.__file__, "job/mine.py")
    wrapped = {f"module.{name}": tensor for name, tensor in trained.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, "job/net.pth")
    Path("job/eval.toml").write_text(
        "[datasets.one]\nimages = '../data'\n[datasets.two]\nimages = '../more'\n"
        "[methods.hca-self]\n[methods.onnx]\nmethod = 'net.onnx'\n"
        "[methods.exported]\nmethod = 'net.pt2'\n[methods.built]\n"
        f"method = 'mine:untrained'\nmodel = {{weights = 'net.pth', size = {SIDE}}}"
    )
    found = hca_json("eval", "--config", "job/eval.toml", "--out", "tables", PYTHONPATH="")
    assert len(found["metrics"]) == 8
    for name in "one/onnx", "one/exported", "one/built", "two/onnx", "two/built":
        assert found["metrics"][name]["iou"] > 0.9
    summary = run(dataset, "out", method="job/net.onnx", export=["cutout"])
    assert "model" not in computed(summary)
    assert_is_plain(load("out/0001.png"), trained, load(dataset / "images/0001.jpg"))


@pytest.mark.parametrize("style", STYLES)
def test_the_fields_outputs_need_no_settings(trained, style):
    photo, network = scene(1)[0], Wrapped(trained, STYLES[style]).eval()
    assert_is_plain(255 * saliency(photo, export(network, "net.pt2")), trained, photo)


def test_sizes_and_batches_that_are_fixed_or_free(trained):
    photo, any_size = scene(1)[0], torch.export.Dim.AUTO
    export(trained, "four.pt2", (torch.zeros(4, 3, SIDE, SIDE),))
    export(trained, "free.pt2", dynamic_shapes=({2: any_size, 3: any_size},))
    assert_is_plain(255 * saliency(photo, "four.pt2"), trained, photo)
    assert_is_plain(255 * saliency(photo, "free.pt2"), trained, photo, 320)
    assert_is_plain(
        255 * saliency(photo, "free.pt2", settings={"model.size": 48}), trained, photo, 48
    )


@pytest.mark.parametrize(
    ("give", "settings", "named"),
    [
        (lambda logits: logits, {"model.activation": "none"}, "model.activation"),
        (torch.sigmoid, {"model.activation": "sigmoid"}, "model.activation"),
        (lambda logits: 255 * logits.sigmoid(), {}, "model.activation"),
        (torch.tanh, {}, "model.activation"),
        (lambda logits: torch.cat([-logits, logits], 1), {}, "model.output"),
        (STYLES["U2Net"], {"model.output": 2}, "model.output"),
        (torch.sigmoid, {"model.size": 100}, "model.size"),
    ],
)
def test_output_that_does_not_fit_names_the_setting(trained, give, settings, named):
    with pytest.raises(SettingsError, match=named):
        saliency(scene(1)[0], export(Wrapped(trained, give).eval(), "net.pt2"), settings=settings)


def test_files_that_would_give_wrong_maps_are_refused(trained):
    photo = scene(1)[0]
    with pytest.raises(WeightsError, match="training mode"):
        saliency(photo, export(copy.deepcopy(trained).train(), "net.pt2"))
    torch.save(trained[:2].state_dict(), "half.pth")
    with pytest.raises(WeightsError, match=r"model\.weights.*Missing key"):
        saliency(photo, "tiny_networks:untrained", settings={"model.weights": "half.pth"})
    with pytest.raises(SettingsError, match="my_module:build"):
        saliency(photo, "half.pth")
    Path("faulty.py").write_text("def build():\n    return {}['oops']")
    assert "faulty.py, line 2" in hca("demo", "--method", "faulty:build", status=2).stderr


def test_the_content_is_in_the_key_and_the_name_is_not(trained, dataset):
    def reruns(method, **settings):
        return "model" in computed(run(dataset, method=method, settings=settings, quiet=True))

    wide = torch.nn.Sequential(trained, torch.nn.Conv2d(1, 1, 25, padding=12)).eval()
    assert reruns(export(wide, "a/net.onnx"))
    assert not reruns(shutil.copytree("a", "b") + "/net.onnx")
    weights = np.fromfile("b/net.onnx.data", np.float32)
    (weights / 2).tofile("b/net.onnx.data")
    assert reruns("b/net.onnx")

    assert reruns(trained, model={"size": SIDE})
    assert not reruns(copy.deepcopy(trained), model={"size": SIDE})
    assert reruns(worse(trained), model={"size": SIDE})


@pytest.mark.slow
def test_a_builders_code_and_own_weights_are_in_the_key(trained, dataset):
    def reruns():
        return "model" in computed(
            hca_json("run", dataset, "--out", "out", "--method", "own:build")
        )

    source = "import torch, tiny_networks\ndef build():\n    net = tiny_networks.untrained()\n"
    source += "    net.load_state_dict(torch.load('hidden.pt'))\n    return net\n"
    Path("own.py").write_text(source)
    torch.save(trained.state_dict(), "hidden.pt")
    assert reruns()
    assert not reruns()
    torch.save(worse(trained).state_dict(), "hidden.pt")
    assert reruns()
    Path("own.py").write_text(source.replace("return net", "return net.append(torch.nn.Sigmoid())"))
    assert reruns()


def test_shards_sweeps_refining_and_fusing(trained, dataset):
    model = export(trained, "net.pt2")
    run(write_tar("a.tar", samples(range(2))), "shards", method=model, min_confidence=0.5)
    assert list(members_of("shards/a.tar")) == ["0000.saliency.png", "0001.saliency.png"]
    assert len(sweep(dataset, {"model.std": [0.2, 1]}, method=model).metrics) == 2
    refined = refine(dataset, model, "refined", method="bsca")
    assert list(refined.metrics) == ["refine", model]
    assert refined.metrics["refine"]["max_f"] > 0.8
    fused = fuse([model, "refined"], "fused", images=dataset, method="bsca")
    assert "model" not in computed(fused)
    assert fused.metrics["fuse"]["max_f"] > 0.8


def test_a_folder_of_checkpoints_is_plotted_in_order(trained, dataset):
    for step, network in (10, trained), (9, worse(trained)):
        export(network, f"checkpoints/step_{step}.pt2")
    evaluate("checkpoints", dataset, "out", method="sf")
    with Path("out/checkpoints.csv").open() as file:
        first, second = csv.DictReader(file)
    assert (first["checkpoint"], second["checkpoint"]) == ("step_9.pt2", "step_10.pt2")
    assert float(first["mae"]) > float(second["mae"])
    assert "step_10.pt2" in Path("out/checkpoints.svg").read_text()


@pytest.mark.slow
def test_a_worse_or_half_written_checkpoint_fails_the_night_by_name(trained, dataset, webhook):
    Path("n.toml").write_text(
        "out = 'nights'\n[datasets.d]\nimages = 'data'\n[methods.m]\nmethod = 'checkpoints/*.pt2'"
    )
    os.utime(export(trained, "checkpoints/z.pt2"), (0, 0))
    assert not run_night("n.toml").regressions
    export(worse(trained), "checkpoints/b.pt2")
    assert "checkpoints/b.pt2" in hca("nightly", "n.toml", "--once", status=3).stderr
    assert "checkpoints/b.pt2" in str(webhook["/hush"][0]["regressions"])
    Path("checkpoints/c.pt2").write_bytes(Path("checkpoints/b.pt2").read_bytes()[:3000])
    assert "c.pt2 is not a whole" in hca("nightly", "n.toml", "--once", status=2).stderr
    assert webhook["/hush"][1]["verdict"] == "broke off"
