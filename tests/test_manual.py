import re

from lwsctl.incidents.logs.signatures import Signature
from tests.support import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def keys_in(*paths):
    found = re.findall(r"(?<![\w.])(?:\w+\.)?lwsctl\.io/[a-z0-9-]+", " ".join(path.read_text() for path in paths))
    return {key for key in found if key != "lwsctl.io/v1alpha1" and not key.startswith("nic.")}


def test_every_label_and_annotation_is_listed_and_no_other():
    in_code = keys_in(*(ROOT / "lwsctl").rglob("*.py"))
    assert keys_in(ROOT / "docs/labels.md", ROOT / "docs/sandbox.md") == in_code
    assert keys_in(*PAGES) == in_code


def test_every_signature_is_listed():
    assert [each for each in Signature if f"| `{each}` |" not in (ROOT / "docs/incidents.md").read_text()] == []


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = (
                re.findall(
                    r"(?m)^#+ (.*)", target.read_text().lower().replace("`", "").replace("?", "").replace("'", "")
                )
                if target.exists()
                else None
            )
            if headings is None or (heading and heading.replace("-", " ") not in headings):
                broken.append((page.name, path, heading))
    assert broken == []
