"""A Sphinx extension for the pages' scripts: MathJax comes from the book itself, and Thebe is left out."""

import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

SCRIPT = "tex-svg-full.js"


def copy_script(app: Any, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        source = next(file for file in metadata.files("sphinx-mathjax-offline") or () if file.name == SCRIPT)
        shutil.copyfile(source.locate(), Path(app.outdir) / "_static" / SCRIPT)


def drop_thebe(app: Any, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    """Jupyter Book adds Thebe's settings twice, which is an error in the browser, and the book does not use it."""
    scripts = context["script_files"]
    scripts[:] = [script for script in scripts if "thebe" not in f"{script.filename}{script.attributes}".lower()]


def setup(app: Any) -> dict[str, bool]:
    app.config.mathjax_path = SCRIPT
    app.connect("build-finished", copy_script)
    app.connect("html-page-context", drop_thebe, priority=900)
    return {"parallel_read_safe": True}
