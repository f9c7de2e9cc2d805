"""Clusters made of real schedulers, workers and servers."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
import s3fs
from distributed import Client, Security

import hca_core
from hca_flows import run
from servers import Network, ask, background, kill_group, prefect_on_postgresql, python
from strangers import assert_all_ask_for_credentials
from support import (
    free_port,
    hca,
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

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_the_last_gpu_worker_leaves(api, device):
    make_dataset("data", 8)
    Path("run.toml").write_text(f"device = '{device}'\ncluster.wait_seconds = 3\nbatch_size = 1")
    with (
        loopback_cluster([]) as address,
        background(
            *worker(address, "127.0.0.1", "--resources", "GPU=1"), CONTRAST_SECONDS="1"
        ) as gpu,
    ):
        wait_for_workers(address, 2)
        arguments = "--method", "plugins:Placement", "--scheduler", address, "--config", "run.toml"
        process = start_hca("run", "data", "--out", "out", *arguments, PREFECT_API_URL=api)
        wait_until(lambda: maps_in("out"))
        kill_group(gpu)
        errors = process.communicate(timeout=90)[1]
    if device == "auto":
        assert (process.returncode, len(maps_in("out"))) == (0, 8), errors
        assert "No GPU worker is left" in errors
    else:
        assert process.returncode == 4
        assert "has had no GPU worker" in errors


def test_a_worker_that_pauses_for_memory_is_not_waited_for_ever(api):
    make_dataset("data", 8)
    Path("run.toml").write_text("cluster.wait_seconds = 2\nbatch_size = 1")
    with loopback_cluster(["--memory-limit", "4GB"], CONTRAST_SECONDS="0.5") as address:
        arguments = "--method", "plugins:Contrast", "--scheduler", address, "--config", "run.toml"
        process = start_hca("run", "data", "--out", "out", *arguments, PREFECT_API_URL=api)
        wait_until(lambda: maps_in("out"))
        with Client(address, set_as_default=False) as client:
            client.run(
                lambda dask_worker: setattr(dask_worker.memory_manager, "memory_limit", 1000)
            )
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 4
    assert "1 paused for lack of memory" in errors


def test_a_users_cluster_with_tls(dataset, api):
    keys = Security.temporary()
    Path("cert").write_text(keys.tls_ca_file)
    Path("key").write_text(keys.tls_client_key)
    tls = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "cert"}
    for role, part in itertools.product(["CLIENT", "SCHEDULER", "WORKER"], ["cert", "key"]):
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part.upper()}"] = part
    address = f"tls://127.0.0.1:{(port := free_port())}"
    arguments = "run", dataset, "--out", "out", "--method", "sf", "--scheduler", address
    with (
        background(*scheduler("127.0.0.1", port), "--protocol", "tls", **tls),
        background(*worker(address, "127.0.0.1"), **tls),
    ):
        assert "distributed.comm.tls" in hca(*arguments, status=2, PREFECT_API_URL=api).stderr
        assert (
            f"reports to a Prefect server at {api}"
            in hca(*arguments, PREFECT_API_URL=api, **tls).stderr
        )
    assert len(maps_in("out")) == 4


def test_a_worker_with_other_code_is_named(dataset, api):
    shutil.copytree(Path(hca_core.__file__).parent, "other/hca_core")
    edited = Path("other/hca_core/image/superpixels.py")
    edited.write_text(edited.read_text().replace("slic(lab, scale,", "slic(lab, scale + 1,"))
    with loopback_cluster([], PYTHONPATH=str(Path("other").absolute())) as address:
        arguments = "run", dataset, "--out", "out", "--method", "sf", "--scheduler", address
        errors = hca(*arguments, status=2, PREFECT_API_URL=api).stderr
    assert "has other code than the client: hca_core.image.superpixels" in errors


def test_a_standing_worker_never_stores_old_code_under_a_new_key(dataset, api):
    def run_with(name, status=0):
        Path(f"{name}.py").write_text(
            "from hca_core.method import Method\nfrom hca_core.stage import IMAGE, stage\n"
            "@stage('paint')\ndef paint(image):\n    import helper\n"
            "    return image[..., 0] * 0 + helper.LEVEL\n"
            "class Paint(Method):\n    def graph(self): return paint(image=IMAGE)\n"
        )
        arguments = "--out", name, "--method", f"{name}:Paint", "--scheduler", address
        return hca("run", dataset, *arguments, status=status, PREFECT_API_URL=api).stderr

    with loopback_cluster([], PYTHONPATH=str(Path.cwd())) as address:
        Path("helper.py").write_text("LEVEL = 1")  # after the worker has started, which is fine
        run_with("first")
        Path("helper.py").write_text("LEVEL = 200")
        assert "restart it" in run_with("second", status=2)
    hca("run", dataset, "--out", "second", "--method", "second:Paint")
    assert (load("first/0000.png").max(), load("second/0000.png").max()) == (1, 200)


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
    "[cluster.arguments]\ncores = 2\nmemory = '4GB'\ninterface = 'lo'\n"
)


def test_a_slurm_job_of_two_cores_is_private_and_is_replaced_when_it_ends(api, slurm):
    Path("slurm.toml").write_text(f"{ON_SLURM}scheduler_options = {{ port = {free_port()} }}\n")
    run(make_dataset("data", 16), "expected", method="plugins:Contrast", store="local")
    arguments = "--method", "plugins:Contrast", "--config", "slurm.toml", "--batch-size", 1
    process = start_hca(
        "run",
        "data",
        "--out",
        "out",
        *arguments,
        PREFECT_API_URL=api,
        CONTRAST_SECONDS="0.7",
        **slurm,
    )
    wait_until(lambda: maps_in("out") or process.poll() is not None)
    worker = psutil.Process(int(Path("calls").read_text().split()[-1]))
    assert_all_ask_for_credentials([process, worker, worker.parent()])
    assert "PRIVATE KEY" not in " ".join(worker.parent().cmdline())
    # At its time limit a job gets the same signals.
    subprocess.run(["scancel", "--user", "root"], env={**os.environ, **slurm}, check=True)
    errors = process.communicate(timeout=150)[1]
    assert process.returncode == 0, errors
    assert maps_in("out") == maps_in("expected")
    logs = [log.read_text() for log in Path().glob("slurm-*.out")]
    assert len(logs) == 2
    assert "never awaited" not in "".join(logs)


def test_a_plug_ins_nights_on_slurm(dataset, api, slurm):
    for gain, status in (1, 0), (0, 3):
        Path("nightly.toml").write_text(
            f"out = 'out'\n{ON_SLURM}security = true\n[datasets.discs]\nimages = 'data'\n"
            f"[methods.mine]\nmethod = 'plugins:Contrast'\ncontrast.gain = {gain}\n"
        )
        night = hca(
            "nightly", "nightly.toml", "--once", status=status, PREFECT_API_URL=api, **slurm
        )
    assert "settings: contrast.gain 1 → 0" in night.stderr
    assert len(list(Path().glob("slurm-*.out"))) == 2
