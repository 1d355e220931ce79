"""What a running controller serves over HTTP."""

import json

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT


def answer_to(controller, path):
    return urllib3.request("GET", f"http://127.0.0.1:{controller.logged('serving')[0]['port']}/{path}", retries=False)


def samples(controller):
    families = text_string_to_metric_families(answer_to(controller, "metrics").data.decode())
    return {
        (each.name, *map(each.labels.get, sorted(each.labels))): each.value
        for family in families
        for each in family.samples
    }


def dashboard_queries():
    panels = json.loads((ROOT / "manifests/components/monitoring/dashboard.json").read_text())["panels"]
    return [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel.get("targets", ())]
