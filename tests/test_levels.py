"""The package's shape: imports go down a table of levels, and torch's private calls stay in one folder."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import nbformat

import bnn_core

PACKAGE = Path(bnn_core.__file__).parent
FILES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
WORKSHOP = {  # a module imports from its own level and those below it
    "front": "cli notebook rerun",
    "evidence": "evidence",
    "experiments": "experiments",
    "harness": "harness datasets plots",
    "plumbing": "names paths",
}
LIBRARY = {
    "package": "__init__",
    "recipes": "recipes estimators",
    "serving": "serving",
    "methods": "sampling posthoc distill active attacks",
    "loop": "training history inspection divergence prediction convert ensembles",
    "mathematics": "posteriors noise layers priors likelihoods losses mmd uncertainty metrics calibration rejection",
    "support": "_support _fast",
}
DEPTH = {name: depth for depth, names in enumerate((WORKSHOP | LIBRARY).values()) for name in names.split()}


def imported(file):
    """The package's loose modules and folders that `file` imports from."""
    for node in ast.walk(ast.parse((PACKAGE / file).read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            source = source and resolve_name(source, ".".join(("bnn_core", *file.parent.parts))) + "."
            for alias in node.names:
                root, *path = (source + alias.name).split(".")
                if root == "bnn_core" and path and path[0] != "__version__":
                    yield path[0]


def test_imports_go_down_the_levels():
    for file in FILES:
        for name in imported(file):
            assert DEPTH[name] >= DEPTH[file.with_suffix("").parts[0]], f"{file} imports {name}"


def test_the_library_runs_with_the_workshop_deleted(tmp_path):
    gone = [f"{name}{ending}" for names in WORKSHOP.values() for name in names.split() for ending in ("", ".py")]
    shutil.copytree(PACKAGE, tmp_path / "bnn_core", ignore=lambda folder, _: gone if Path(folder) == PACKAGE else [])
    readme = re.findall(r"```python\n(.*?)```", (PACKAGE.parent / "README.md").read_text(encoding="utf-8"), re.S)
    more = f"bnn.assess(predictor, new).plot(); assert bnn.__file__.startswith({str(tmp_path)!r})"
    code = (
        "\n".join([*readme, more]).replace("epochs=100", "epochs=40").replace("Regressor(", "Regressor(effort=0.02, ")
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, env=os.environ | {"MPLBACKEND": "agg"})


def test_no_chapter_imports_a_private_name():
    for path in (PACKAGE.parent / "chapters").glob("*.ipynb"):
        code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        assert not re.search(r"\b(bnn|bnn_core)(\.\w+)*\._[^_]|from bnn_core\S* import .*\b_[^_]", code), path.name


def test_private_torch_calls_stand_only_in_the_fast_folder():
    private = re.compile(r"\b(torch|nn|forward_ad)(\.\w+)*\.(_[^_]|ops\b)|from torch\S* import .*\b_[^_]")
    found = {file.parts[0] for file in FILES if private.search((PACKAGE / file).read_text())}
    assert found == {"_fast"}
