"""LeaderWorkerSets in the shapes that people deploy, with what trips a comparison of templates."""

from lwsctl.owners.lws_labels import LWS_EXCLUSIVE_TOPOLOGY

SHARED_MEMORY = {
    "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1024Mi"}}],
    "hostIPC": False,
}


def engine(space, tag, script, **container):
    template = space.template(f"engine:{tag}", gpus=1, annotations={"owner": "équipe <推理>"}, **SHARED_MEMORY)
    template["spec"]["containers"][0] |= {
        "command": ["sh", "-c", script],
        "env": [{"name": "EMPTY", "value": ""}],
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm", "readOnly": False}],
        **container,
    }
    template["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "0.5"}
    return template


def with_ray(space, tag):
    probe = {"tcpSocket": {"port": 8080}, "initialDelaySeconds": 0}
    leader = engine(space, tag, "ray start --head && serve m 2>&1", readinessProbe=probe)
    return {"size": 2, "template": engine(space, tag, "ray start --block"), "group": {"leaderTemplate": leader}}


def with_subgroups(space, tag):
    template = engine(space, tag, "launch --rank $(LWS_WORKER_INDEX) < /dev/null")
    return {"size": 4, "template": template, "group": {"subGroupPolicy": {"subGroupSize": 2}}}


def with_a_rack_each(space, tag):
    return {
        "size": 2,
        "template": engine(space, tag, "mpirun a & wait"),
        "annotations": {LWS_EXCLUSIVE_TOPOLOGY: "rack"},
    }


SHAPES = [with_ray, with_subgroups, with_a_rack_each]
