import subprocess

from lwsctl.sandbox.binaries import from_conda_forge
from tests.support import ROOT

CHART = ROOT / "charts/lwsctl"


def find_helm():
    return from_conda_forge("helm-4", ["kubernetes-helm=4"], ["helm"]) / "helm"


def helm(*arguments, check=True):
    done = subprocess.run([find_helm(), *map(str, arguments)], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done
