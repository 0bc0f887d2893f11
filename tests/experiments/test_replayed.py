"""The replayed chain and students take the steps of the plain ones. Without a GPU, a tape stands in for a graph."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import bnn_core as bnn
from bnn_core._fast import replay
from bnn_core._support.scope import scoped
from bnn_core.datasets import ImageData, Split
from bnn_core.experiments import networks, replayed, teaching
from bnn_core.harness import checkpoints
from bnn_core.harness.protocol import Job
from bnn_core.training import DivergenceError

METHODS = ("bbb", "bdk", "v-bdk", "bdpk", "evbe", "sgld-spread")
CHAIN = teaching.Chain(lr=1e-3, prior_precision=1.0, temperature=1.0, steps=70, burn_in=10, warmup=5)
SETTINGS = teaching.Teaching(
    network=networks.Architecture(dense=(8, 8), input_sd=0.5),
    chain=CHAIN,
    batch_size=20,
    samples=5,
    average_thin=1,
    sgd_steps=1,
    student_lr=0.01,
    input_noise=0.1,
)


class Tape(TorchDispatchMode):
    """Like a graph, it repeats torch's operations with the numbers that they were first given, and no Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        outputs = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten":
            memory = tree_map(lambda x: x.data if torch.is_tensor(x) else x, (args, kwargs or {}, outputs))
            self.operations.append((operation, *memory))
        return outputs

    @torch.no_grad()
    def play(self):
        for operation, args, kwargs, outputs in self.operations:
            new = operation(*args, **kwargs)
            for held, value in zip(tree_leaves(outputs), tree_leaves(new), strict=True):
                if torch.is_tensor(held) and held.data_ptr() != value.data_ptr():
                    held.copy_(value)


class TapeReplay:
    def __init__(self, device):
        self.generator, self.inputs, self.tapes, self.calls = torch.Generator(), {}, {}, {}

    def __call__(self, work, inputs, seed, key=None):
        key = key, *(x.shape for x in inputs)
        held = self.inputs.setdefault(key, [x.clone() for x in inputs])
        held = [ours.copy_(theirs) for ours, theirs in zip(held, inputs, strict=True)]
        self.generator.manual_seed(seed)
        self.calls[key] = self.calls.get(key, 0) + 1
        if key in self.tapes:
            self.tapes[key][0].play()
            return self.tapes[key][1]
        tape = Tape() if self.calls[key] > replay.PLAIN_CALLS else None
        with scoped(seed=0, generators={torch.device("cpu"): self.generator}), tape or nullcontext():
            outputs = work(*held)
        if tape:
            self.tapes[key] = tape, outputs
        return outputs

    joined = staticmethod(nullcontext)


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
)
def job(request, monkeypatch):
    monkeypatch.setattr(replayed, "BLOCK", 10)
    if request.param == "cpu":
        monkeypatch.setattr(replayed, "Replay", TapeReplay)
        monkeypatch.setenv("BNN_FAST_PATHS", "0")  # the CPU's own look at their numbers, which a tape cannot
    return Job(0, torch.device(request.param))


@pytest.fixture(scope="module")
def data():
    with bnn.seeded(0):
        x = torch.rand(70, 1, 3, 3)  # so that the last batch of an epoch is smaller
    rows = Split(x, (3 * x[:, 0, 0, 0]).long())
    return ImageData(name="toy", classes=3, train=rows, validation=rows, test=rows)


class Unreplayed(torch.nn.Sequential):
    """Hides a `OneVector` from the dispatch, so that the plain code moves the same tensor."""


def learnt(data, job, *, plain=False, s=SETTINGS, extra=()):
    net = replayed.OneVector(s.network.for_data(data, 0).to(job.device))
    net = Unreplayed(net) if plain else net
    followers = {name: teaching.Isolated(teaching.follower(name, s, net, data, 0, 2), 2) for name in METHODS}
    teaching.teach(s, net, followers | dict(extra), data, job)
    assert [follower.error for follower in followers.values()] == [None] * len(METHODS)
    models = [net, *(teaching.posterior(follower.observer, s, data, 0) for follower in followers.values())]
    return [[w.detach().cpu() for w in model.parameters()] for model in models]


def test_one_vector_is_the_same_function(data):
    net = SETTINGS.network.for_data(data, 0)
    assert_close(replayed.OneVector(net)(data.test.x), net(data.test.x))
    model = bnn.to_bayesian(replayed.OneVector(net), 0.1)
    assert bnn.stored_bytes(model) == bnn.stored_bytes(bnn.to_bayesian(net))
    assert bnn.predict(model, data.test.x, 2, seed=0).diff(dim=0).abs().min() > 0


def test_the_chain_and_its_followers_end_where_the_plain_ones_do(data, job):
    assert_close(learnt(data, job), learnt(data, job, plain=True), rtol=1e-3, atol=1e-4)


def test_an_interrupted_chain_resumes_exactly(data, job, tmp_path, monkeypatch):
    class Stop(teaching.Thinned):
        at = 35

        def observe(self, net, x, y):
            self.due()
            if self.seen == Stop.at:
                raise KeyboardInterrupt

    def attempt():
        saving = replace(job, checkpoints=checkpoints.Checkpoints(tmp_path, job.device, "first"))
        return learnt(data, saving, extra={"stop": Stop(1)}), saving.checkpoints.resumed_from

    monkeypatch.setattr(checkpoints, "EVERY", 0)
    with pytest.raises(KeyboardInterrupt):
        attempt()
    Stop.at = None
    resumed, commits = attempt()
    assert commits == ["first"]
    assert_close(resumed, learnt(data, job), rtol=1e-5, atol=1e-6)


def test_a_chain_that_diverges_says_so(data, job):
    with pytest.raises(DivergenceError):
        learnt(data, job, s=replace(SETTINGS, chain=replace(CHAIN, lr=100.0)))


def test_only_the_books_mlp_on_a_gpu_is_replayed(data, job, tmp_path):
    def is_replayed(s, job):
        return isinstance(teaching.teacher([s], data, job), replayed.OneVector)

    assert is_replayed(SETTINGS, job) == (job.device.type == "cuda")
    assert not is_replayed(replace(SETTINGS, plugin="mine"), job)
    assert not is_replayed(replace(SETTINGS, network=networks.Architecture(channels=(2,), kernel=1, dense=())), job)
    (tmp_path / "chain-0.pt").touch()  # a chain that began on the plain path ends there
    assert not is_replayed(SETTINGS, replace(job, checkpoints=checkpoints.Checkpoints(tmp_path, job.device)))
