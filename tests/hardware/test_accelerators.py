import pytest

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from tests.support.manifests import as_pod


@pytest.mark.parametrize(
    "name",
    [
        "nvidia.com/gpu",
        "nvidia.com/mig-1g.10gb",
        "amd.com/gpu",
        "gpu.intel.com/i915",
        "habana.ai/gaudi",
        "huawei.com/Ascend910",
        "hygon.com/dcu",
        "cambricon.com/mlu370",
        "google.com/tpu",
        "aws.amazon.com/neuron",
    ],
)
def test_each_vendors_devices_are_counted(name):
    assert KNOWN_ACCELERATORS.counts_devices(name)


@pytest.mark.parametrize("name", ["tencent.com/vcuda-memory", "nvidia.com/gpumem", "huawei.com/Ascend910B-memory"])
def test_a_share_is_an_accelerator_but_no_device(name):
    assert KNOWN_ACCELERATORS.includes(name)
    assert not KNOWN_ACCELERATORS.counts_devices(name)


@pytest.mark.parametrize("name", ["nvidia.com/mlnx_sriov_rdma", "rdma/vhca", "memory", "acme.io/chip"])
def test_other_resources_are_not_accelerators(name):
    assert not KNOWN_ACCELERATORS.includes(name)


def test_a_site_can_add_its_own():
    assert Accelerators(["acme.io/*"]).counts_devices("acme.io/chip")


@pytest.mark.parametrize(
    ("init", "main", "held"),
    [([], [2, 3], 5), ([(8, "")], [2], 8), ([(1, "Always")], [2], 3), ([(1, "Always"), (4, "")], [2], 5)],
)
def test_devices_are_counted_as_the_scheduler_counts_them(init, main, held):
    def container(count, policy=""):
        return {"restartPolicy": policy, "resources": {"limits": {"nvidia.com/gpu": count, "cpu": "4"}}}

    spec = {"initContainers": [container(*each) for each in init], "containers": [container(each) for each in main]}
    assert KNOWN_ACCELERATORS.held_by(as_pod({"metadata": {}, "spec": spec}).spec) == held
