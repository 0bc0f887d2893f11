"""The files of earlier releases give the answers that they gave."""

import json
import shutil

import make_served
import pytest
import torch
from make_fixtures import FOLDER, NETWORKS, chain, data
from torch.testing import assert_close

import bnn_core as bnn

ANSWERS = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("switch", ["1", "0"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_a_saved_predictor_gives_the_same_answers(kind, switch, monkeypatch):
    monkeypatch.setenv("BNN_FAST_PATHS", switch)
    predictor, x = bnn.load(FOLDER / f"{kind}.safetensors", NETWORKS[kind]()), data()[0][:12] / 2
    assert_close(predictor.probs(x), torch.tensor(ANSWERS[kind]["probs"]))
    assert predictor.decide(x).accepted.tolist() == ANSWERS[kind]["accepted"]


SERVED = json.loads((make_served.FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", SERVED)
def test_a_calibration_of_format_1_keeps_its_answers_also_when_saved_again(name, tmp_path):
    net = make_served.regression() if name.startswith("regressor") else make_served.classifier()
    served = bnn.load(make_served.FOLDER / f"{name}.safetensors", net)
    bnn.save(served, tmp_path / "again")
    for each in (served, bnn.load(tmp_path / "again", net)):
        assert_close(make_served.answers(each), SERVED[name], atol=1e-4, rtol=1e-5)


def test_a_checkpoint_with_every_kind_of_observer_resumes(tmp_path, monkeypatch):
    def seen(observers):
        models = [observers["bank"], observers["bdk"].observer.model]
        models += [observers[name].model for name in ("evbe", "vbdk", "bdpk", "apd")]
        kept = [observers["average"]["x"].probs, observers["track"].outputs, observers["track"].weight_rms]
        return [bnn.predict(model, data()[0], seed=0) for model in models], kept, observers["moments"].sd("2.weight")

    whole, steps, step = seen(chain()), [], bnn.SGLD.step
    monkeypatch.setattr(bnn.SGLD, "step", lambda self: steps.append(step(self)))
    shutil.copy(FOLDER / "chain.pt", tmp_path)
    assert_close(seen(chain(tmp_path)), whole, atol=1e-2, rtol=1e-2)  # another processor rounds otherwise
    assert len(steps) == 6
