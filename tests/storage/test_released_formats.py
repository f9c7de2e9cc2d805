"""What users stored with a release must open, whole, in every later one."""

import shutil
from pathlib import Path

from hca_storage import open_store
from hca_storage.store.history import History
from hca_storage.store.upkeep import status, verify
from support import load

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_format_1():
    shutil.unpack_archive(FIXTURES / "store-format-1.tar.gz", filter="data")
    store = open_store("store")
    assert verify(store.folder) == {"results": 18, "damaged": []}
    assert [run["state"] for run in status(store.folder)["runs"]] == ["done", "done"]
    for name in "0000", "0001":
        assert (store.get(name, "finish") == load(f"maps/{name}.png")).all()
        assert store.get(name, "features")["pool5"].shape == (2, 2, 512)
    assert store.runs()[0]["failed"] == [{"file": "empty.jpg", "reason": "empty file"}]
    history = History(store.folder, "nightly")
    assert list(history.baseline()["discs/hca"]["images"]) == ["0000", "0001"]
    assert len(history.nights()) == 1
