"""Run the chapters whose code, package or records changed, and store their outputs in place.

python tools/execute_chapters.py [--force] [CHAPTER ...]
"""

import argparse
import hashlib
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from bnn_core.rerun import QUIET

ROOT = Path(__file__).resolve().parents[1]
STAMPS = ROOT / "_build" / "stamps"


def records_digest() -> str:
    """Stored in each chapter, so that a test can tell when the records have changed under its outputs."""
    patterns = "data/results/**/*.json", "data/tuning/**/*.json", "data/published/*.csv"
    found = (path for pattern in patterns for path in ROOT.glob(pattern) if ".progress" not in path.parts)
    paths = sorted(found, key=lambda path: path.parts)  # Windows would sort the paths themselves without their case
    return hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in paths).encode()).hexdigest()[:16]


def fingerprint(notebook: nbformat.NotebookNode) -> str:
    """Covers the code cells with their outputs, so that a checkout of other outputs also counts as a change."""
    digest = hashlib.sha256(records_digest().encode())
    for path in sorted(ROOT.glob("bnn_core/**/*.py")):
        digest.update(path.read_bytes())
    for cell in notebook.cells:
        if cell.cell_type == "code":
            digest.update(json.dumps([cell.source, cell.outputs], sort_keys=True).encode())
    return digest.hexdigest()


def label(cell: nbformat.NotebookNode) -> None:
    """Give the book's builder the alt text of a cell's figure, and the words on the toggle of a collapsed cell."""
    tags, outputs, options = cell.metadata.get("tags", ()), cell.get("outputs", ()), dict[str, object]()
    for output in outputs:
        if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
            options["image"] = {"alt": alt}
    if "solution" in tags:
        options |= {"code_prompt_show": "Solution", "code_prompt_hide": "Hide the solution"}
    elif {"hide-input", "hide-cell"} & set(tags):
        drawn = any({"image/png", "text/html"} & set(output.get("data", ())) for output in outputs)
        what = "the code behind this " + ("figure" if drawn else "result") if outputs else "the code"
        what = "the set-up and imports" if "REPOSITORY = " in cell.source else what
        options |= {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}
    cell.metadata.pop("mystnb", None)
    if options:
        cell.metadata["mystnb"] = options


def execute(path: Path, notebook: nbformat.NotebookNode) -> None:
    quiet = [*QUIET, "--HistoryManager.hist_file=:memory:"]
    resources = {"metadata": {"path": str(path.parent)}}
    notebook.metadata["records"] = records_digest()
    NotebookClient(
        notebook, timeout=1200, record_timing=False, coalesce_streams=True, extra_arguments=quiet, resources=resources
    ).execute()
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if output.get("name") == "stderr":
                raise RuntimeError(f"a cell wrote to stderr, which would show in the book:\n{output.text}")
        label(cell)
    nbformat.write(notebook, path)


def refresh(path: Path, force: bool) -> bool:
    """Bring one chapter up to date. If it fails, its stored outputs stay as they were."""
    notebook, stamp = nbformat.read(path, 4), STAMPS / path.stem
    if not force and stamp.is_file() and stamp.read_text() == fingerprint(notebook):
        print(f"{path.stem}: up to date", flush=True)
        return True
    start = time.perf_counter()
    try:
        execute(path, notebook)
    except (CellExecutionError, RuntimeError) as error:
        print(f"{path.stem} failed: {error}", flush=True)
        return False
    stamp.write_text(fingerprint(nbformat.read(path, 4)))
    print(f"{path.stem}: ran in {time.perf_counter() - start:.0f} s", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*", type=Path)
    parser.add_argument("--force", action="store_true")
    arguments = parser.parse_args()
    STAMPS.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )  # as in `make test`, so that both get the same numbers
    paths = arguments.chapters or sorted((ROOT / "chapters").glob("*.ipynb"))
    with ProcessPoolExecutor(2) as pool:
        done = list(pool.map(partial(refresh, force=arguments.force), paths))
    sys.exit(not all(done))


if __name__ == "__main__":
    main()
