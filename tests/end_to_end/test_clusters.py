"""Clusters made of real schedulers, workers and servers."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import s3fs
from distributed import Client

import hca_core
from hca_flows import run
from servers import Network, ask, background, kill_group, prefect_on_postgresql, python
from support import (
    free_port,
    hca,
    hca_json,
    is_listening,
    load,
    make_dataset,
    maps_in,
    program,
    require,
    snapshot,
    start_hca,
    wait_until,
)

SECRET = "a-secret-of-the-cluster"
QUIET = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def scheduler(host, port):
    return python("dask", "scheduler", "--host", host, "--port", port, *QUIET)


def worker(address, host, *more):
    return python(
        "dask", "worker", address, "--host", host, "--nthreads", 1, "--no-nanny", *QUIET, *more
    )


def wait_for_workers(address, count):
    with Client(address, timeout=60, set_as_default=False) as client:
        wait_until(lambda: len(client.nthreads()) == count)


@pytest.fixture(scope="module")
def network():
    with Network() as hosts:
        for number in range(2, 6):
            hosts.add_host(number)
        yield hosts


@pytest.fixture(scope="module")
def api(network):
    with prefect_on_postgresql(network.GATEWAY) as url:
        yield url


@pytest.fixture
def bucket(network):
    port = free_port()
    endpoint = f"http://{network.GATEWAY}:{port}"
    with background(*python("moto.server", "-H", network.GATEWAY, "-p", port)):
        wait_until(lambda: is_listening(port, network.GATEWAY))
        files = s3fs.S3FileSystem(
            endpoint_url=endpoint, key="k", secret=SECRET, use_listings_cache=False
        )
        files.mkdir("bucket")
        yield (
            files,
            {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": "k",
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_EC2_METADATA_DISABLED": "true",
            },
        )


def test_hosts_without_a_shared_folder_lose_a_worker_and_a_link(network, api, bucket, tmp_path):
    files, aws = bucket
    local = run(make_dataset("data", 40), "expected")
    files.put("data", "bucket/data", recursive=True)
    address = f"tcp://{network.address(2)}:8786"
    impatient = {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "20s"}
    arguments = "run", "s3://bucket/data", "--out", "out", "--scheduler", address, "--batch-size", 2

    with ExitStack() as stack:

        def start(host, *command, **more):
            return stack.enter_context(
                background(*network.on(host, tmp_path, *command), **aws, **more)
            )

        start(2, *scheduler(network.address(2), 8786), **impatient)
        first, _ = (start(host, *worker(address, network.address(host))) for host in (3, 4))
        wait_for_workers(address, 2)
        refusal = hca(*arguments, status=2, PREFECT_API_URL=api, **aws).stderr
        assert f"worker tcp://{network.address(3)}" in refusal
        assert f"cannot see the store {tmp_path}/.hca" in refusal

        process = start_hca(
            *arguments, "--store", "s3://bucket/store", "--json", PREFECT_API_URL=api, **aws
        )
        wait_until(lambda: maps_in("out") or process.poll() is not None)
        kill_group(first)
        start(5, *worker(address, network.address(5)))
        network.cut(4)
        assert len(maps_in("out")) < 40
        output, errors = process.communicate(timeout=300)

    assert process.returncode == 0, errors
    assert maps_in("out") == maps_in("expected")
    assert json.loads(output)["metrics"] == {k: pytest.approx(v) for k, v in local.metrics.items()}
    (flow_run,) = (each for each in ask(api, "flow_runs") if each["state_type"] == "COMPLETED")
    assert flow_run["name"] == "run · 40 images"
    # Any batch will do, since the lost workers take their last reports with them.
    assert any(re.fullmatch(r"cca · \d+ – \d+", each["name"]) for each in ask(api, "task_runs"))
    artifacts = {
        each["description"]: each["data"]
        for each in ask(api, "artifacts")
        if each["flow_run_id"] == flow_run["id"]
    }
    assert artifacts["Images done"] == 100
    assert "max F" in artifacts["Scores"]
    written = [*snapshot("out").values(), *files.cat(files.find("bucket/store/runs")).values()]
    assert SECRET.encode() not in b"".join(written) + (errors + json.dumps(flow_run)).encode()


@contextmanager
def loopback_cluster(*workers, **environment):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        stack.enter_context(background(*scheduler("127.0.0.1", port)))
        for more in workers:
            stack.enter_context(background(*worker(address, "127.0.0.1", *more), **environment))
        wait_for_workers(address, len(workers))
        yield address


def test_networks_go_to_gpu_workers(dataset, api):
    with loopback_cluster([], ["--resources", "GPU=1"]) as address:
        arguments = "--method", "plugins:Placement", "--scheduler", address, "--batch-size", 1
        hca("run", dataset, "--out", "out", *arguments, PREFECT_API_URL=api)
    assert [load(path).min() for path in Path("out").glob("*.png")] == [255] * 4


def test_a_worker_with_other_code_is_named(dataset, api):
    shutil.copytree(Path(hca_core.__file__).parent, "other/hca_core")
    with Path("other/hca_core/superpixels.py").open("a") as file:
        file.write("OTHER = 1\n")
    with loopback_cluster([], PYTHONPATH=str(Path("other").absolute())) as address:
        arguments = "run", dataset, "--out", "out", "--method", "sf", "--scheduler", address
        errors = hca(*arguments, status=2, PREFECT_API_URL=api).stderr
    assert "has other code than the client: hca_core.superpixels" in errors


def test_a_cluster_without_workers_is_not_waited_for_ever(dataset):
    Path("run.toml").write_text("cluster.wait_seconds = 1")
    with loopback_cluster() as address:
        arguments = "run", dataset, "--out", "out", "--scheduler", address, "--config", "run.toml"
        assert "no worker" in hca(*arguments, status=4).stderr


def test_an_unreachable_server_is_named_without_its_password(dataset):
    url = f"http://me:{SECRET}@127.0.0.1:{free_port()}/api"
    errors = hca(
        "run", dataset, "--out", "out", "--method", "sf", status=2, PREFECT_API_URL=url
    ).stderr
    assert "cannot reach the Prefect server http://***@127.0.0.1" in errors
    assert SECRET not in errors


@pytest.fixture
def slurm(tmp_path):
    require(os.geteuid() == 0, "needs root, to run SLURM")
    host, config, socket_path = (
        socket.gethostname().partition(".")[0],
        tmp_path / "slurm.conf",
        f"/tmp/munge{free_port()}",
    )
    Path("key").write_bytes(SECRET.encode() * 4)
    config.write_text(
        f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\n"
        f"SlurmctldPort={free_port()}\nSlurmdPort={free_port()}\n"
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n"
        f"AuthInfo=socket={socket_path}\nStateSaveLocation={tmp_path}\nSlurmdSpoolDir={tmp_path}\n"
        f"SlurmctldPidFile={tmp_path}/c.pid\nSlurmdPidFile={tmp_path}/d.pid\n"
        "ProctrackType=proctrack/pgid\nMpiDefault=none\nSlurmdParameters=config_overrides\n"
        f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000\n"
        f"PartitionName=all Nodes={host} Default=YES\n"
    )
    found = {"SLURM_CONF": str(config)}
    munge = (
        "-F",
        "-f",
        f"--key-file={tmp_path}/key",
        f"--socket={socket_path}",
        f"--pid-file={tmp_path}/m.pid",
    )

    def answer(*command):
        return subprocess.run(
            command, env={**os.environ, **found}, capture_output=True, text=True
        ).stdout

    with background(program("munged"), *munge, f"--seed-file={tmp_path}/seed", log="munged.log"):
        wait_until(Path(socket_path).exists, seconds=20)
        with (
            background(program("slurmctld"), "-D", log="slurmctld.log", **found),
            background(program("slurmd"), "-D", log="slurmd.log", **found),
        ):
            wait_until(lambda: "idle" in answer("sinfo"), seconds=40)
            yield found
            wait_until(lambda: not answer("squeue", "--noheader"), seconds=60)


ON_SLURM = (
    "[cluster]\nkind = 'slurm'\nwait_seconds = 90\n"
    "[cluster.arguments]\ncores = 1\nmemory = '4GB'\ninterface = 'lo'\n"
    "worker_extra_args = ['--dashboard-address', '127.0.0.1:0']\n"
)


def test_slurm(dataset, api, slurm):
    Path("slurm.toml").write_text(ON_SLURM)
    local = run(dataset, "expected", method="sf", store="local")
    arguments = "run", dataset, "--out", "out", "--method", "sf", "--config", "slurm.toml"
    assert hca_json(*arguments, PREFECT_API_URL=api, **slurm)["metrics"] == local.metrics
    assert maps_in("out") == maps_in("expected")
    (log,) = Path().glob("slurm-*.out")
    assert "never awaited" not in log.read_text()


def test_a_plug_ins_nights_on_slurm(dataset, api, slurm):
    for gain, status in (1, 0), (0, 3):
        Path("nightly.toml").write_text(
            f"out = 'out'\n{ON_SLURM}[datasets.discs]\nimages = 'data'\n"
            f"[methods.mine]\nmethod = 'plugins:Contrast'\ncontrast.gain = {gain}\n"
        )
        night = hca(
            "nightly", "nightly.toml", "--once", status=status, PREFECT_API_URL=api, **slurm
        )
    assert "settings: contrast.gain 1 → 0" in night.stderr
    assert len(list(Path().glob("slurm-*.out"))) == 2
