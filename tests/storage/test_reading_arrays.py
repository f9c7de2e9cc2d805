"""A run's intermediates as xarray Datasets, and its table as a DataFrame."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray
import zarr

from containers import samples, write_tar
from hca_flows import run
from hca_storage import DamagedPackError, open_store
from hca_storage.store import lazy_arrays, reader
from support import computed, make_dataset, require, save


@pytest.fixture
def mixed(dataset):
    make_dataset(dataset, 2, first=4, shape=(100, 50))
    Path(dataset, "images/broken.jpg").touch()
    return dataset


def test_a_dataset_holds_what_get_gives_with_padding_that_is_no_value(mixed):
    run(mixed, settings={"features.patches": 64}, quiet=True)
    store, names = open_store(), [f"{n:04}" for n in range(6)]
    assert store.images() == [*names, "broken"]
    assert {"features", "superpixels", "finish", "scores"} <= set(store.stages())
    features, labels, maps = map(store.dataset, ["features", "superpixels", "map"])
    assert dask.is_dask_collection(features.tokens.data)
    assert features.image.values.tolist() == names
    assert labels.scale.values.tolist() == [300, 600, 1200]
    for name in "0001", "0005":
        tokens, one = store.get(name, "features")["tokens"], features.sel(image=name)
        assert np.array_equal(one.tokens[: int(one.rows), : int(one.columns)], tokens)
        assert np.allclose(one.tokens.mean(["row", "column"]), tokens.mean((0, 1)), atol=1e-4)
        padded = labels.superpixels.sel(image=name, scale=600).values
        assert np.array_equal(padded[padded >= 0], store.get(name, "superpixels", 600).ravel())
        assert maps["map"].sel(image=name).sum() == store.get(name, "finish").sum()
    assert store.dataset("measures").measures.shape == (6, 4)
    assert store.dataset("confidence").confidence.values.tolist() == list(
        store.table().confidence[:6]
    )

    features.to_zarr("features.zarr", consolidated=False)
    assert zarr.open_group("features.zarr")["tokens"].dtype == np.float32
    assert xarray.open_zarr("features.zarr", consolidated=False).equals(features)


def test_damage_is_raised_and_never_read_as_zeros(dataset):
    run(dataset, method="sf", quiet=True)
    maps = open_store().dataset("map")
    for chunk in Path(".hca/packs").rglob("c.0"):
        chunk.unlink()
    with pytest.raises(DamagedPackError):
        maps.compute()


def test_the_reader_reads_a_record_once_and_notices_new_runs(dataset, monkeypatch):
    run(dataset, method="sf", quiet=True)
    reads, read_run = [], reader.read_run
    monkeypatch.setattr(reader, "read_run", lambda *given: reads.append(1) or read_run(*given))
    store = open_store()
    for name in store.images():
        store.get(name, "map")
    assert (len(reads), store.table().iou.count()) == (1, 4)
    for number in 5, 6:
        write_tar(f"shards/{number}.tar", samples([number]))
    run("shards", method="sf", quiet=True)
    assert store.table().shard.tolist() == ["5.tar", "6.tar"]
    assert store.dataset("map").image.values.tolist() == ["0005", "0006"]
    assert pickle.loads(pickle.dumps(store)).get("0006", "map").any()


@pytest.mark.slow
def test_a_users_flow_takes_two_stages_and_goes_on(dataset):
    save(dataset / "images/odd.png", np.random.default_rng(0).integers(0, 255, (72, 96), np.uint8))
    example = Path(__file__).parents[2] / "flows/examples/own_flow.py"
    slow_start = {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "200"}
    printed = subprocess.check_output(
        [sys.executable, example, dataset], env=os.environ | slow_start
    )
    assert printed.split()[-1] == b"odd"
    assert open_store().stages() == ["features", "superpixels"]
    assert not {"features", "superpixels"} & computed(run(dataset, quiet=True)).keys()


def test_a_notebook_clusters_ecssd_by_mean_token_at_flat_memory(monkeypatch):
    ecssd = Path(os.environ.get("HCA_ECSSD", "absent"), "images")
    require(ecssd.is_dir(), "needs ECSSD, in HCA_ECSSD")
    photos = sorted(ecssd.iterdir())[:60]
    run(photos, stages=["features"], settings={"features.patches": 100}, quiet=True)
    monkeypatch.setattr(lazy_arrays, "CHUNK_BYTES", 1 << 20)
    from scipy.cluster.vq import kmeans2

    features = open_store().dataset("features")
    tracemalloc.start()
    means = features.tokens.mean(["row", "column"]).compute(scheduler="synchronous")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    centres, clusters = kmeans2(means.values, 5, minit="++", rng=0)

    assert peak < features.tokens.nbytes / 4
    assert set(clusters) == set(range(5))
    assert (means.values - centres[clusters]).var() < 0.9 * means.values.var(axis=0).mean()
