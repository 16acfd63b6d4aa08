"""Names, labels and values, and what Prometheus's own tool says of them."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from muster.actors.recovery import load_state
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.service.metrics_collectors import render
from muster.service.view import View
from muster.store.log import Log
from prometheus_client.parser import text_string_to_metric_families
from rest_rig import GI, ODD, write_history

RULES = Path(__file__).parents[2] / "deploy/prometheus/alerts.yaml"
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=Path(sys.executable).parent)
needs_promtool = pytest.mark.skipif(not PROMTOOL, reason="promtool is not installed: `make promtool` fetches Debian's")


def parse(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {
        (sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value for sample in samples
    }
    assert len(values) == len(samples)
    return values


def promtool(*args, **options):
    return subprocess.run([PROMTOOL, *map(str, args)], capture_output=True, text=True, **options)


def test_yunikorns_metrics(rest):
    values = parse(rest.text("metrics"))
    expected = {
        ("yunikorn_scheduler_container_allocation_attempt_total", "allocated"): 6,
        ("yunikorn_scheduler_container_allocation_attempt_total", "released"): 3,
        ("yunikorn_scheduler_application_submission_total", "new"): 4,
        ("yunikorn_scheduler_application_submission_total", "accepted"): 3,
        ("yunikorn_scheduler_application_submission_total", "rejected"): 1,
        ("yunikorn_scheduler_application_total", "running"): 2,
        ("yunikorn_scheduler_application_total", "completed"): 1,
        ("yunikorn_scheduler_node", "active"): 2,
        ("yunikorn_scheduler_node", "draining"): 1,
        ("yunikorn_scheduler_node", "decommissioned"): 1,
        ("yunikorn_scheduler_vcore_node_usage_total", "[0,10%]"): 1,
        ("yunikorn_scheduler_vcore_node_usage_total", "(20%,30%]"): 1,
        ("yunikorn_scheduler_vcore_node_usage_total", "(90%,100%]"): 0,
        ("yunikorn_queue_app", "root.a", "running"): 1,
        ("yunikorn_queue_app", "root.b/c", "completed"): 1,
        ("yunikorn_queue_app_total", "root.b/c", "completed"): 1,
        ("yunikorn_queue_resource", "root.a", "memory", "max"): 8 * GI,
        ("yunikorn_queue_resource", "root.a", "vcore", "guaranteed"): 500,
        ("yunikorn_queue_resource", "root.a", "apps", "maxRunningApps"): 5,
        ("yunikorn_queue_resource", "root", "vcore", "allocated"): 3000,
        ("yunikorn_queue_resource", "root", "vcore", "pending"): 2500,
        ("yunikorn_queue_resource", "root", ODD, "max"): 1,
        ("yunikorn_root_b_c_queue_container", "released"): 1,
    }
    assert {key: values.get(key) for key in expected} == expected
    assert values["yunikorn_scheduler_scheduling_latency_milliseconds_bucket", "1000.0"] >= 1


def test_musters_own(rest):
    began = time.time()
    values = parse(rest.text("/muster/v1/metrics"))
    assert not [key for key in values if key[0].startswith("yunikorn")]
    assert {key[1]: n for key, n in values.items() if key[0] == "muster_waiting_asks" and n} == {"user-limit": 1}
    assert (values["muster_ready",], values["muster_overdue_releases",]) == (1, 0)
    assert values["muster_log_size_bytes",] > 0 and values["muster_commit_seconds_count",] >= 1
    # One placeholder of a core for 30 seconds, and another ever since.
    still_held = values["muster_placeholder_resource_seconds_total", "vcore"] / 1000 - 30
    assert began - 1 <= rest.at(70_000) / 10**9 + still_held <= time.time()


def test_a_release_becomes_overdue(tmp_path):
    start = write_history(tmp_path)
    with Log.open(tmp_path) as log:
        scheduler = Scheduler(log)
        swap, never = c.AddAsk("next", ODD, {"vcore": 1000}, "workers"), c.AddAsk("huge", "spark", {"vcore": 10**6})
        scheduler.submit([swap, never], start + 200_000)
        scheduler.commit()
        early, late = (parse(render(View(log, load_state(log)), start // 1000 + s, False).decode()) for s in (499, 500))
    assert (early["muster_outstanding_releases",], early["muster_overdue_releases",]) == (1, 0)
    assert (late["muster_overdue_releases",], late["muster_impossible_asks",]) == (1, 1)
    assert late["muster_oldest_wait_seconds", "root.a"] == 489


def test_the_rules_use_metrics_that_exist(rest):
    served = {key[0] for key in parse(rest.text("/muster/v1/metrics"))}
    assert set(re.findall(r"muster_\w+", RULES.read_text())) <= served


@needs_promtool
def test_promtool_accepts_the_metrics(rest):
    own = promtool("check", "metrics", input=rest.text("/muster/v1/metrics"))
    assert (own.returncode, own.stderr) == (0, "")
    # It parses them all, and remarks on the style of some names that YuniKorn chose.
    remarks = promtool("check", "metrics", input=rest.text("metrics")).stderr.splitlines()
    assert remarks and all(
        re.match(r'yunikorn_\w+ .*("_total" suffix|use base unit "seconds"|abbreviated units)', line)
        for line in remarks
    )


@needs_promtool
def test_promtool_accepts_the_rules_and_they_fire(tmp_path):
    assert promtool("check", "rules", RULES).returncode == 0
    series = {
        'up{job="muster"}': ("1+0x60 0+0x200", "MusterDown"),
        "muster_writes_refused": ("0+0x60 1+0x200", "MusterCannotWrite"),
        "muster_ready": ("1+0x60 0+0x200", "MusterNotReady"),
        "muster_disk_free_bytes": ("900+0x60 900-4x200", "MusterDiskFillingUp"),
        "muster_clock_skew_seconds": ("0+0x60 -90+0x200", "MusterClockSkewed"),
        "muster_overdue_releases": ("0+0x60 2+0x200", "MusterReleaseOverdue"),
        "muster_set_aside_applications": ("0+0x60 1+0x200", "MusterApplicationSetAside"),
        "muster_impossible_asks": ("0+0x60 1+0x200", "MusterImpossibleAsks"),
    }
    cases = [({name: values}, alert) for name, (values, alert) in series.items()]
    slow = {'muster_commit_seconds_bucket{le="0.1"}': "0+9x60 540+0x200"}
    slow |= {f'muster_commit_seconds_bucket{{le="{bound}"}}': "0+9x261" for bound in ("1", "+Inf")}
    cases.append((slow, "MusterSlowCommits"))
    assert len(cases) == len(yaml.safe_load(RULES.read_text())["groups"][0]["rules"])
    firing = 'count(ALERTS{{alertname="{}", alertstate="firing"}})'
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in inputs.items()],
            "promql_expr_test": [
                {"expr": firing.format(alert), "eval_time": "55m", "exp_samples": []},
                {"expr": firing.format(alert), "eval_time": "250m", "exp_samples": [{"labels": "{}", "value": 1}]},
            ],
        }
        for inputs, alert in cases
    ]
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": tests}))
    ran = promtool("test", "rules", tmp_path / "test.yaml")
    assert ran.returncode == 0, ran.stdout + ran.stderr
