"""Where the chapters and the recorded data are: in the checkout, or inside an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "_bundled" if (PACKAGE / "_bundled").is_dir() else PACKAGE.parent
CHAPTERS = ROOT / "chapters"
PUBLISHED = ROOT / "data" / "published"
RESULTS = ROOT / "data" / "results"
TUNING = ROOT / "data" / "tuning"
