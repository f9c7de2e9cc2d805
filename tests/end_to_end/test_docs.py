"""The manual's examples run, and so do the example configs and the plug-in."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hca_core.methods import configure
from hca_flows.config import read_config, split_config
from hca_flows.evaluation.nightly.config import NightlyConfig
from hca_flows.options import Options
from support import computed, hca, hca_json, make_dataset

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "flows/examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page):
    make_dataset("data", 2)
    for source, copy in ("images", "photos"), ("masks", "maps/A"), ("masks", "maps/B"):
        shutil.copytree(f"data/{source}", copy)
    Path("nightly.toml").write_text("out = 'nights'\n[datasets.d]\nimages = 'data'\n[methods.sf]")
    text = page.read_text()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python":
            subprocess.run([sys.executable, "-c", code], check=True)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("hca "):
                hca(*shlex.split(line, comments=True)[1:])
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


@pytest.mark.parametrize("name", ["slurm", "shared-server", "hca-literal", "hca-journal"])
def test_example_configs_are_valid(name):
    options, settings = split_config(read_config(EXAMPLES / f"{name}.toml"), ["method"])
    method = options.pop("method", "hca")
    assert (Options().updated(options), configure(method, settings)) != (
        Options(),
        configure(method),
    )


def test_the_nightly_example_is_valid():
    assert list(NightlyConfig.read(EXAMPLES / "nightly.toml").graphs) == [
        "hca-self",
        "dino-10-steps",
    ]


def test_a_plug_in_is_named_cached_and_swept(dataset, tmp_path):
    install = "install", "--quiet", "--target", "site", EXAMPLES / "plugin"
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    found = {"PYTHONPATH": str(tmp_path / "site")}
    first = hca_json("run", dataset, "--out", "out", "--method", "hca-resnet", **found)
    assert first["metrics"]["hca-resnet"]["max_f"] > 0.8
    varied = "--method", "hca-resnet", "--vary", "sca.steps=10,20"
    assert "features" not in computed(
        hca_json("sweep", dataset, "--out", "swept", *varied, **found)
    )
