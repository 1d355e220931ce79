"""Plays the demo, and saves the scenes that the README shows as docs/pictures/*.svg."""

import io
import re
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lwsctl.cli.demo import NODE_GRACE_SECONDS
from lwsctl.sandbox import Sandbox
from lwsctl.sandbox.tour import Tour

FOLDER = Path(__file__).parent.parent / "docs" / "pictures"

with Sandbox(nodes=0, node_grace_seconds=NODE_GRACE_SECONDS) as sandbox:
    tour = Tour(sandbox)
    tour.run()
for scene in ("crash", "canary", "stall", "bad-node", "dead-node", "timeline", "drain"):
    console = Console(record=True, width=100, file=io.StringIO())
    text = Text.from_ansi(tour.transcripts[scene])
    text.highlight_regex(r"(?m)^\$ .*", "bold cyan")
    console.print(text)
    picture = console.export_svg(title="", unique_id=scene)
    # The fonts that it names on the web are dropped, so that the picture loads nothing.
    (FOLDER / f"{scene}.svg").write_text(re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL))
