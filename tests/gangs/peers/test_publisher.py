import msgspec
import pytest

from lwsctl.gangs.peers import formats
from lwsctl.kube import AlreadyExists, Conflict, Forbidden, NotFound, ServerError
from lwsctl.kube.errors import StatusCause
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.runtime import Change, RequeueAfter
from tests.support.gang_world import GangWorld
from tests.support.manifests import THEN, pod_of, statefulset


@pytest.fixture
def world():
    converged = GangWorld.plain()
    converged.sync()
    return converged


def stored(world):
    return msgspec.json.decode(msgspec.json.encode(world.config_maps.get("default", "train")))


def verbs(actions):
    return [f"{action.verb} {action.key.partition('/')[2]}" for action in actions]


def test_a_converged_gang_costs_no_request_even_after_a_restart(world):
    world.restart()
    world.sync()
    assert (world.api.actions, world.result) == ([], None)


def test_a_cache_that_lacks_our_own_write_causes_no_second_one():
    world = GangWorld.plain()
    for _ in range(3):
        world.reconciler.sync_gang("default/train")
    assert verbs(world.api.actions) == ["create train"]


def test_an_edit_is_undone_and_foreign_fields_survive(world):
    wanted, edited = world.data(), stored(world)
    edited["data"] |= {"hostfile": "edited", "notes": "mine"}
    edited["metadata"]["labels"]["team"] = "ml"
    world.config_maps.add(edited)
    (write,) = world.sync()
    assert (write.body, write.if_unchanged) == ({"data": {"hostfile": wanted["hostfile"]}}, True)


def test_foreign_keys_count_against_the_size_limit(world):
    edited = stored(world)
    edited["data"]["notes"] = "x" * (2**20 - len(edited["data"]["peers.json"]) - 10)
    world.config_maps.add(edited)
    assert sorted(world.data()) == ["notes", "peers.json"]


def test_a_render_error_writes_nothing(world, monkeypatch):
    monkeypatch.setattr(formats, "worker_info", lambda peers: 1 / 0)
    world.add(statefulset(replicas=1))
    with pytest.raises(ZeroDivisionError):
        world.sync()
    assert world.api.actions == []


def test_progress_is_paced_but_completion_and_withdrawal_are_not():
    owner = statefulset(replicas=50)
    world, writes = GangWorld(owner), []
    for rank in range(49):
        world.add(pod_of(owner, rank))
        writes += world.sync(seconds_later=0.01)
    assert len(writes) == 1
    assert world.result.seconds == pytest.approx(0.52)
    world.add(pod_of(owner, 49))
    assert "hostfile" in world.sync(seconds_later=0)[0].result.data
    world.pods.remove("default", "train-3")
    assert "hostfile" not in world.sync(seconds_later=0)[0].result.data


@pytest.mark.parametrize("how", ["deleted", "opted out"])
def test_the_config_map_goes_with_the_gang(world, how):
    uid = stored(world)["metadata"]["uid"]
    world.statefulsets.remove("default", "train") if how == "deleted" else world.add(statefulset(labels={}))
    assert [(write.verb, write.body["uid"]) for write in world.sync()] == [("delete", uid)]
    assert (world.sync(), world.result) == ([], None)


@pytest.mark.parametrize("harmless", [NotFound(), Conflict()])
def test_a_failed_delete_is_tried_again_and_one_already_gone_counts_as_done(world, harmless):
    world.statefulsets.remove("default", "train")
    world.api.actions.clear()
    world.api.reply("delete", CONFIG_MAPS, ServerError(), harmless)
    with pytest.raises(ServerError):
        world.reconciler.sync_gang("default/train")
    for _ in range(2):
        assert world.reconciler.sync_gang("default/train") is None
    assert verbs(world.api.writes) == ["delete train"] * 2


def test_nothing_is_made_for_a_dying_owner():
    owner = statefulset()
    owner["metadata"]["deletionTimestamp"] = THEN
    assert GangWorld(owner).sync() == []


def test_a_users_config_map_of_the_same_name_is_left_alone_until_they_delete_it():
    world = GangWorld.plain()
    theirs = {"metadata": {"name": "train", "namespace": "default", "uid": "theirs"}, "data": {"peers.json": "mine"}}
    world.api.reply("create", CONFIG_MAPS, AlreadyExists())
    world.api.reply("get", CONFIG_MAPS, theirs, theirs)
    assert verbs(world.sync()) == ["create train"]
    assert (world.sync(), world.result) == ([], RequeueAfter(10))
    assert world.recorder.reasons == ["ConfigMapConflict"]
    assert "lwsctl.io/config-map" in world.recorder.notes[0].message
    assert world.peers()["complete"]


def test_a_users_copy_of_ours_is_not_ours(world):
    copy = stored(world)
    copy["metadata"] |= {"name": "backup", "uid": "copy"}
    world.config_maps.add(copy)
    world.statefulsets.remove("default", "train")
    assert verbs(world.sync()) == ["delete train"]


def test_two_gangs_that_want_one_name_do_not_fight(world):
    world.add(statefulset("other", annotations={"lwsctl.io/config-map": "train"}))
    assert world.sync("other") == []
    assert world.recorder.reasons == ["ConfigMapConflict"]


@pytest.mark.parametrize("labelled", [True, False])
def test_ours_is_recognised_when_the_cache_lacks_it(world, labelled):
    ours = stored(world)
    if not labelled:
        ours["metadata"]["labels"] = {}
    world.config_maps.remove("default", "train")
    world.api.reply("create", CONFIG_MAPS, AlreadyExists())
    world.api.reply("get", CONFIG_MAPS, ours)
    assert verbs(world.sync()) == ["create train"] + ["patch train"] * (not labelled)
    assert world.recorder.notes == []


def test_while_a_rename_rolls_out_both_names_are_published(world):
    renamed = statefulset(annotations={"lwsctl.io/config-map": "peers"})
    world.add(renamed)
    assert verbs(world.sync()) == ["create peers"]
    world.add(pod_of(renamed, 0))
    assert verbs(world.sync()) == ["delete train"]


def test_a_refused_write_is_reported_and_retried_except_in_a_dying_namespace():
    world = GangWorld.plain()
    dying = Forbidden(causes=(StatusCause("NamespaceTerminating"),))
    world.api.reply("create", CONFIG_MAPS, Forbidden("exceeded quota"), dying)
    with pytest.raises(Forbidden):
        world.sync()
    world.sync()
    assert [(note.reason, note.message) for note in world.recorder.notes] == [("WriteRefused", "exceeded quota")]


def test_an_ordered_statefulset_gets_its_list_and_a_warning():
    world = GangWorld.plain(podManagementPolicy="OrderedReady")
    assert world.peers()["complete"]
    assert "podManagementPolicy: Parallel" in world.recorder.notes[0].message


def test_the_echo_of_our_own_write_needs_no_sync_but_an_edit_does(world):
    def is_own():
        return world.reconciler.is_own_write(Change(None, world.config_maps.get("default", "train")))

    assert (is_own(), is_own()) == (True, False)
    for edit, expected in (({}, True), ({"hostfile": "edited"}, False)):
        world.add(statefulset(replicas=1 + len(edit)))
        world.sync()
        world.config_maps.add(stored(world) | {"data": stored(world)["data"] | edit})
        assert is_own() == expected
