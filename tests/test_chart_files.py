from tests.support import ROOT

CHART = ROOT / "charts/lwsctl"


def test_the_chart_has_no_symlink():
    assert [path for path in CHART.rglob("*") if path.is_symlink()] == []


def test_its_files_are_copies_of_the_manifests():
    copies = {path.name: path.read_text() for path in (CHART / "files").iterdir()}
    folders = (ROOT / "manifests/base", ROOT / "manifests/components/monitoring")
    originals = {path.name: path.read_text() for folder in folders for path in folder.iterdir() if path.name in copies}
    assert copies == originals, "run make chart"
