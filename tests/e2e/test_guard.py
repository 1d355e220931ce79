from lwsctl.kube.resources import PODS
from tests.support.waiting import eventually


def test_a_version_that_crashes_is_stopped_at_one_group_and_rolled_back(space):
    guarded = {"lwsctl.io/guard": "true", "lwsctl.io/soak": "20s"}
    space.run_lws("job", 2, replicas=2, annotations=guarded)
    eventually(lambda: space.lwsctl("rollout", "status", "lws/job"))
    untouched = space.get(PODS, "job-0").metadata.uid

    bad = space.template(env={"FAULT": "exception", "FAULT_RANK": 1})
    space.apply("job", 2, bad, replicas=2, annotations=guarded)
    space.incident(lambda report: report.exception == "KeyError")
    eventually(lambda: "rolled back, and all groups serve" in space.spawn_lwsctl("status").output(), 120)

    assert space.get(PODS, "job-0").metadata.uid == untouched
    assert "FAULT" not in space.kubectl("get", "pods", "-o", "json")
    elsewhere = space.kubectl("get", "leaderworkersets,events,controllerrevisions", "-o", "json")
    assert "KeyError" in elsewhere
    assert "rope_theta" not in elsewhere
