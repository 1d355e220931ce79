"""Finds the keys of lwsctl's that have no effect, since they are misspelt or in the wrong place. It is pure."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.wording import quoted
from lwsctl.workloads.labels import WRITTEN_ON_WORKLOADS
from lwsctl.workloads.model import Workload
from lwsctl.workloads.owner import Editable, Guardable, Owner, Placeable
from lwsctl.workloads.registry import kind_names, owner_named
from lwsctl.workloads.settings import OPT_IN, SETTINGS, Feature, Place

_WHERE = {
    Place.WORKLOAD_LABEL: "a label of the workload",
    Place.WORKLOAD_ANNOTATION: "an annotation of the workload",
    Place.TEMPLATE_LABEL: "a label of its pod templates",
    Place.TEMPLATE_ANNOTATION: "an annotation of its pod templates",
}

_ABILITIES: dict[Feature, type[Owner]] = {
    Feature.GUARD: Guardable,
    Feature.PLACE: Placeable,
    Feature.TOPOLOGY: Placeable,
    Feature.RECOVER: Placeable,
    Feature.ENGINE: Editable,
}


def ineffective_keys(workload: Workload) -> list[ConfigWarning]:
    warnings: list[ConfigWarning] = []
    for place, values in _sections(workload):
        if place & OPT_IN.places:
            OPT_IN.read(values, warnings)  # nothing else would tell of a bad value, since it has not opted in
        for key in values:
            if key.lower().startswith("lwsctl") and (warning := _warning_for(key, place, workload)):
                warnings.append(warning)
    return list(dict.fromkeys(warnings))


def _sections(workload: Workload) -> Iterator[tuple[Place, Mapping[str, str]]]:
    yield Place.WORKLOAD_LABEL, workload.metadata.labels
    yield Place.WORKLOAD_ANNOTATION, workload.metadata.annotations
    for template in workload.templates:
        yield Place.TEMPLATE_LABEL, template.metadata.labels
        yield Place.TEMPLATE_ANNOTATION, template.metadata.annotations


def _warning_for(key: str, place: Place, workload: Workload) -> ConfigWarning | None:
    if key in WRITTEN_ON_WORKLOADS:
        return None
    setting = SETTINGS.get(key)
    if setting is None:
        return ConfigWarning("UnknownKey", f"lwsctl has no key {quoted(key)}{_suggestion(key)}")
    places = setting.places
    ability = _ABILITIES.get(setting.feature, Owner)
    if not isinstance(owner_named(workload.target.kind), ability):
        *others, last = kind_names(ability)
        return ConfigWarning("MisplacedKey", f"{key} has no effect: it is for {', '.join(others)} and {last}")
    if setting.feature is Feature.GUARD and workload.metadata.controller:
        places |= Place.TEMPLATE_ANNOTATION  # its owner may pass on nothing else
    if place & places:
        return None
    return ConfigWarning("MisplacedKey", f"{key} has no effect as {_WHERE[place]}; make it {_in_words(places)}")


def _suggestion(key: str) -> str:
    by_name = {known.rpartition("/")[2]: setting for known, setting in SETTINGS.items()}
    name = key.lower().rpartition("/")[2].removeprefix("lwsctl").strip(".-")
    for nearest in get_close_matches(name, by_name, n=1):
        return f"; did you mean {by_name[nearest].key}, as {_in_words(by_name[nearest].places)}?"
    return ""


def _in_words(places: Place) -> str:
    return " or ".join(_WHERE[place] for place in places)
