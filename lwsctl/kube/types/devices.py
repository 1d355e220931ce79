"""The parts that lwsctl reads of Dynamic Resource Allocation (DRA)."""

from typing import Any

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, Slim
from lwsctl.kube.types.node import Taint
from lwsctl.kube.types.pod import Present


class Attribute(Slim, frozen=True, rename={"number": "int"}):
    string: str | None = None
    number: int | None = None


class Attributes(Slim, frozen=True):
    """Those by which drivers' own classes choose devices. The rest would take more memory than all the pods."""

    type: Attribute | None = None
    id: Attribute | None = None


class Device(Slim, frozen=True):
    name: str = ""
    attributes: Attributes = Attributes()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[Present, ...] = ()


class Pool(Slim, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Slim, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class Cel(Slim, frozen=True):
    expression: str = ""


class DeviceSelector(Slim, frozen=True):
    cel: Cel = Cel()


class ClassSpec(Slim, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: ClassSpec = ClassSpec()


class ExactRequest(Slim, frozen=True):
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    selectors: tuple[Present, ...] = ()
    tolerations: tuple[Present, ...] = ()
    capacity: Present | None = None


class DeviceRequest(Slim, frozen=True):
    exactly: ExactRequest | None = None


class DeviceRequests(Slim, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Present, ...] = ()


class ClaimSpec(Slim, frozen=True):
    devices: DeviceRequests = DeviceRequests()


class AllocatedDevice(Slim, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class AllocatedDevices(Slim, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Slim, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()


class ClaimStatus(Slim, frozen=True):
    allocation: Allocation = Allocation()


class DeviceClaim(Object, frozen=True):
    """A ResourceClaim object, as opposed to a pod's reference to one."""

    status: ClaimStatus = ClaimStatus()


class TemplateSpec(Slim, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ClaimTemplate(Object, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class TaintSelector(Slim, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[Present, ...] = ()


class TaintRuleSpec(Slim, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint("")


class DeviceTaintRule(Object, frozen=True):
    """An administrator's taint, which shows in no slice. Without a selector it matches nothing."""

    spec: TaintRuleSpec = TaintRuleSpec()


_API = "resource.k8s.io/v1"
RESOURCE_SLICES = Resource(_API, "resourceslices", "ResourceSlice", ResourceSlice, namespaced=False)
DEVICE_CLASSES = Resource(_API, "deviceclasses", "DeviceClass", DeviceClass, namespaced=False)
DEVICE_CLAIMS = Resource(_API, "resourceclaims", "ResourceClaim", DeviceClaim)
CLAIM_TEMPLATES = Resource(_API, "resourceclaimtemplates", "ResourceClaimTemplate", ClaimTemplate)
TAINT_RULES = Resource(
    _API,
    "devicetaintrules",
    "DeviceTaintRule",
    DeviceTaintRule,
    namespaced=False,
    earlier_versions=("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"),
)
NEEDED_TO_COUNT: tuple[Resource[Any], ...] = (RESOURCE_SLICES, DEVICE_CLASSES, DEVICE_CLAIMS, CLAIM_TEMPLATES)
DEVICE_RESOURCES: tuple[Resource[Any], ...] = (*NEEDED_TO_COUNT, TAINT_RULES)
