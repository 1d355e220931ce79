import json
import random

from lwsctl.incidents.model import INCIDENTS
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from tests.support import hostile
from tests.support.manifests import OPT_IN
from tests.support.waiting import eventually


def test_no_hostile_workload_stops_a_controller(space):
    rng = random.Random(12)
    space.add_rack("r0", 2)
    controller = space.start_cluster_wide_controller()
    for number in range(16):
        steered = {"lwsctl.io/place": "true", "lwsctl.io/recover": "true"} | hostile.annotations(rng)
        template = space.placed_template(rng.choice(["app:1", "app:oom"]), steered, gpus=rng.choice([0, 2**62]))
        probe = {"tcpSocket": {"port": 1}} | dict.fromkeys(
            ("periodSeconds", "failureThreshold"), rng.choice(hostile.NUMBERS[1:])
        )
        template["spec"]["containers"][0]["startupProbe"] = probe
        own = {key: text for key, text in hostile.annotations(rng, 8).items() if "topology" not in key}
        made = space.manifest(f"g{number}", 2, template, annotations=own | {"lwsctl.io/guard": "true"})
        space.kubectl("create", "-f", "-", stdin=json.dumps(made), check=False)
        numbers = {
            name: rng.choice([1, 2**31, 2**62])
            for name in ("progressDeadlineSeconds", "minReadySeconds", "revisionHistoryLimit")
        }
        template["spec"].pop("schedulingGates")
        space.add_service(f"s{number}", 1, template, wait=False, **numbers)
    eventually(lambda: all(each.status.phase for each in space.all(ROLLING_SERVICES)) and space.all(INCIDENTS))
    space.add_statefulset("train", 1, space.template(labels=OPT_IN))
    space.true_list("train", 1)
    for command in ("status", "diagnose"):
        space.lwsctl(command, expect=3)
    space.kubectl("delete", "rollingservices", "--all")
    assert (controller.stop(), "crashed" in controller.stderr) == (0, False), controller.stderr
