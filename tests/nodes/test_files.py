import json

import pytest
import yaml

from lwsctl.inputs.files import decode_text
from lwsctl.kube import InputError
from lwsctl.nodes import Taint
from lwsctl.nodes.files import read_edits
from tests.support import ROOT

CSV, YAML = ((ROOT / "examples" / name).read_text() for name in ("nodes.csv", "nodes.yaml"))
AS_TEXT = yaml.load(YAML, Loader=yaml.BaseLoader)["nodes"]


def read(content):
    return read_edits(decode_text(content) if isinstance(content, bytes) else content, overwrite=False)


def test_the_examples_mean_what_they_say():
    edits = dict(read(YAML))
    assert (edits["gpu-0"].labels, edits["gpu-0"].unschedulable) == (
        {"rack": "010", "pool": "train", "ib": "yes"},
        False,
    )
    assert edits["gpu-2"].add_taints == (Taint("repair", "xid79", "NoSchedule"),)
    assert (edits["gpu-2"].unschedulable, edits["gpu-2"].reason) == (True, "Xid 79, ticket 4411")


SAVED = {
    "csv": CSV,
    "excel": (
        "sep=;\r\nFleet plan\r\n\r\n" + CSV.replace(";", " ").replace(",", ";").replace("79;", "79,") + ";;;;;\n"
    ).encode("utf-8-sig"),
    "tabs": CSV.replace(",", "\t").replace("79\t", "79,").encode("utf-16"),
    "notes": CSV.replace("\n", ",Remarks\n"),
    "old mac": CSV.replace("\n", "\r"),
    "typed": CSV.replace("node,", "Node Name, ").replace("010", '="010"').replace("pool=serve", "pool = serve\u00a0"),
    "json": json.dumps(AS_TEXT, indent="\t"),
    "by name": yaml.safe_dump({each["name"]: {k: v for k, v in each.items() if k != "name"} for each in AS_TEXT}),
    "documents": yaml.safe_dump_all(AS_TEXT),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(how):
    assert read(SAVED[how]) == read(YAML)


def test_json_numbers_and_booleans_stay_as_written_and_null_removes():
    ((_, edit),) = read('[{"name": "n", "labels": {"v": 1.10, "b": true, "old": null}}]')
    assert (edit.labels, edit.unschedulable) == ({"v": "1.10", "b": "true", "old": None}, None)


def test_an_empty_value_does_not_swallow_the_next_label():
    assert read("node,labels\nn,a= b=c old-")[0][1].labels == {"a": "", "b": "c", "old": None}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("node,lables\nn,a=b", "line 2: 'lables' is not one of"),
        ("node,labels\nn,a=b,c=d", "line 2 has a value in a column without a name"),
        ("node,labels\n,a=b", "no node name"),
        ('node,labels\nn,"a=b', "line 2"),
        ("node,unschedulable\nn,maybe", "neither true nor false"),
        ("- {name: n, schedulable: true, unschedulable: true}", "disagree"),
        ("- {name: n, taints: [t=v]}", "entry 1: taint t=v needs one of the effects"),
        ("- {name: n, labels: {a: [b]}}", "where text is expected"),
        ('[{"name": "a", "name": "b"}]', "repeated"),
        ("just words", "expected a list of nodes"),
        ("node,labels\n", "names no nodes"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)
