"""The published copies of the chapters, and the workflow that publishes them."""

import importlib
import os
import re
import subprocess
from pathlib import Path, PureWindowsPath

import nbformat
import pytest
import yaml

from bnn_core import notebook

ROOT = Path(__file__).resolve().parents[1]
JOBS = yaml.safe_load((ROOT / ".github/workflows/pages.yml").read_bytes())["jobs"]


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.setenv("BOOK_REPOSITORY", "https://github.com/Owner/name.git")
    monkeypatch.delenv("BOOK_SITE", raising=False)
    return importlib.import_module


def test_a_published_chapter_links_to_the_site_even_when_it_is_rerun(tools, monkeypatch):
    found = []
    for path in (ROOT / "chapters").glob("*.ipynb"):
        copy = tools("repository").standalone(path.read_text(encoding="utf-8"))
        assert "](../" not in copy
        found += re.findall(r"\]\(https://owner\.github\.io/name/([\w/-]+)\.html", copy)
    assert found and all((ROOT / f"{page}.md").is_file() for page in found)
    monkeypatch.setattr(notebook, "SITE", "")
    monkeypatch.setattr("IPython.display.display", (shown := []).append)
    notebook.say(link := "[A1](../book/scorecard.md#a1)")
    exec(next(cell.source for cell in nbformat.reads(copy, 4).cells if cell.cell_type == "code"), {})
    notebook.say(link)
    assert [text.data for text in shown] == [link, "[A1](https://owner.github.io/name/book/scorecard.html#a1)"]


def test_the_sites_address(tools, monkeypatch):
    site = tools("repository").site
    monkeypatch.setenv("BOOK_REPOSITORY", "https://github.com/Owner/Owner.github.io")
    assert site() == "https://owner.github.io"
    monkeypatch.setenv("BOOK_SITE", "https://example.org/book/")
    assert site() == "https://example.org/book"
    monkeypatch.setenv("BOOK_SITE", 'https://example.org/"; print(1) #')
    with pytest.raises(ValueError, match="must be like"):
        site()


def test_the_site_is_deployed_from_an_artifact():
    used = {job: {step.get("uses", "").partition("@")[0] for step in JOBS[job]["steps"]} for job in JOBS}
    assert "actions/upload-pages-artifact" in used[JOBS["deploy"]["needs"]]
    assert "actions/deploy-pages" in used["deploy"]
    assert JOBS["deploy"]["permissions"] == {"pages": "write", "id-token": "write"}


@pytest.mark.skipif(os.name != "posix", reason="runs the workflow's shell script")
def test_the_workflow_pushes_a_chapter_to_where_its_colab_button_points(tools, tmp_path):
    prepare = """
        git init --quiet --bare origin && git clone --quiet origin clone && cd clone
        echo _build > .gitignore && git add . && git -c user.name=a -c user.email=a@example.org commit --quiet -m a
        git switch --quiet --detach
        mkdir -p _build/html/_sources/chapters && echo chapter > _build/html/_sources/chapters/01-a.ipynb
    """
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run(
        ["sh", "-ec", prepare + JOBS["build"]["steps"][-1]["run"]], cwd=tmp_path, env=environment, check=True
    )
    tools("repository").add_buttons(None, "chapters/01-a", "", {"header_buttons": (buttons := [])}, None)
    place = buttons[0]["url"].partition("/github/Owner/name/blob/")[2].replace("/", ":", 1)
    assert subprocess.check_output(["git", "show", place], cwd=tmp_path / "origin", env=environment) == b"chapter\n"


def test_the_records_digest_is_the_same_where_paths_sort_as_on_windows(tools, tmp_path, monkeypatch):
    module, folder = tools("execute_chapters"), tmp_path / "data" / "results"
    folder.mkdir(parents=True)
    for name in ("bdk_T=1", "bdk_long"):
        (folder / f"{name}.json").write_text(name)
    monkeypatch.setattr(module, "ROOT", tmp_path)
    here = module.records_digest()
    monkeypatch.setattr(Path, "__lt__", lambda a, b: PureWindowsPath(str(a)) < PureWindowsPath(str(b)))
    assert module.records_digest() == here


def test_no_action_is_a_version_for_node_20():
    first = {"checkout": 5, "setup-python": 6, "configure-pages": 6, "upload-pages-artifact": 5, "deploy-pages": 5}
    texts = "".join(path.read_text() for path in (ROOT / ".github" / "workflows").iterdir())
    used = re.findall(r"actions/([\w-]+)@v(\d+)", texts)
    assert {name for name, _ in used} == first.keys() and all(int(version) >= first[name] for name, version in used)
