import json
import os
import subprocess
import sys
import uuid

import pillow_heif
import pytest

from hca_flows.runtime.services.environment import NO_PHONING_HOME
from hca_flows.runtime.services.supervised import ONE_THREAD
from servers import http_server
from support import free_port, is_listening, make_dataset, program, require, wait_until

os.environ.update(ONE_THREAD | NO_PHONING_HOME)
pillow_heif.register_heif_opener()  # for the tests that save HEIC
S3_SECRET = "s3cret-for-the-tests"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, without the developer's store or Prefect server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / ".prefect"))
    for name in "HCA_STORE", "PREFECT_API_URL", "HCA_WEBHOOK", "HCA_PING":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def dataset(tmp_path):
    return make_dataset(tmp_path / "data", 4)


@pytest.fixture(scope="session")
def s3():
    """A real S3 server on loopback, with a bucket called ``bucket``."""
    import s3fs

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", S3_SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            wait_until(lambda: is_listening(port))
            filesystem = s3fs.S3FileSystem(use_listings_cache=False)
            filesystem.mkdir("bucket")
            yield filesystem
        finally:
            server.kill()


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path):
    if request.param == "local":
        return str(tmp_path / "store")
    request.getfixturevalue("s3")
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def webhook(monkeypatch):
    """The messages that nights have sent, by path: ``/hush`` for the webhook, and ``/ping``."""
    received = {"/hush": [], "/ping": []}

    def receive(request, body):
        received[request.path].append(json.loads(body))
        return 204, {}, b""

    with http_server(receive) as url:
        monkeypatch.setenv("HCA_WEBHOOK", f"{url}/hush")
        monkeypatch.setenv("HCA_PING", f"{url}/ping")
        yield received


@pytest.fixture
def small_disk(tmp_path):
    """An empty disk, and a function that gives it a size such as ``64k``."""
    require(os.geteuid() == 0, "needs root, to mount a small disk")
    mount, disk = program("mount"), tmp_path / "disk"
    disk.mkdir()
    subprocess.run([mount, "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], check=True)
    yield disk, lambda size: subprocess.run([mount, "-o", f"remount,size={size}", disk], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield chromium
        chromium.close()
