"""Counts DRA devices as one more resource for each class. What is not plainly countable is called unknown."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lwsctl.capacity.needs import Needs, is_extended
from lwsctl.hardware.accelerators import DEVICE_CLASS, Accelerators
from lwsctl.kube.listing import Gap
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.devices import (
    CLAIM_TEMPLATES,
    DEVICE_CLAIMS,
    DEVICE_CLASSES,
    NEEDED_TO_COUNT,
    RESOURCE_SLICES,
    TAINT_RULES,
    Device,
    DeviceClass,
    DeviceRequests,
    ResourceSlice,
    SliceSpec,
    TaintSelector,
)
from lwsctl.kube.types.meta import join_key
from lwsctl.kube.types.pod import ResourceClaim
from lwsctl.workloads.objects import Objects

CLAIMS = "resource claims"

_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)["']""")
_ATTRIBUTE = re.compile(
    r"""device\.attributes\[["']([^"']+)["']\]\.(type|id)\s*==\s*(?:["']([^"']*)["']|([0-9]{1,9}))"""
)
_REMOVING = ("NoSchedule", "NoExecute")

_Test = Callable[[str, Device], bool]


class Devices:
    """`total` and `allocated` are by node, and then by a class's resource name. A tainted device is in neither.

    `classes_by_extended_name` gives the class that serves a plain request on a node that has no such resource.
    """

    def __init__(
        self, read: Callable[[Resource[Any]], Sequence[Any]] = lambda _: (), *, forbidden: bool = False
    ) -> None:
        """`read` gives the objects of each of DRA's resources. If any is `forbidden`, nothing is known."""
        self.forbidden = forbidden
        self.total: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.allocated: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.tainted: defaultdict[str, Counter[str]] = defaultdict(Counter)
        classes: Sequence[DeviceClass] = () if forbidden else read(DEVICE_CLASSES)
        self.classes_by_extended_name = {
            device_class.spec.extended_resource_name: _resource_of(device_class.metadata.name)
            for device_class in classes
            if device_class.spec.extended_resource_name
        }
        self._templates = {template.metadata.key: template.spec.spec.devices for template in read(CLAIM_TEMPLATES)}
        self._tests = {
            _resource_of(device_class.metadata.name): tests
            for device_class in classes
            if (tests := _tests_of(device_class)) is not None
        }
        self._countable = set(self._tests)
        results = (result for claim in read(DEVICE_CLAIMS) for result in claim.status.allocation.devices.results)
        taken = {(result.driver, result.pool, result.device) for result in results if not result.admin_access}
        slices = list(current_slices(read(RESOURCE_SLICES))) if classes else []
        rules = [rule.spec for rule in read(TAINT_RULES)] if slices else []
        self._tainting = [
            rule.device_selector for rule in rules if rule.device_selector and rule.taint.effect in _REMOVING
        ]
        for spec in slices:
            self._count(spec, taken)

    def _count(self, spec: SliceSpec, taken: set[tuple[str, str, str]]) -> None:
        for device in spec.devices:
            for resource, tests in self._tests.items():
                if not all(test(spec.driver, device) for test in tests):
                    continue
                rules = [rule for rule in self._tainting if _selects(rule, spec, device)]
                may_be_tainted = any(rule.selectors or rule.device_class_name for rule in rules)  # only before 1.35
                if (
                    not spec.node_name
                    or device.allow_multiple_allocations
                    or device.consumes_counters
                    or may_be_tainted
                ):
                    self._countable.discard(resource)
                elif rules or any(taint.effect in _REMOVING for taint in device.taints):
                    self.tainted[spec.node_name][resource] += 1
                else:
                    self.total[spec.node_name][resource] += 1
                    self.allocated[spec.node_name][resource] += (spec.driver, spec.pool.name, device.name) in taken

    def accelerator_classes(self, accelerators: Accelerators) -> set[str]:
        served = (resource for name, resource in self.classes_by_extended_name.items() if accelerators.includes(name))
        return {*served, *filter(accelerators.counts_devices, self._tests)}

    def counted(self, needs: Needs, is_on_any_node: Callable[[str], bool]) -> Needs:
        """With its claims in its footprint, and whatever cannot be counted among its unknowns instead."""
        amounts, is_unknown = Counter(dict(needs.footprint)), False
        for claim in needs.claims:
            wanted = self._wanted_by(claim, needs.identity.namespace)
            is_unknown |= wanted is None
            amounts.update(wanted)
        for name in [name for name in amounts if is_extended(name)]:
            served_by = self.classes_by_extended_name.get(name)
            is_uncountable = served_by is not None and served_by not in self._countable
            if is_uncountable or (self.forbidden and not is_on_any_node(name)):
                del amounts[name]
                is_unknown = True
        unknowns = (*needs.unknowns, CLAIMS) if is_unknown else needs.unknowns
        return needs._replace(footprint=tuple(sorted(amounts.items())), claims=(), unknowns=unknowns)

    def _wanted_by(self, claim: ResourceClaim, namespace: str) -> Counter[str] | None:
        """A claim that pods share is not counted: it is allocated once, and then ties them to its node."""
        devices: DeviceRequests | None = self._templates.get(join_key(namespace, claim.resource_claim_template_name))
        if devices is None or devices.constraints:
            return None
        wanted: Counter[str] = Counter()
        for request in devices.requests:
            exact = request.exactly
            if exact is None or exact.allocation_mode != "ExactCount" or exact.capacity is not None:
                return None
            resource = _resource_of(exact.device_class_name)
            if exact.selectors or exact.tolerations or exact.admin_access or resource not in self._countable:
                return None
            wanted[resource] += exact.count
        return wanted


def current_slices(slices: Iterable[ResourceSlice]) -> Iterator[SliceSpec]:
    """A driver replaces a pool's slices by raising their generation."""
    specs = [resource_slice.spec for resource_slice in slices]
    newest: dict[tuple[str, str], int] = {}
    for spec in specs:
        pool = (spec.driver, spec.pool.name)
        newest[pool] = max(spec.pool.generation, newest.get(pool, 0))
    return (spec for spec in specs if spec.pool.generation == newest[spec.driver, spec.pool.name])


def _selects(rule: TaintSelector, spec: SliceSpec, device: Device) -> bool:
    pairs = ((rule.driver, spec.driver), (rule.pool, spec.pool.name), (rule.device, device.name))
    return all(wanted in (None, actual) for wanted, actual in pairs)


def _resource_of(class_name: str) -> str:
    return DEVICE_CLASS + class_name


def _tests_of(device_class: DeviceClass) -> list[_Test] | None:
    """None unless its selectors only compare the driver, and that driver's `type` and `id`."""
    clauses = [part.strip() for selector in device_class.spec.selectors for part in selector.cel.expression.split("&&")]
    tests = [_test_of(clause) for clause in clauses]
    return None if None in tests else list(filter(None, tests))


def _test_of(clause: str) -> _Test | None:
    if driver_match := _DRIVER.fullmatch(clause):
        return lambda driver, _: driver == driver_match[1]
    if (match := _ATTRIBUTE.fullmatch(clause)) is None:
        return None
    domain, name, text, number = match.groups()
    wanted = (text, None if number is None else int(number))

    def test(driver: str, device: Device) -> bool:
        attribute = getattr(device.attributes, name)
        return driver == domain and attribute is not None and (attribute.string, attribute.number) == wanted

    return test


NO_DEVICES = Devices()


def devices_in(objects: Objects) -> Devices:
    forbidden = any(objects.gap(resource) is Gap.FORBIDDEN for resource in NEEDED_TO_COUNT)
    return Devices(objects.all, forbidden=forbidden)
