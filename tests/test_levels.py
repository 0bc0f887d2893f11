"""The package's shape: imports go down a table of levels, and torch's private calls stay in one folder."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import bnn_core

PACKAGE = Path(bnn_core.__file__).parent
FILES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
LEVELS = {  # a module imports from its own level and those below it
    "front": "__init__ cli notebook rerun",
    "evidence": "evidence",
    "experiments": "experiments",
    "harness": "harness datasets plots",
    "serving": "serving",
    "methods": "training history inspection divergence prediction convert ensembles attacks active sampling posthoc distill",
    "mathematics": "posteriors layers priors likelihoods losses mmd uncertainty metrics calibration rejection",
    "support": "_support _fast paths",
}
DEPTH = {name: depth for depth, names in enumerate(LEVELS.values()) for name in names.split()}
UPWARD = {("serving/assessment.py", "plots")}  # `Assessment.plot` loads the plots when it is called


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
            if (file.as_posix(), name) not in UPWARD:
                assert DEPTH[name] >= DEPTH[file.with_suffix("").parts[0]], f"{file} imports {name}"


def test_private_torch_calls_stand_only_in_the_fast_folder():
    private = re.compile(r"\b(torch|nn|forward_ad)(\.\w+)*\.(_[^_]|ops\b)|from torch\S* import .*\b_[^_]")
    found = {file.parts[0] for file in FILES if private.search((PACKAGE / file).read_text())}
    assert found == {"_fast"}
