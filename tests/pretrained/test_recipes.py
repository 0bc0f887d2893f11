"""Chapter 11's recipes as printed, on the real models, which are downloaded by name: `make test-pretrained`."""

import pytest
import torch
from recipes import recipe
from sentences import NEGATIVE, POSITIVE
from torch.testing import assert_close
from torch.utils.data import DataLoader

import bnn_core as bnn

TEXTS = [text for pair in zip(NEGATIVE, POSITIVE, strict=True) for text in pair]
WORDS = ["NEGATIVE", "POSITIVE"] * len(POSITIVE)


def run(job, folder):
    """The names that the recipe for `job` defines, and the folder in which it ran."""
    with pytest.MonkeyPatch.context() as patch, bnn.seeded(0):
        patch.chdir(folder)
        exec(recipe(job), names := {})
    return names | {"folder": folder}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return run("image", tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return run("text", tmp_path_factory.mktemp("text"))


def test_the_image_recipe_keeps_its_promise(image):
    decisions, y = image["decisions"], image["new"][1]
    assert decisions.accepted.double().mean() > 0.5
    assert (decisions.label != y)[decisions.accepted].double().mean() < 0.05
    assert (image["folder"] / "head.safetensors").stat().st_size < bnn.stored_bytes(image["net"]) / 20


def test_its_draws_disagree_more_on_unseen_images(image):
    x, y = (part[:100] for part in image["new"])
    noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    scores = bnn.assess(image["predictor"], (x, y), unseen=noise).scores["model"]
    assert scores["accuracy"] > 0.85 and scores["unseen_auroc_mutual_information"] > 0.7


def test_a_variational_head_runs_the_body_once(image):
    model, passes = bnn.to_bayesian(image["net"], 0.05, only="fc"), []
    model.layer4.register_forward_hook(lambda module, inputs, outputs: passes.append(len(outputs)))
    assert len(bnn.predict(model, image["new"][0][:8], 30, seed=0).unique(dim=0)) == 30
    assert passes == [8]


def test_the_resnet_has_no_dropout_to_keep_on(image):
    with pytest.raises(ValueError, match="no nn.Dropout layer .* try bnn.fit_laplace"):
        bnn.to_mc_dropout(image["net"])


def test_four_sentences_do_not_overturn_the_networks_answers(text):
    ours, plain = (bnn.Predictor(text[name]).decide(text["encode"](*TEXTS)) for name in ("posterior", "net"))
    assert (ours.label == plain.label).double().mean() > 0.95


def test_the_text_recipe_names_its_classes_and_saves_only_the_head(text):
    assert text["decisions"][0].label == "POSITIVE" and text["decisions"][0].accepted
    assert (text["folder"] / "head.safetensors").stat().st_size < bnn.stored_bytes(text["net"]) / 50


@pytest.mark.parametrize("kind", ["laplace", "variational"])
def test_the_plain_network_comes_back_from_save_pretrained(text, kind, tmp_path):
    net, x, folder = text["net"], text["encode"](*TEXTS[:4]), text["folder"] / "plain"
    if kind == "variational":
        bnn.to_plain(bnn.to_bayesian(net, 0.05, only="classifier")).save_pretrained(folder := tmp_path)
    assert_close(bnn.predict(type(net).from_pretrained(folder), x), bnn.predict(net, x))


def test_dropout_gives_a_sentence_one_answer_whatever_its_padding(text):
    predictor, encode = bnn.Predictor(bnn.to_mc_dropout(text["net"]), 4), text["encode"]
    together, alone = predictor.summary(encode(*TEXTS[:6])), predictor.summary(encode(TEXTS[4]))
    assert (together.mutual_information > 0).all()
    assert_close(together.probs[4], alone.probs[0], atol=1e-5, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::bnn_core.serving.assessment.CollapsedPosteriorWarning")
def test_a_loader_of_padded_batches_and_words_is_calibrated_and_assessed(text):
    def collate(rows):
        return text["encode"](*(sentence for sentence, _ in rows)) | {"labels": [word for _, word in rows]}

    loader = DataLoader(list(zip(TEXTS, WORDS, strict=True)), 8, collate_fn=collate)
    classes = text["net"].config.id2label
    plain, ours = (bnn.Predictor(text[name], classes=classes) for name in ("net", "posterior"))
    scores = bnn.assess({"plain": plain, "ours": ours.calibrate(loader)}, loader).scores
    assert scores["ours"]["nll"] < scores["plain"]["nll"] and scores["ours"]["accuracy"] > 0.6
