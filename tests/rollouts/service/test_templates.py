import pytest

from lwsctl.inputs.documents import yaml_documents
from lwsctl.kube import InputError
from lwsctl.rollouts.service import edits
from lwsctl.rollouts.service.revisions import is_allowed, revision_of, vet
from tests.support.rollout_world import RolloutWorld

TEMPLATE = {
    "metadata": {"labels": {"app": "café"}},
    "spec": {
        "containers": [{"name": "main", "image": "reg.io/app:1", "args": ["a", "b"]}],
        "priority": 5,
        "novel": True,
    },
}


def test_the_hash_is_pinned_because_changing_it_would_roll_every_service():
    assert revision_of(TEMPLATE) == "9f609c5736"


def test_the_hash_covers_unknown_fields_but_not_order_or_nulls():
    assert revision_of({"spec": TEMPLATE["spec"], "metadata": TEMPLATE["metadata"] | {"uid": None}}) == revision_of(
        TEMPLATE
    )
    assert revision_of(TEMPLATE | {"spec": TEMPLATE["spec"] | {"novel": False}}) != revision_of(TEMPLATE)


@pytest.mark.parametrize(
    ("prefix", "image", "allowed"),
    [
        ("reg.io/ml", "reg.io/ml/app:1", True),
        ("reg.io/ml/", "reg.io/ml/app", True),
        ("reg.io/ml", "reg.io/ml:1", True),
        ("reg.io/ml", "reg.io/ml@sha256:ab", True),
        ("reg.io/ml", "reg.io/mlx/app", False),
        ("reg.io/ml", "evil.io/reg.io/ml/app", False),
        ("reg.io/ml", "reg.io/ml/../other", False),
        ("reg.io", "reg.io.evil.com/app", False),
        ("reg.io", "reg.io:5000/app", False),
        ("reg.io", "reg.io:1", False),
    ],
)
def test_a_prefix_matches_at_a_path_boundary(prefix, image, allowed):
    assert is_allowed(image, [prefix]) == allowed


@pytest.mark.parametrize(
    "more", [{"initContainers": [{"image": "evil"}]}, {"volumes": [{"image": {"reference": "evil"}}]}]
)
def test_the_image_rule_covers_every_image(more):
    assert vet({"spec": TEMPLATE["spec"] | more}, ["reg.io"])[1].cause == "ImageNotAllowed"


def test_the_default_deadline_allows_for_the_slowest_container_only():
    slow = {
        "startupProbe": {"periodSeconds": 10, "failureThreshold": 180},
        "readinessProbe": {"initialDelaySeconds": 5},
    }
    assert vet({"spec": {"containers": [slow, slow, {}]}}, []) == (600 + 1800 + 15, None)


def test_a_manifests_scalars_are_read_as_kubectl_reads_them():
    assert next(yaml_documents("[0644, 8, 1.5, yes, 12:30, 2026-01-01, '8', 1e3x]", typed=True)) == [
        *(420, 8, 1.5, True),
        *("12:30", "2026-01-01", "8", "1e3x"),
    ]


TWO = {"spec": {"containers": [{"name": "a"}, {"name": "b"}], "initContainers": [{"name": "init"}]}}


def test_images_are_set_by_container():
    changed = edits.with_images(TWO, ["b=x:1", "init=y@sha256:ab"])["spec"]
    assert (changed["containers"], changed["initContainers"][0]["image"]) == (
        [{"name": "a"}, {"name": "b", "image": "x:1"}],
        "y@sha256:ab",
    )


@pytest.mark.parametrize("images", [["x"], ["c=x"], ["a="], ["a=x y"], ["a=x", "a=y"]])
def test_an_unclear_image_is_refused(images):
    with pytest.raises(InputError):
        edits.with_images(TWO, images)


def test_undo_returns_to_the_last_healthy_revision_and_leaves_replicas_alone():
    world = RolloutWorld.healthy()
    with pytest.raises(InputError, match="no earlier revision"):
        edits.undo(world.service, world.history, None)
    for image in ("oom", "v2"):
        world.edit(image)
        world.settle()
    for to, image in ((None, "v1"), ("2", "oom")):
        changes = edits.undo(world.service, world.history, to)
        assert changes == {
            "template": {"spec": {"containers": [{"name": "main", "image": image}]}},
            "abortedRevision": None,
        }
