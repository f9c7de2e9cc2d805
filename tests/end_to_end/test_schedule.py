"""A schedule, served on a real Prefect server."""

import signal

import httpx
import pytest

from hca_flows.evaluation.nightly.night import run_night
from nights import CONFIG, served, verdicts, write_config
from servers import ask
from support import have_ended, running, save, scene, wait_until

pytestmark = pytest.mark.slow


def end(process, victim, how):
    family = process.children(recursive=True)
    victim.send_signal(how)
    log = process.communicate(timeout=40)[1]
    wait_until(lambda: have_ended(family), seconds=10)
    assert "Traceback" not in log
    return log


def test_a_real_schedule_catches_a_planted_regression_and_stops_on_sigterm(dataset, webhook):
    write_config()
    run_night(CONFIG)
    write_config("cron = '* * * * *'\ntimezone = 'Asia/Tokyo'", midpoint=0.01)
    with served(PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS="2") as (process, api, login, _):
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            ask(api, "flow_runs")
        wait_until(lambda: "Regression in discs/mine" in process.stderr.readline(), seconds=200)
        failed = {"state": {"type": {"any_": ["FAILED"]}}, "deployment_id": {"is_null_": False}}
        assert "Regression" in ask(api, "flow_runs", login, flow_runs=failed)[0]["state"]["message"]
        (deployment,) = ask(api, "deployments", login)
        assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
        end(process, process, signal.SIGTERM)
    assert process.returncode == 0
    assert webhook["/hush"][0]["verdict"] == "regressed"


def test_kills_are_told_of_and_later_nights_still_run(dataset, webhook):
    def told():
        return [message["error"] for message in webhook["/hush"]]

    write_config(method="plugins:Contrast")
    run_night(CONFIG)
    save("data/images/0000.jpg", scene(0)[0], quality=90)  # so that a night has work to do
    with served(CONTRAST_SECONDS="60") as (process, _, _, start_night):
        start_night()
        wait_until(lambda: verdicts()[-1] == "unfinished")
        running(process.children(recursive=True), "prefect.engine")[0].kill()
        wait_until(lambda: verdicts()[-1] == "broke off")
        assert "Crashed" in told()[0]
        start_night()
        wait_until(lambda: verdicts()[-1] == "unfinished")
        end(process, process, signal.SIGKILL)

    with served() as (process, _, _, start_night):
        start_night()
        wait_until(lambda: verdicts() == ["passed", "broke off", "broke off", "passed"])
        assert "killed" in told()[1]
        (server,) = running(
            process.children(recursive=True), "hca_flows.runtime.services.serve_prefect"
        )
        assert "our Prefect server died" in end(process, server, signal.SIGKILL)
    assert process.returncode == 4
    assert told()[2:] == ["the schedule has stopped: our Prefect server died"]
