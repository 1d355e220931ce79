from dataclasses import replace

from lwsctl.capacity.devices import devices_in
from lwsctl.kube.types.devices import DEVICE_CLASSES, RESOURCE_SLICES, TAINT_RULES
from lwsctl.sandbox import Sandbox
from lwsctl.workloads.objects import ServerObjects
from tests.support.cluster import WITH_DEVICE_TAINTS


def test_a_rule_takes_the_devices_that_it_selects_out_of_the_count():
    with Sandbox(nodes=0, crds=[], workloads=False, apiserver_flags=WITH_DEVICE_TAINTS) as sandbox:
        client = sandbox.client
        client.create(DEVICE_CLASSES, {"metadata": {"name": "gpu"}, "spec": {}})
        pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "gpu.nvidia.com", "nodeName": "n", "pool": pool, "devices": [{"name": "a"}, {"name": "b"}]}
        client.create(RESOURCE_SLICES, {"metadata": {"name": "n"}, "spec": spec})
        rule = {"deviceSelector": {"pool": "n", "device": "a"}, "taint": {"key": "broken", "effect": "NoSchedule"}}
        served = replace(TAINT_RULES, api_version="resource.k8s.io/v1alpha3")
        client.create(served, {"metadata": {"name": "broken"}, "spec": rule})

        devices = devices_in(ServerObjects(client.list_all))
        assert (devices.total["n"].total(), devices.tainted["n"].total()) == (1, 1)
