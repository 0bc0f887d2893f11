"""A Sphinx extension that gives the book its address, if it has one: links, Colab buttons, and set-up cells.

The address is BOOK_REPOSITORY, which the publishing workflow sets, or else `repository.url` in `_config.yml`.
The notebooks in the repository name none. Their published copies do, and those are the ones that Colab opens.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
BRANCH = "gh-pages"  # where .github/workflows/pages.yml puts the built book
BLANK = 'REPOSITORY = ""'


def address() -> str:
    configured = yaml.safe_load((ROOT / "_config.yml").read_text()).get("repository", {}).get("url")
    url = (os.environ.get("BOOK_REPOSITORY") or configured or "").removesuffix("/")
    if url and not re.fullmatch(r"(https|file)://[\w.:/~-]+", url):
        raise ValueError(f"the repository's address must be like https://github.com/OWNER/NAME, got {url!r}")
    return url


def stamped(notebook: str) -> str:
    """A notebook's JSON, with the address in its set-up cell. The workflow also pins the commit."""
    commit = os.environ.get("BOOK_COMMIT", "")
    source = address() + f"@{commit}" * bool(address() and re.fullmatch(r"[0-9a-f]{40}", commit))
    old, new = (json.dumps(text)[1:-1] for text in (BLANK, f'REPOSITORY = "{source}"'))
    return notebook.replace(old, new)


def stamp_page(app: Any, page: str, source: list[str]) -> None:
    if page.startswith("chapters/"):
        source[0] = stamped(source[0])


def stamp_copies(app: Any, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        for path in (ROOT / "chapters").glob("*.ipynb"):
            copy = Path(app.outdir) / "_sources" / "chapters" / path.name
            copy.write_text(stamped(path.read_text(encoding="utf-8")), encoding="utf-8")


def add_buttons(app: Any, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    url, buttons = address(), context.get("header_buttons", [])
    github = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(\.git)?", url)
    if url.startswith("https"):
        buttons.insert(0, _button("source", url, "Source repository", "fab fa-git-alt"))
    if github and page.startswith("chapters/"):
        colab = f"https://colab.research.google.com/github/{github[1]}/blob/{BRANCH}/_sources/{page}.ipynb"
        buttons.insert(0, _button("colab", colab, "Run in Colab", "fas fa-rocket"))


def _button(label: str, url: str, tooltip: str, icon: str) -> dict[str, str]:
    return {"type": "link", "url": url, "tooltip": tooltip, "icon": icon, "label": f"{label}-button"}


def setup(app: Any) -> dict[str, bool]:
    address()
    app.connect("env-get-outdated", lambda app, env, *_: [name for name in env.found_docs if "chapters/" in name])
    app.connect("source-read", stamp_page)
    app.connect("html-page-context", add_buttons, priority=900)
    app.connect("build-finished", stamp_copies)
    return {"parallel_read_safe": True}
