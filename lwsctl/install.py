"""The manifests that install lwsctl."""

from pathlib import Path

import yaml

from lwsctl.kube.meta import Json

__all__: list[str] = []

_PACKAGE = Path(__file__).parent
# The wheel carries a copy of the checkout's manifests/base.
_FOLDER = _PACKAGE / "_manifests" if (_PACKAGE / "_manifests").is_dir() else _PACKAGE.parent / "manifests" / "base"


def rolling_service_crd() -> Json:
    crd: Json = yaml.safe_load((_FOLDER / "crd.yaml").read_text())
    return crd
