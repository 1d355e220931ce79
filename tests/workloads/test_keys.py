import re

import pytest

from lwsctl.kube.decoding import converted
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.sandbox import shapes
from lwsctl.workloads.labels import ROLLOUT
from lwsctl.workloads.misplaced import ineffective_keys
from lwsctl.workloads.registry import workload_in
from lwsctl.workloads.settings import ENGINE_PORT, GUARD, OPT_IN, SETTINGS, SOAK, TOPOLOGY, Place
from tests.support import ROOT


def warnings(*, labels=None, annotations=None, template=None, owned=False):
    lws = shapes.leader_worker_set("default", "m", 2, shapes.pod_template(annotations=template))
    lws["metadata"] |= {"labels": labels, "annotations": annotations, "ownerReferences": [{"controller": owned}]}
    return [warning.message for warning in ineffective_keys(workload_in(converted(lws, LEADER_WORKER_SETS)))]


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (
            {"annotations": {"lwsctl.io/gaurd": "true"}},
            "did you mean lwsctl.io/guard, as an annotation of the workload?",
        ),
        ({"annotations": {"lwsctl/guard": "true"}}, "did you mean lwsctl.io/guard"),
        ({"template": {"lwsctl.io/Topology": "rack"}}, "did you mean lwsctl.io/topology,"),
        ({"labels": {GUARD.key: "true"}}, "make it an annotation of the workload"),
        ({"template": {GUARD.key: "true"}}, "make it an annotation of the workload"),
        ({"annotations": {TOPOLOGY.key: "rack"}}, "make it an annotation of its pod templates"),
        ({"annotations": {OPT_IN.key: "true"}}, "make it a label of the workload or a label of its pod templates"),
        ({"labels": {OPT_IN.key: "True"}}, "is not true or false"),
    ],
)
def test_a_key_that_has_no_effect_is_named_with_the_right_one(given, advice):
    (message,) = warnings(**given)
    assert advice in message


def test_what_is_right_or_is_lwsctls_own_gets_no_warning():
    on_workload = {GUARD.key: "true", ROLLOUT: "{}", ENGINE_PORT.key: "8000", "example.com/guard": ""}
    assert warnings(labels={OPT_IN.key: "true"}, annotations=on_workload, template={TOPOLOGY.key: "rack"}) == []
    assert warnings(template={GUARD.key: "true", SOAK.key: "1m"}, owned=True) == []


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=lambda setting: setting.key)
def test_every_setting_is_read_alike(setting):
    errors = []
    if setting.default_text:
        assert setting.read({setting.key: f" {setting.default_text}\n"}, errors) == setting.default
    assert (setting.read({setting.key: "?"}, errors), len(errors)) == (setting.default, 1)


def test_the_manual_has_each_settings_place_and_default():
    words = {
        Place.WORKLOAD_ANNOTATION: "workload",
        Place.TEMPLATE_ANNOTATION: "templates",
        Place.WORKLOAD_ANNOTATION | Place.TEMPLATE_ANNOTATION: "either",
        Place.WORKLOAD_LABEL | Place.TEMPLATE_LABEL: "either, as a label",
        ~Place(0): "either, also as a label",
    }
    table = (ROOT / "docs/labels.md").read_text().partition("## Written by")[0]
    rows = re.findall(r"(?m)^\| `(lwsctl.io/.*?)` \| (.*?) \| `?(.*?)`? ?\|", table)
    assert sorted(rows) == sorted(
        (key, words[setting.places], setting.default_text) for key, setting in SETTINGS.items()
    )
