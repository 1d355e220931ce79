from lwsctl.rollouts.service.waiting import ServiceJudge
from lwsctl.rollouts.waiting import Goal
from lwsctl.sandbox.scripts import Scene
from tests.support.rollout_world import RolloutWorld


def state(world, goal=Goal.ROLLED_OUT, image=None):
    return ServiceJudge(goal, image).look(world.service, world.pods(), world.clock.now()).state


def test_an_old_success_never_passes_for_a_new_one():
    world = RolloutWorld.healthy()
    assert (state(world), state(world, image="v2")) == ("succeeded", "waiting")
    world.edit("v2")
    assert state(world, image="v2") == "unanswered"
    world.settle()
    assert state(world, image="v2") == "succeeded"
    world.terminate(world.pods()[0])
    assert state(world) == "unanswered"


def test_an_old_failure_does_not_fail_a_wait_for_the_next_image_or_a_scale():
    world = RolloutWorld.healthy()
    world.edit("oom")
    world.settle()
    assert (state(world), state(world, image="v2"), state(world, Goal.SCALED)) == ("failed", "waiting", "succeeded")


def test_a_stable_revision_that_cannot_come_up_fails_the_wait():
    world = RolloutWorld.healthy()
    world.fates["v1"] = Scene("missing")
    world.edit(replicas=5)
    world.run()
    assert state(world, Goal.SCALED) == "failed"


def test_a_failure_keeps_its_hint_once_its_pod_is_gone():
    world = RolloutWorld.healthy()
    world.edit("oom")
    world.settle()
    assert "memory limit" in ServiceJudge(Goal.ROLLED_OUT).look(world.service, world.pods(), world.clock.now()).hint
