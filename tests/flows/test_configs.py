import shutil
from pathlib import Path

import pytest

from hca_core import SettingsError
from hca_core.weights import locate_weights
from hca_flows.config import read_config
from hca_flows.evaluation.nightly.config import NightlyConfig
from support import hca, hca_json, make_dataset, maps_in


def test_one_file_describes_a_job_wherever_it_is_run_from():
    make_dataset("work/data", 2)
    shutil.copy(locate_weights("shipped://msra.safetensors"), "work/own.safetensors")
    Path("work/job.toml").write_text(
        "inputs = ['data/images']\nmasks = 'data/masks'\nout = 'out'\nexport = 'binary,coco'\n"
        "[prior]\nweights = 'own.safetensors'\n"
    )
    assert "Report: " in hca("run", "--config", "work/job.toml").stdout
    assert len(maps_in("work/out")) == len(maps_in("work/out/binary")) == 2
    one = hca_json("run", "work/data/images/0001.jpg", "--out", "one", "--config", "work/job.toml")
    assert (one["scored"], list(maps_in("one"))) == (1, ["0001.png"])

    Path("work/eval.toml").write_text("maps = ['out']\nmasks = 'data'\nmask_foreground = 255")
    assert hca_json("eval", "--config", "work/eval.toml")["scored"] == 2


def test_eval_takes_a_nightly_config_and_its_relative_paths():
    make_dataset("work/data", 2)
    Path("work/n.toml").write_text(
        "out = 'out'\n[nightly]\ntolerance = 0.1\n[datasets.weights]\nimages = 'data'\n"
        "mask_foreground = 'dark'\nmaps.truth = 'data/masks'\n"
    )
    assert hca_json("eval", "--config", "work/n.toml")["metrics"]["weights/truth"]["iou"] == 0
    Path("work/m.toml").write_text("[methods.a]\nprior.weights = 'p'\nsca.weights.lab = 1")
    assert read_config("work/m.toml")["methods"]["a"] == {
        "prior": {"weights": str(Path("work/p").absolute())},
        "sca": {"weights": {"lab": 1}},
    }


@pytest.mark.parametrize(
    "line",
    [
        "method = 5",
        "quality = ['best']",
        "inputs = 5",
        "out = true",
        "masks = [1]",
        "export = 5",
        "aspect = [1]",
        "workers = 'two'",
        "cluster = 5",
        "mask_ignore = 'void'",
        "mask_foreground = 1.5",
        "sca = {steps = {a = 1}}",
    ],
)
def test_a_value_of_the_wrong_type_is_one_line_that_names_its_key(dataset, line):
    Path("job.toml").write_text(line)
    errors = hca("run", dataset, "--out", "out", "--config", "job.toml", status=2).stderr
    assert line.split()[0] in errors
    assert errors.count("\n") == 1


@pytest.mark.parametrize("line", ["datasets = 5", "methods = {a = 5}", "nightly = 5", "out = 5"])
def test_so_is_one_in_a_nightly_config(line):
    given = {"out": "out = 'out'", "datasets": "datasets.d.images = 'data'", line.split()[0]: line}
    Path("n.toml").write_text("\n".join(given.values()))
    with pytest.raises(SettingsError, match=line.split()[0]):
        NightlyConfig.read("n.toml")
