"""What a rollout reads in a pod template: its images, and how long it may take to start."""

from collections.abc import Iterator

import msgspec

from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.types.meta import Json, Slim
from lwsctl.kube.types.pod import Container, PodSpec, PodTemplate, Volume

BASE_DEADLINE_SECONDS = 600


class _ImageSource(Slim, frozen=True):
    reference: str = ""


class _Volume(Volume, frozen=True):
    image: _ImageSource | None = None


class _FullSpec(PodSpec, frozen=True):
    ephemeral_containers: tuple[Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class Template(PodTemplate, frozen=True):
    spec: _FullSpec = _FullSpec()

    def images(self) -> Iterator[str]:
        spec = self.spec
        yield from (each.image for each in spec.containers + spec.init_containers + spec.ephemeral_containers)
        yield from (volume.image.reference for volume in spec.volumes if volume.image)

    def default_deadline(self) -> int:
        """Containers start side by side, so only the slowest counts."""

        def budget(container: Container) -> int:
            startup, readiness = container.startup_probe, container.readiness_probe
            seconds = (
                startup.initial_delay_seconds + startup.period_seconds * startup.failure_threshold if startup else 0
            )
            if readiness:
                seconds += readiness.initial_delay_seconds + readiness.period_seconds * readiness.success_threshold
            return min(seconds, 2**31)

        return BASE_DEADLINE_SECONDS + max(map(budget, self.spec.containers + self.spec.init_containers), default=0)


def read_template(template: Json) -> Template:
    """Raises msgspec.ValidationError if it does not have the shape of a pod template."""
    return msgspec.convert(without_nulls(template), Template)


def images_of(template: Json) -> list[str]:
    try:
        return list(read_template(template).images())
    except msgspec.ValidationError:
        return []
