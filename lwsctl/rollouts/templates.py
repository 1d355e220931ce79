"""What a rollout reads in a pod template: its images, and how long it may take to start."""

import copy
from collections.abc import Sequence

import msgspec

from lwsctl.errors import InputError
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

    @property
    def images(self) -> list[str]:
        of_volumes = (volume.image.reference for volume in self.spec.volumes if volume.image)
        return [*super().images, *(container.image for container in self.spec.ephemeral_containers), *of_volumes]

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
        return read_template(template).images
    except msgspec.ValidationError:
        return []


def with_images(template: Json, images: Sequence[str]) -> Json:
    """`images` are `[CONTAINER=]REF`. The container may be left out if there is only one."""
    try:
        read_template(template)
    except msgspec.ValidationError as error:
        raise InputError(f"the template is not valid: {error}") from None
    changed: Json = copy.deepcopy(without_nulls(template))
    main = changed.get("spec", {}).get("containers", [])
    by_name = {
        container.get("name", ""): container for container in main + changed.get("spec", {}).get("initContainers", [])
    }
    named: set[str] = set()
    for container, image in map(split_image, images):
        name = container or (main[0].get("name", "") if len(main) == 1 else None)
        if name is None or name not in by_name:
            problem = (
                f"there is no container {container!r}" if container else "say which container: --image CONTAINER=REF"
            )
            raise InputError(f"{problem} (it has {', '.join(by_name)})")
        if name in named:
            raise InputError(f"container {name} is given two images")
        named.add(name)
        by_name[name]["image"] = image
    return changed


def split_image(argument: str) -> tuple[str, str]:
    container, _, image = argument.rpartition("=")
    if not image or image != "".join(image.split()):
        raise InputError(f"{argument!r} is not an image reference")
    return container, image


def container_names(template: Json) -> list[str]:
    try:
        spec = read_template(template).spec
    except msgspec.ValidationError:
        return []
    return [container.name for container in spec.containers + spec.init_containers]
