"""Whatever comes from outside gives an answer or an LwsctlError, and never another exception."""

import copy
import json
import random

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from lwsctl.cli.main import cli
from lwsctl.errors import LwsctlError
from lwsctl.gangs.peers.reading import parse_peers
from lwsctl.gangs.settings import placement_settings
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.inputs.documents import yaml_documents
from lwsctl.inputs.masking import masked
from lwsctl.inputs.selectors import parse_selector
from lwsctl.inputs.targets import Kind, parse_target
from lwsctl.inputs.times import parse_duration, parse_time
from lwsctl.install.manifest_files import changed_manifest
from lwsctl.install.opt_in import enable
from lwsctl.kube.proxies import proxy_for
from lwsctl.kube.types.quantity import parse_quantity
from lwsctl.nodes.files import read_edits
from lwsctl.pods.rules.scheduler_messages import read_scheduler_message
from lwsctl.rollouts.guard.settings import guard_settings
from lwsctl.workloads.settings import PLACE
from tests.support import DATA, hostile
from tests.support.gang_world import GangWorld
from tests.support.manifests import recorded

PARSERS = [
    parse_selector,
    parse_duration,
    parse_time,
    parse_quantity,
    parse_peers,
    scan_text,
    masked,
    lambda text: parse_target(text, Kind.POD, Kind.LWS),
    lambda text: list(yaml_documents(text, typed=True)),
    lambda text: read_edits(text, overwrite=True),
    lambda text: read_scheduler_message(text, KNOWN_ACCELERATORS),
    lambda text: guard_settings(dict.fromkeys(hostile.KEYS, text)),
    lambda text: placement_settings(dict.fromkeys(hostile.KEYS, text), []),
    lambda text: proxy_for("https://corp.test", None, {"HTTPS_PROXY": text, "NO_PROXY": text}),
    lambda text: changed_manifest(text, None, lambda workload: enable(workload, {PLACE: "true"})),
]


def escapes(action, *arguments):
    try:
        action(*arguments)
    except LwsctlError:
        pass
    except Exception as error:
        return repr(error)
    return None


@given(st.lists(st.sampled_from(hostile.TEXTS) | st.text(max_size=8), min_size=1, max_size=2).map("".join))
def test_no_text_breaks_a_parser(text):
    assert [escapes(parse, text) for parse in PARSERS] == [None] * len(PARSERS)


def spoiled(rng):
    objects = copy.deepcopy(list(recorded(rng.choice(RECORDINGS)).values()))
    for obj in objects:
        meta, spec = obj["metadata"], obj.get("spec", {})
        for holder in (meta, spec.get("template", {}).get("metadata", {})):
            holder["annotations"] = (holder.get("annotations") or {}) | hostile.annotations(rng, rng.choice([0, 6]))
        for key in [key for key in meta.get("labels", {}) if rng.random() < 0.05]:
            meta["labels"][key] = rng.choice(["", "0", "999999999", "9" * 63, "x"])
        if "replicas" in spec and rng.random() < 0.3:
            spec["replicas"] = rng.choice(hostile.NUMBERS)
        if rng.random() < 0.1:
            meta[rng.choice(["creationTimestamp", "deletionTimestamp"])] = hostile.FAR
    return objects


RECORDINGS = sorted(path.stem for path in (DATA / "recorded").glob("*.json"))


@pytest.mark.parametrize("seed", range(60))
def test_no_object_breaks_the_gang_controller_or_a_diagnosis(seed):
    objects = spoiled(random.Random(seed))
    world = GangWorld(*(obj for obj in objects if "spec" in obj))
    for name in {obj["metadata"]["name"] for obj in objects}:
        assert (escapes(world.sync, name), escapes(world.allocator.sync_placement, "all")) == (None, None)
    result = CliRunner().invoke(cli, ["diagnose", "-f", "-"], input=json.dumps(objects))
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exc_info
