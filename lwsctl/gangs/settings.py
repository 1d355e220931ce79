"""A gang's settings for its peer list and its placement. A bad value gives a warning and the default."""

from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import ADDRESS, CONFIG_MAP, PLACE, RECOVER, TOPOLOGY, TOPOLOGY_MODE, WAIT_FOR


@dataclass(frozen=True)
class PeerSettings:
    address: str
    wait_for_running: bool
    config_maps: tuple[str, ...]


@dataclass(frozen=True)
class PlacementSettings:
    """How lwsctl places a gang. With none of these, the gang is admitted as a PodGroup."""

    place: bool = False
    topology: tuple[str, ...] = ()
    preferred: bool = False
    recover: bool = False


def peer_settings(gang: Gang, warnings: list[ConfigWarning]) -> PeerSettings:
    annotations = gang_wide_annotations(gang)
    address = ADDRESS.read(annotations, warnings)
    if address == "dns" and not all(pod.spec.hostname and pod.spec.subdomain for pod in gang.pods.values()):
        warnings.append(ADDRESS.refusal(address, "usable without a serviceName"))
        address = ADDRESS.default
    # A rolling update replaces rank 0 last, so while a rename rolls out, new pods need one name and old ones the other.
    names = [_config_map(gang, source, warnings) for source in (annotations, _first_template(gang))]
    return PeerSettings(
        address=address,
        wait_for_running=WAIT_FOR.read(annotations, warnings) == "running",
        config_maps=tuple(dict.fromkeys(names)),
    )


def gang_wide_annotations(gang: Gang) -> Mapping[str, str]:
    """Rank 0's, or until it exists those of the template that it will be made from."""
    return gang.pods[0].metadata.annotations if 0 in gang.pods else _first_template(gang)


def _first_template(gang: Gang) -> Mapping[str, str]:
    pod_set = gang.blueprint.pod_set
    return pod_set.template.metadata.annotations if pod_set and not gang.has_leader else {}


def _config_map(gang: Gang, annotations: Mapping[str, str], warnings: list[ConfigWarning]) -> str:
    name = CONFIG_MAP.read(annotations, warnings)
    if name and gang.has_leader:
        warnings.append(CONFIG_MAP.refusal(name, "usable here, where every group would share it", gang.name))
        return gang.name
    return name or gang.name


def placement_settings(annotations: Mapping[str, str], warnings: list[ConfigWarning]) -> PlacementSettings:
    return PlacementSettings(
        place=PLACE.read(annotations, warnings) or TOPOLOGY.key in annotations,
        topology=TOPOLOGY.read(annotations, warnings),
        preferred=TOPOLOGY_MODE.read(annotations, warnings) == "preferred",
        recover=RECOVER.read(annotations, warnings),
    )


def placement_of(gang: Gang, warnings: list[ConfigWarning]) -> PlacementSettings:
    """From the leader, or else from the workers' template."""
    blueprint = gang.blueprint
    workers = blueprint.pod_set.template if blueprint.pod_set else blueprint.rest
    of_leader = gang_wide_annotations(gang) if gang.has_leader else {}
    return placement_settings({**(workers.metadata.annotations if workers else {}), **of_leader}, warnings)
