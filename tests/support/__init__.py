from pathlib import Path

DATA = Path(__file__).parent.parent / "data"
ROOT = DATA.parent.parent
