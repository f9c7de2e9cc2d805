"""A key changes when the result can, and an expensive result's key changes for nothing else."""

import ast
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import hca_core
import hca_flows
import hca_storage
import released_stages
from hca_core.basics import hardware
from hca_core.stage import Stage
from hca_flows import run
from hca_flows.plan.code import released
from hca_flows.plan.fingerprint import fingerprint
from hca_flows.plan.sources import Definition, on_disk
from hca_flows.runtime.resolving import choose_precision
from hca_storage import open_store
from support import TESTS, computed, hca_json, load, make_dataset, maps_in

RELOCK = "run `make lock`, and list any new versions in the changelog"


def all_modules(*packages):
    found = (pkgutil.walk_packages(each.__path__, f"{each.__name__}.") for each in packages)
    return [module.name for each in found for module in each if "__main__" not in module.name]


def test_the_lock_describes_every_stage_as_it_is():
    reference = released_stages.read_reference()
    calls = list(released_stages.compute(reference))
    assert released_stages.changed_functions(calls, reference) == set(), RELOCK
    assert reference.keys() == {name for _, name, _ in calls}, RELOCK
    functions = {function for function, _, _ in calls}
    members = (vars(importlib.import_module(name)).values() for name in all_modules(hca_core))
    stages = {each.function for values in members for each in values if isinstance(each, Stage)}
    assert stages <= functions, "add the new stage to released_stages.graphs"
    assert len({function.__name__ for function in functions}) == len(functions)
    digests = {function.__name__: fingerprint(function).digest for function in functions}
    assert digests == {name: entry["fingerprint"] for name, entry in released().items()}, RELOCK


def test_the_key_of_the_default_features_is_the_released_one(dataset):
    """A new setting would change it, and cost every user their features."""
    run(dataset / "images/0000.jpg", settings={"features.precision": "float32"})
    (step,) = (each for each in open_store().runs()[0]["steps"] if each["stage"] == "features")
    assert step["recipe"] == "features-61b28b904b163df5e1af"


def test_a_definitions_digest_is_the_same_in_every_python():
    """Python 3.12 added fields to the tree, and both parses and prints f-strings differently."""
    source = "def f(a, *, b=None):\n    return f\"{a['x']:>{b}}\", lambda: (a, b)\nclass C: pass"
    assert Definition(tuple(ast.parse(source).body)).digest == "77f218a51f872f3ee5c368058bc57f4e"


def test_a_parse_that_another_thread_upsets_is_tried_again(monkeypatch):
    Path("upset.py").write_text("def answer(): return 42")
    monkeypatch.syspath_prepend(Path.cwd())
    fault = SystemError("AST constructor recursion depth mismatch")
    with mock.patch("ast.parse", side_effect=[fault, ast.parse("def answer(): return 42")]):
        assert "answer" in on_disk("upset").definitions


class Install:
    """A copy of our packages, as an upgrade or a user would change it."""

    def __init__(self, dataset):
        self.dataset, self.root = dataset, Path("install").absolute()
        for package in hca_core, hca_storage:
            shutil.copytree(package.__path__[0], self.root / package.__name__)

    def edit(self, file, old, new):
        path = self.root / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def move(self, old, new):
        (self.root / f"{old.replace('.', '/')}.py").rename(
            self.root / f"{new.replace('.', '/')}.py"
        )
        for path in self.root.rglob("*.py"):
            path.write_text(path.read_text().replace(f"{old} import", f"{new} import"))

    def upgrade(self, *libraries):
        for name in libraries:
            (folder := self.root / f"{name.replace('-', '_')}-99.1.dist-info").mkdir()
            (folder / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: {name}\nVersion: 99.1\n"
            )

    def plan(self):
        return hca_json("run", self.dataset, "--out", "out", "--dry-run", PYTHONPATH=str(self.root))


def test_an_upgrade_keeps_the_features_and_an_edit_does_not(dataset):
    run(dataset, "out")
    install = Install(dataset)
    install.move("hca_core.backbones.vit", "hca_core.backbones.transformers")
    install.move("hca_core.image.frames", "hca_core.basics.frames")
    install.move("hca_core.backbones.dinov2", "hca_core.backbones.tokens")
    install.edit("hca_core/settings.py", "did you mean", "perhaps")
    install.edit("hca_core/backbones/tokens.py", "has only", "has no more than")
    install.edit("hca_core/backbones/tokens.py", "cost_ms=200", "cost_ms=150")
    install.edit("hca_storage/images/opening.py", "empty file", "no bytes")
    install.edit(
        "hca_storage/errors.py", "class InputError", "class New(Exception): ...\nclass InputError"
    )
    install.edit("hca_core/network.py", "def as_input", "def unused(): ...\ndef as_input")
    assert computed(install.plan()) == {}

    install.upgrade(
        "torch", "timm", "numpy", "numba", "llvmlite", "pillow", "opencv-python-headless"
    )
    stages = install.plan()["stages"]
    assert stages["features"]["computed"] == 0
    assert "numpy" in next(iter(stages["superpixels"]["reasons"]))

    install.edit("hca_core/network.py", "/ 255\n    levels", "/ 254\n    levels")
    assert install.plan()["stages"]["features"]["reasons"] == {"code of hca_core.network": 4}


def test_a_release_carries_a_version_over_new_code(dataset):
    run(dataset, "out", method="sf")
    install = Install(dataset)
    shutil.copytree(hca_flows.__path__[0], install.root / "hca_flows")
    shutil.copytree(TESTS, "tests", ignore=shutil.ignore_patterns("test_*"))
    install.edit(
        "hca_core/image/superpixels.py", "(scale,) = settings.scales", "[scale] = settings.scales"
    )
    install.edit("hca_core/metrics/scores.py", "BETA_SQUARED = 0.3", "BETA_SQUARED = 1")
    environment = {**os.environ, "PYTHONPATH": str(install.root)}
    said = subprocess.check_output([sys.executable, "tests/released_stages.py"], env=environment)
    assert said.strip().endswith(b"changelog: scores")
    plan = hca_json("run", dataset, "--out", "out", "--method", "sf", "--dry-run", **environment)
    assert computed(plan) == {"scores": 4}
    assert next(iter(plan["stages"]["scores"]["reasons"])).startswith("scores version")


SETTINGS = """
from hca_core.settings import Settings

class Level(Settings):
    base: int = 10
    def value(self):
        return self.base + {more}
"""


def test_a_settings_classes_code_is_in_the_key_wherever_it_lives(dataset):
    Path("painting.py").write_text(
        "from hca_core.stage import stage\n"
        "@stage('paint')\ndef paint(settings, image): return image[..., 0] * 0 + settings.value()"
    )
    Path("method.py").write_text(
        "from hca_core.method import Method\nfrom hca_core.stage import IMAGE\n"
        "from levels import Level\nfrom painting import paint\n"
        "class Paint(Method):\n    level: Level = Level()\n"
        "    def graph(self): return paint(self.level, image=IMAGE)"
    )
    for more in 1, 100:
        Path("levels.py").write_text(SETTINGS.format(more=more))
        hca_json("run", dataset, "--out", "out", "--method", "method:Paint")
        assert load("out/0000.png").max() == 10 + more


@pytest.mark.parametrize("method", ["plugins:Scribbling", "plugins:ScribblingWithTorch"])
def test_a_stage_cannot_change_what_other_methods_see(dataset, method):
    expected = run(dataset, "expected", method="plugins:Red", store="clean")
    Path("eval.toml").write_text(
        f"[datasets.d]\nimages = 'data'\n[methods.a]\nmethod = '{method}'\n"
        "[methods.b]\nmethod = 'plugins:Red'"
    )
    status = int(method == "plugins:Scribbling")
    found = hca_json("eval", "--config", "eval.toml", status=status, tracebacks=status)
    assert all("read-only" in each["reason"] for each in found["failed"])
    assert run(dataset, "out", method="plugins:Red").metrics == expected.metrics
    assert maps_in("out") == maps_in("expected")


@pytest.mark.parametrize(
    ("work", "hardware", "chosen"),
    [
        ({}, ["int8", "float32"], "int8"),
        ({"int8": 0}, None, "int8"),  # nothing to compute, so the hardware is not even asked
        ({"int8": 1}, ["bfloat16", "float32"], "bfloat16"),  # a GPU never emulates
        ({"bfloat16": 1}, ["int8", "float32"], "int8"),  # nor does a CPU
        ({"float32": 10}, ["bfloat16", "float32"], "float32"),
        ({"float32": 90}, ["bfloat16", "float32"], "bfloat16"),
    ],
)
def test_auto_precision(work, hardware, chosen):
    assert choose_precision(work, 100, lambda: hardware) == chosen


def test_a_store_does_not_bind_the_next_machine_to_its_precision(monkeypatch):
    def precision_of_a_run():
        run("data", settings={"features.patches": 64})
        return open_store().runs()[0]["steps"][-1]["parts"]["features.precision"]

    make_dataset("data", 1)
    monkeypatch.setattr(hardware, "cpu_has", {"avx2"}.__contains__)
    assert precision_of_a_run() == ["int8"]
    monkeypatch.setattr(hardware, "cpu_has", set().__contains__)
    assert precision_of_a_run() == ["int8"]  # all is stored
    make_dataset("data", 1, first=1)
    assert precision_of_a_run() == ["float32"]


def test_no_import_changes_the_users_program():
    modules = all_modules(hca_core, hca_storage, hca_flows)
    program = (
        "import gc, importlib, os, signal, sys\n"
        "import cv2, distributed, matplotlib, numba, prefect, torch\n"  # what they do is theirs
        "from PIL import Image\n"
        "state = lambda: (dict(os.environ), gc.get_threshold(), signal.getsignal(2), sys.path[:],\n"
        "                 Image.MAX_IMAGE_PIXELS, 'HEIF' in Image.OPEN)\n"
        "before = state()\n"
        f"for name in {modules}: importlib.import_module(name)\n"
        "assert state() == before"
    )
    ours = ("PREFECT_", "DO_NOT_TRACK")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    subprocess.run([sys.executable, "-c", program], env={**clean, "PREFECT_HOME": "."}, check=True)
