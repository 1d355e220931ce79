"""Which gangs are recorded. It is pure."""

from dataclasses import dataclass

from lwsctl.hardware.accelerators import DEVICE_CLASS, KNOWN_ACCELERATORS, Accelerators
from lwsctl.incidents.log_wishes import metadata_of
from lwsctl.kube.types.devices import CLAIM_TEMPLATES
from lwsctl.kube.types.pod import Pod, PodSpec, PodTemplate
from lwsctl.kube.types.requests import asks_for_devices, requested_names
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.settings import GUARD, IGNORE

RECORD_ALL = "record-all"
"""Among a controller's features that are off under `--record opted-in`."""


@dataclass(frozen=True)
class RecordScope:
    """Those that opt in, and unless it is `only_opted_in` every other that has an accelerator."""

    accelerators: Accelerators = KNOWN_ACCELERATORS
    only_opted_in: bool = False

    def covers(self, gang: Gang, objects: Objects) -> bool:
        if is_ignored(gang):
            return False
        return gang.opted_in or (not self.only_opted_in and self.has_an_accelerator(gang, objects))

    def has_an_accelerator(self, gang: Gang, objects: Objects) -> bool:
        sources: list[Pod | PodTemplate] = [pod for _, pod in gang.ranked_pods]
        sources += gang.workload.templates if gang.workload else ()
        return any(self._asks_for_one(source.spec, gang.namespace, objects) for source in sources)

    def _asks_for_one(self, spec: PodSpec, namespace: str, objects: Objects) -> bool:
        if not asks_for_devices(spec):
            return False
        wanted = requested_names(spec)
        for claim in spec.resource_claims:
            template = objects.lister(CLAIM_TEMPLATES).get(namespace, claim.resource_claim_template_name)
            requests = [request.exactly for request in template.spec.spec.devices.requests] if template else [None]
            if None in requests:
                return True  # what it is for cannot be seen, and few claims are for anything else
            wanted.update(DEVICE_CLASS + request.device_class_name for request in requests if request)
        return any(map(self.accelerators.includes, wanted))


def is_ignored(gang: Gang) -> bool:
    """Never under the guard, which would then pass a version that crashes."""
    sources = metadata_of(gang)
    is_asked = any(IGNORE.read(meta.annotations) or IGNORE.read(meta.labels) for meta in sources)
    return is_asked and not any(GUARD.read(meta.annotations) for meta in sources)


EVERY_ACCELERATOR = RecordScope()
