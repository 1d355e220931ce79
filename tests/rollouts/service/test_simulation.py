from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from lwsctl.kube.resources import PODS
from lwsctl.sandbox.scripts import Scene
from tests.support.rollout_world import RESOURCES, Crash, RolloutWorld

STRATEGIES = st.fixed_dictionaries(
    {
        "maxSurge": st.sampled_from([0, 1, 2, "25%", "100%"]),
        "maxUnavailable": st.sampled_from([0, 1, "30%"]),
        "stepIntervalSeconds": st.sampled_from([0, 20]),
        "whenFull": st.sampled_from(["Wait", "Replace"]),
    }
)
GOOD = ("v1", "v2", "v3")


class Rollouts(RuleBasedStateMachine):
    """The bounds are checked by the world, at each write."""

    @initialize(
        strategy=STRATEGIES,
        warm_up=st.sampled_from([0, 10]),
        on_failure=st.sampled_from(["Rollback", "Pause"]),
        room=st.sampled_from([4, 5, 99]),
        pace=st.sampled_from([0, 0.25]),
        first=st.sampled_from(["v2", "oom", "stuck"]),
    )
    def begin(self, strategy, warm_up, on_failure, room, pace, first):
        self.world = RolloutWorld.healthy(
            strategy=strategy, minReadySeconds=warm_up, onFailure=on_failure, room=room, status_pace=pace
        )
        self.world.edit(first)

    @rule(image=st.sampled_from([*GOOD, "missing", "oom", "stuck", "huge"]))
    def new_template(self, image):
        self.world.edit(image)

    @rule(replicas=st.integers(0, 7))
    def scale(self, replicas):
        self.world.edit(replicas=replicas)

    @rule(switch=st.sampled_from(["paused", "stopped"]), on=st.sampled_from([True, False, False]))
    def flip(self, switch, on):
        self.world.edit(**{switch: on})

    @rule(abort=st.booleans())
    def abort_or_retry(self, abort):
        world = self.world
        world.edit(abortedRevision=world.status.update_revision) if abort else world.edit(
            abortedRevision=None, retryToken=str(world.service.metadata.generation)
        )

    @rule(fresh=st.sets(st.sampled_from(RESOURCES)), crash_after=st.sampled_from([0, 1, 2, 99, 99, 99]))
    def sync_on_stale_caches(self, fresh, crash_after):
        for resource in fresh:
            self.world.refresh(resource)
        self.world.api.writes_left = crash_after
        with suppress(Crash):
            self.world.sync(refresh=False)
        if crash_after < 99:
            self.world.restart()

    @rule(actor=st.sampled_from(["replicate", "reap", "start_pods"]))
    def cluster_acts(self, actor):
        getattr(self.world, actor)()

    @rule(ticks=st.integers(1, 4))
    def everyone_acts(self, ticks):
        for _ in range(ticks):
            self.world.tick()

    @rule(seconds=st.sampled_from([5, 40, 700]))
    def time_passes(self, seconds):
        self.world.clock.advance(seconds)

    @rule(pick=st.integers(0, 20), fate=st.sampled_from(["deleted", "evicted", "crash", "never-ready", "ready"]))
    def a_pod_meets_its_fate(self, pick, fate):
        if placed := [pod for pod in self.world.pods() if pod.active and pod.spec.node_name]:
            pod = placed[pick % len(placed)]
            if fate == "deleted":
                self.world.terminate(pod)
            elif fate == "evicted":
                self.world.change(PODS, pod, {"status": {"phase": "Failed", "reason": "Evicted"}})
            else:
                self.world.show(pod, Scene(fate, 3 * (fate == "crash")))

    def teardown(self):
        if not (world := getattr(self, "world", None)):
            return
        world.restart()
        status, spec = world.settle(), world.service.spec
        if status.phase == "Progressing":
            # The one wait without an end: for room that the service's replicas have never had.
            assert "InsufficientGPU" in status.message, status.message
            assert spec.replicas > status.progress.placed_at_start or status.stable_revision == status.update_revision
            assert status.available_replicas < spec.replicas or spec.replicas > status.progress.replicas_at_start
        world.run(1)  # a pod may have gone from Starting to NotReady by the clock alone
        world.sync()
        assert world.api.actions == []
        # Whatever came before, a good template with room to run ends up alone and whole.
        world.room = 99
        world.edit("final", paused=False, stopped=False, replicas=3)
        assert world.settle().phase == "Healthy"
        assert {image: size for image, size in world.sizes.items() if size} == {"final": 3}


TestRollouts = Rollouts.TestCase
TestRollouts.settings = settings(max_examples=150, stateful_step_count=40)
