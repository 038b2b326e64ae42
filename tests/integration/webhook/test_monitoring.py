"""Metrics, alert rules and logs."""

import json
import re
import time
from pathlib import Path

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from testbed import PROJECT
from testbed.builders import objects
from testbed.servers.processes import free_port, run, wait_for
from testbed.servers.product import Webhook
from testbed.servers.tools import LOWTIDE_WEBHOOK, tool

MONITORING = PROJECT / "manifests/monitoring"
RULES = yaml.safe_load((MONITORING / "rules.yaml").read_text())
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())


def test_the_dashboards_queries_are_promql(tmp_path):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in run(tool("promtool"), "check", "rules", file).stdout


def test_the_alerts_fire_when_they_should_and_have_a_runbook_entry():
    run(tool("promtool"), "test", "rules", Path(__file__).with_name("alerts.yaml"))
    _monitor, rule = yaml.safe_load_all(run(MONITORING / "operator.sh").stdout)
    assert rule["spec"] == RULES
    runbook = (PROJECT / "docs/runbook.md").read_text()
    assert [entry["alert"] for entry in RULES["groups"][0]["rules"] if entry["alert"] not in runbook] == []


def test_metrics_follow_a_real_run_and_cover_the_rules(cluster, api, controller, lowtide, window, proxy, tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def page():
        return urllib3.request("GET", f"http://{address}/metrics", timeout=10).data.decode()

    def scrape():
        samples = [sample for family in text_string_to_metric_families(page()) for sample in family.samples]
        return {" ".join([s.name.removeprefix("lowtide_"), *s.labels.values()]): s.value for s in samples}

    def shown(name, value):
        return wait_for(lambda: (found := scrape()).get(name) == value and found, f"{name} to be {value}")

    controller.provision(objects.virtual_image("kept"))
    api.delete(controller.provision(objects.virtual_image("gone")))
    program = (LOWTIDE_WEBHOOK, "--metrics-listen", address)
    with Webhook(cluster, tmp_path / "webhook", program=program, kubeconfig=proxy.kubeconfig_for("lowtide-webhook")):
        assert "run_due_timestamp_seconds" not in shown("schedule_suspended", 1)
        api.patch(api.path("CronJob", "lowtide-cleaner", "lowtide"), {"spec": {"suspend": False}})
        assert shown("schedule_suspended", 0)["next_run_timestamp_seconds"] % 86400 == 4 * 3600

        result = lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json
        found = shown("last_run_removed_images", 1)
        assert found["last_run_freed_bytes"] == result["freedBytes"] > 0
        assert found["last_run_result  Succeeded"] == 1
        assert 364 < (found["certificate_expiry_timestamp_seconds leaf"] - time.time()) / 86400 < 366

        window.open()
        api.create(objects.pod("build").writer())
        found = shown("postponed_objects Pod", 1)
        assert found["window_open"] == 1
        assert 0 < found["window_seconds"] < 60
        assert found["admission_requests_total patched mutate"] == 2

        # The tests of the Dataset controller check its own.
        used = set(re.findall(r"lowtide_(?!datasets)(\w+)", str([RULES, DASHBOARD])))
        assert used <= {name.split()[0] for name in found}
        documented = (PROJECT / "docs/monitoring.md").read_text()
        assert [name for name in re.findall(r"# TYPE (lowtide_\w+)", page()) if name not in documented] == []
        run(tool("promtool"), "check", "metrics", input=page())

        proxy.hang("/")
        assert scrape()["last_run_removed_images"] == 1


def test_json_logs_include_gunicorns(cluster, tmp_path):
    with Webhook(cluster, tmp_path, program=("env", "LOWTIDE_LOG_FORMAT=json", LOWTIDE_WEBHOOK)) as webhook:
        assert webhook.request("GET", "/healthz", headers={"Content-Length": "many"}).status == 400
        assert webhook.stop() == 0
    assert any("Invalid request" in entry["message"] for entry in list(map(json.loads, webhook.output.splitlines())))
