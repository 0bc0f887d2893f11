"""A Sphinx extension that serves MathJax from the book itself, as one file, so that pages need no network."""

import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

SCRIPT = "tex-svg-full.js"


def copy_script(app: Any, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        source = next(file for file in metadata.files("sphinx-mathjax-offline") or () if file.name == SCRIPT)
        shutil.copyfile(source.locate(), Path(app.outdir) / "_static" / SCRIPT)


def setup(app: Any) -> dict[str, bool]:
    app.config.mathjax_path = SCRIPT
    app.connect("build-finished", copy_script)
    return {"parallel_read_safe": True}
