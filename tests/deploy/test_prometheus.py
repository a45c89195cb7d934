"""Prometheus itself scrapes a loaded daemon, with the configuration and the rules in deploy/."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import urlencode

from support import BIN, DEPLOY, INFER, eventually, fetch, free_port, model_folder, rewrite, run

ALERTS = DEPLOY / "prometheus/alerts.yml"


def test_the_alerts_fire_when_they_should():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_prometheus_scrapes_a_loaded_daemon(start, start_daemon, tmp_path):
    daemon, port = start_daemon("--models", model_folder(tmp_path / "models")), free_port()
    run(BIN / "tensorctl", "--connect", daemon.address, *INFER.split())
    load = "--rate 200 --duration 120 max_pool x=64x64x64 kernel=2"
    start(BIN / "tensord-bench", "--connect", daemon.address, *load.split())
    run(BIN / "tensorctl", "--connect", daemon.address, "max_pool", "x=2x2", "kernel=9", status=1)

    shutil.copy(ALERTS, tmp_path)
    configuration = rewrite(
        DEPLOY / "prometheus/prometheus.yml",
        tmp_path,
        {"127.0.0.1:7471": f"127.0.0.1:{daemon.metrics_port}", "15s": "500ms"},
    )
    start(
        "prometheus",
        f"--config.file={configuration}",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    )

    def query(expression):
        status, body = fetch(port, f"/api/v1/query?{urlencode({'query': expression})}")
        return status == 200 and json.loads(body)["data"]["result"]

    eventually(lambda: query('rate(tensord_requests_total{method="max_pool"}[1m]) > 0'))
    assert query('up{job="tensord"} == 1')
    assert query("histogram_quantile(0.5, rate(tensord_compute_seconds_bucket[1m])) > 0")
    assert query('tensord_errors_total{code="invalid_argument"} == 1')
    assert query('tensord_model_requests_total{model="means"} == 1')
    for name in re.findall(r"tensord_\w+", ALERTS.read_text()):
        assert query(name), f"an alert reads {name}, which the daemon does not have"
    run("promtool", "check", "metrics", input=fetch(daemon.metrics_port, "/metrics")[1])
