import random

import msgspec
import pytest

from lwsctl.capacity.demand import Placement
from lwsctl.gangs import keys
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.placement.order import PlacementRequest, serve_in_order
from lwsctl.gangs.placement.plan import pinned_node
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.inputs.times import later, parse_time, timestamp
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.settings import PLACE, TOPOLOGY, TOPOLOGY_MODE
from tests.support.fleet import asking, demand, gpu_node, racks, room, tenant
from tests.support.gang_world import GangWorld
from tests.support.manifests import THEN, pod_of, statefulset

IN_A_RACK = {TOPOLOGY.key: "rack"}


class PlacingWorld(GangWorld):
    def __init__(self, nodes):
        super().__init__()
        self.has_crd = False
        for node in nodes:
            self.nodes.add(node)

    def add_gang(self, name, size, annotations=IN_A_RACK, **spec):
        owner = statefulset(name, size, annotations=annotations, gates=[GANG])
        owner["spec"]["template"]["spec"] |= asking(**spec)
        self.add(owner, *(self.gated(owner, rank) for rank in range(size)))
        return owner

    @staticmethod
    def gated(owner, rank):
        pod = pod_of(owner, rank, on="") | {"status": {"phase": "Pending"}}
        pod["spec"] |= owner["spec"]["template"]["spec"]
        pod["metadata"]["creationTimestamp"] = THEN
        return pod

    def settle(self, *names):
        for _ in range(3):
            for name in names:
                self.sync(name)
            self.clock.advance(1)
            self.allocator.sync_placement("all")

    def pins(self, name):
        pods = self.finder.find("default", name).pods
        return [
            None if is_gated(pods[rank]) else pods[rank].spec.node_name or pinned_node(pods[rank]) or "anywhere"
            for rank in sorted(pods)
        ]

    def bind(self, name):
        for pod in self.finder.find("default", name).pods.values():
            made = msgspec.to_builtins(pod)
            made["spec"]["nodeName"] = pinned_node(pod)
            self.pods.add(made)

    def warnings(self):
        return {note.reason: note.message for note in self.recorder.notes if note.type == "Warning"}


def test_two_gangs_are_never_promised_the_same_room():
    world = PlacingWorld(racks(2, 1))
    world.add_gang("a", 2)
    world.add_gang("b", 2)
    world.settle("a", "b")
    assert (world.pins("a"), world.pins("b")) == (["r0-0", "r0-1"], [None, None])
    assert "autoscalers do not see gated pods" in world.warnings()["DoesNotFit"]


@pytest.mark.parametrize("writes", range(1, 5))
def test_a_successor_keeps_the_promise_of_a_controller_that_was_killed_between_writes(writes):
    class Killed(BaseException):
        pass

    world = PlacingWorld(racks(3))
    world.add_gang("z", 3)
    patch, left = world.api.patch, iter(range(writes - 1, -99, -1))

    def dying(resource, *arguments, **options):
        result = patch(resource, *arguments, **options)
        if resource.plural == "pods" and not next(left):
            raise Killed
        return result

    world.api.patch = dying
    with pytest.raises(Killed):
        world.settle("z")
    world.restart()
    world.add_gang("a", 1)
    world.settle("a", "z")
    assert (world.pins("z"), world.pins("a")) == (["r0-0", "r0-1", "r0-2"], [None])


def test_a_replacement_joins_its_rack_and_is_not_pinned_to_a_dead_node():
    world = PlacingWorld(racks(3, 4))
    owner = world.add_gang("a", 2)
    world.settle("a")
    world.bind("a")
    world.settle("a")
    dead = gpu_node("r0-1")
    dead["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    world.nodes.add(dead)
    replacement = world.gated(owner, 1)
    replacement["metadata"]["uid"] = "second"
    world.add(replacement)
    world.settle("a")
    assert world.pins("a") == ["r0-0", "r0-2"]


def test_room_wakes_the_planner_and_a_heartbeat_does_not():
    world = PlacingWorld(racks(1))
    world.add_gang("a", 2)
    world.settle("a")
    node, pod = world.nodes.get("", "r0-0"), msgspec.convert(tenant("r0-0"), Pod)
    beat = msgspec.structs.replace(node, metadata=msgspec.structs.replace(node.metadata, resource_version="99"))
    assert [bool(world.allocator.node_keys(Change(*pair))) for pair in ((node, beat), (None, node))] == [False, True]
    assert [bool(world.allocator.pod_keys(Change(*pair))) for pair in ((None, pod), (pod, None))] == [False, True]


def test_a_gang_that_is_half_placed_for_too_long_gives_its_nodes_back():
    world = PlacingWorld(racks(2))
    world.add_gang("a", 2)
    world.settle("a")
    assert not [write for write in world.sync("a", seconds_later=60) if write.verb == "delete"]
    assert len([write for write in world.sync("a", seconds_later=90) if write.verb == "delete"]) == 2
    assert "gives its nodes back" in world.warnings()["PlacementTimedOut"]


def test_a_pod_of_another_scheduler_is_never_narrowed():
    world = PlacingWorld(racks(2))
    world.has_crd = True
    world.add_gang("a", 2, schedulerName="volcano")
    world.settle("a")
    assert "volcano places its pods" in world.warnings()["PlacedByAnother"]
    assert not any(pod.spec.affinity for pod in world.pods.list())


@pytest.mark.parametrize(
    ("annotations", "named"),
    [({TOPOLOGY.key: "rakc"}, "rakc"), (IN_A_RACK | {TOPOLOGY_MODE.key: "prefered"}, "prefered")],
)
def test_a_misspelling_is_named(annotations, named):
    world = PlacingWorld(racks(2))
    world.add_gang("a", 2, annotations)
    world.settle("a")
    assert named in str(world.warnings())


def placed(nodes, pods, *gangs, waited=0):
    start = parse_time(THEN)
    requests = [
        PlacementRequest(name, name, demand(size), priority, later(start, age), 120)
        for age, (name, size, priority) in enumerate(gangs)
    ]
    results = serve_in_order(room(nodes, pods), requests, later(start, waited), KNOWN_ACCELERATORS)
    return [name for name, result in results.items() if isinstance(result, Placement)]


def test_gangs_go_by_priority_and_then_by_age():
    assert placed(racks(2), [], ("old", 1, 0), ("young", 1, 0), ("urgent", 1, 9)) == ["urgent", "old"]


def test_a_small_gang_passes_a_large_one_but_does_not_starve_it():
    state = (racks(2), [tenant("r0-0")], ("large", 2, 0), ("small", 1, 0))
    assert (placed(*state), placed(*state, waited=121)) == (["small"], [])


def test_a_gang_that_can_never_fit_blocks_nobody():
    assert placed(racks(2), [], ("huge", 3, 9), ("small", 1, 0), waited=9999) == ["small"]


def replace_pods(world, owner, ranks, incarnation):
    for rank in ranks:
        pod = world.gated(owner, rank)
        pod["metadata"] |= {
            "uid": f"{pod['metadata']['uid']}-{incarnation}",
            "creationTimestamp": timestamp(world.clock.now()),
        }
        if old := world.pods.get("default", pod["metadata"]["name"]):
            world.pods.remove("default", old.metadata.name)
            world.allocator.pod_keys(Change(old, None))
        world.add(pod)


def run(world, *names):
    world.settle(*names)
    for name in names:
        for pod in world.finder.find("default", name).pods.values():
            if not (is_gated(pod) or pod.spec.node_name):
                made = msgspec.to_builtins(pod)
                made["spec"]["nodeName"] = pinned_node(pod)
                world.pods.add(made)
    world.settle(*names)


@pytest.mark.parametrize("seed", range(25))
def test_a_service_that_fitted_keeps_coming_back_whatever_waits(seed):
    dice = random.Random(seed)
    world = PlacingWorld(racks(5))
    world.pods.add(tenant("r0-4"))
    service = {name: world.add_gang(name, 2) for name in ("a", "b")}
    run(world, *service)
    names = list(service)
    for step in range(12):
        event = dice.choice(["crash", "crash", "rollout", "arrival", "time", "restart"])
        if event == "arrival":
            names.insert(0, f"waits-{step}")
            world.add_gang(names[0], dice.randint(1, 5))
        elif event == "time":
            world.clock.advance(dice.choice([30, 200, 2000]))
        elif event == "restart":
            world.restart()
        else:
            for name in service if event == "rollout" else [dice.choice(list(service))]:
                replace_pods(world, service[name], range(2), step)
        run(world, *names)
        assert [all(world.pins(name)) for name in service] == [True, True], (step, event)


def test_room_is_not_kept_idle_for_a_gang_that_gets_no_nearer():
    state = (racks(2), [tenant("r0-0")], ("large", 2, 0), ("small", 1, 0))
    assert placed(*state, waited=121 + 5 * 120) == ["small"]


def test_a_replacement_that_times_out_takes_no_running_member_with_it():
    world = PlacingWorld(racks(4))
    owner = world.add_gang("a", 3)
    run(world, "a")
    replace_pods(world, owner, [1], "second")
    world.settle("a")
    world.restart()
    assert [write.key for write in world.sync("a", seconds_later=200) if write.verb == "delete"] == ["default/a-1"]


def test_each_attempt_tries_a_domain_that_has_not_refused_it_though_the_controller_restarts():
    world = PlacingWorld(racks(2, 2, 2))
    owner = world.add_gang("a", 2, volumes=[{"name": "zonal", "persistentVolumeClaim": {"claimName": "weights"}}])
    tried = []
    for attempt in range(3):
        world.settle("a")
        tried.append(world.pods.get("default", "a-0").spec.node_selector["rack"])
        world.sync("a", seconds_later=200)
        world.restart()
        replace_pods(world, owner, range(2), attempt)
        world.clock.advance(60)
    assert sorted(tried) == ["r0", "r1", "r2"]


def test_a_plan_of_release_0_1_is_carried_on():
    world = PlacingWorld(racks(2, 2))
    owner = world.add_gang("a", 2)
    plan_holder = world.gated(owner, 0)
    stored = '{"version":1,"nodes":{"0":"r1-1","1":"r1-0"},"domain":{"rack":"r1"},"pinned":true}'
    plan_holder["metadata"]["annotations"] = plan_holder["metadata"].get("annotations", {}) | {keys.PLAN: stored}
    world.add(plan_holder)
    world.settle("a")
    assert world.pins("a") == ["r1-1", "r1-0"]


@pytest.mark.parametrize(
    ("spec", "pin"),
    [({"priority": 9}, "anywhere"), ({"priority": 0}, None), ({"priority": 9, "preemptionPolicy": "Never"}, None)],
)
def test_room_that_lower_priorities_hold_is_left_to_the_scheduler_to_clear(spec, pin):
    world = PlacingWorld(racks(2))
    world.pods.add(tenant("r0-0"), tenant("r0-1"))
    world.add_gang("a", 2, **spec)
    world.settle("a")
    assert world.pins("a") == [pin, pin]


@pytest.mark.parametrize(("annotations", "pin"), [({PLACE.key: "true"}, "anywhere"), (IN_A_RACK, None)])
def test_where_no_node_is_eligible_an_autoscaler_gets_to_see_the_pods(annotations, pin):
    world = PlacingWorld([gpu_node("cpu", gpus=0)])
    world.add_gang("a", 2, annotations)
    world.settle("a")
    world.clock.advance(3600)
    world.settle("a")
    assert world.pins("a") == [pin, pin]


@pytest.mark.parametrize("field", ["schedulingGroup", "workloadRef"])
def test_it_stands_aside_for_kubernetes_own_gang_scheduling(field):
    world = PlacingWorld(racks(1))
    world.add_gang("a", 2, **{field: {"podGroupName": "a"}})
    world.settle("a")
    assert (world.pins("a"), list(world.warnings())) == (["anywhere"] * 2, ["PlacedByAnother"])
