"""Each recipe runs as printed from an installed wheel, in a new process and a folder outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from recipes import ROOT, recipe

OUTCOMES = {
    "table": "assert 0.8 < ((answer.lower.numpy() <= y_new) & (y_new <= answer.upper.numpy())).mean() < 1",
    "image": "assert (decisions.label == new[1])[decisions.accepted].double().mean() > 0.9",
    "text": "assert decisions[0].label == 'POSITIVE'",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    wheels, target = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", target, *wheels.glob("*.whl")], check=True)
    return target


@pytest.mark.parametrize("job", OUTCOMES)
def test_a_recipe_runs_from_the_wheel(job, installed, tmp_path):
    (tmp_path / "recipe.py").write_text(f"{recipe(job)}\n{OUTCOMES[job]}\nprint(bnn.__file__)", encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run([sys.executable, "recipe.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "recipe.py:" not in done.stderr  # where a warning about one of its lines would point
    assert Path(done.stdout.splitlines()[-1]).samefile(installed / "bnn_core" / "__init__.py")
