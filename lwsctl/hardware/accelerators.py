"""The one table of accelerator resources, and how many of them a pod holds."""

import fnmatch
import re
from collections.abc import Iterable

from lwsctl.kube.types.pod import PodSpec
from lwsctl.kube.types.requests import effective_request, requested_names

DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
"""With a name after it, what Kubernetes calls the devices of that DRA class as a resource."""

# Resources whose unit is a device, or a slice that a process sees as one. A vendor's prefix alone proves nothing:
# nvidia.com/mlnx_sriov_rdma is a NIC.
_DEVICES = (
    "*/gpu",
    "*/vgpu",
    f"{DEVICE_CLASS}gpu.*",
    f"{DEVICE_CLASS}mig.*",
    "nvidia.com/gpu.shared",
    "nvidia.com/mig-*",
    "nvidia.com/pgpu",
    "amd.com/?px_nps?",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi*",
    "huawei.com/Ascend*",
    "huawei.com/npu",
    "hygon.com/dcu",
    "hygon.com/dcunum",
    "cambricon.com/mlu*",
    "cambricon.com/vmlu",
    "google.com/tpu",
    "cloud-tpus.google.com/*",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neurondevice",
    "aws.amazon.com/neuroncore",
    "volcano.sh/gpu-number",
    "volcano.sh/vgpu-number",
    "enflame.com/gcu",
    "kunlunxin.com/xpu",
)
# Resources that measure part of a device, in memory or percent. They are accelerators, but adding them up counts none.
_SHARES = (
    "*/gpumem*",
    "*/gpucores",
    "*/gpu-mem*",
    "*/gpu-core*",
    "*/vgpu-mem*",
    "*/vgpu-core*",
    "*/vcuda-*",
    "gpu.intel.com/millicores",
    "gpu.intel.com/memory.max",
    "gpu.intel.com/tiles",
    "huawei.com/Ascend*-memory",
    "huawei.com/npu-core",
    "hygon.com/dcumem",
    "hygon.com/dcucores",
    "cambricon.com/mlu*.vcore",
    "cambricon.com/mlu*.vmemory",
    "cambricon.com/mlu-mem",
)


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)", re.IGNORECASE)


class Accelerators:
    """Tells accelerators from other resources. `extra` adds names, or patterns with `*`, that count devices."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        self._extra = _matcher(extra)
        self._devices = _matcher(_DEVICES)
        self._shares = _matcher(_SHARES)

    def includes(self, resource: str) -> bool:
        return self.counts_devices(resource) or self._shares.match(resource) is not None

    def counts_devices(self, resource: str) -> bool:
        return "/" in resource and bool(
            self._extra.match(resource) or (self._devices.match(resource) and not self._shares.match(resource))
        )

    def held_by(self, spec: PodSpec) -> int:
        """The devices that the scheduler reserves for a pod."""
        return sum(int(effective_request(spec, name)) for name in requested_names(spec) if self.counts_devices(name))


KNOWN_ACCELERATORS = Accelerators()
