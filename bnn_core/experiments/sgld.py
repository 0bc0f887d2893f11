"""SGLD by itself: what step size, temperature and the choice of samples do, and whether the chains mix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn

from .. import metrics
from .._support.randomness import derive
from ..datasets import ImageData
from ..ensembles import SampleBank
from ..harness.methods import Method
from ..harness.protocol import Arm, Experiment, Job, Outcome
from ..likelihoods import probabilities
from ..prediction import predict
from ..sampling.diagnostics import diagnose
from ..sampling.observers import Trace
from ..sampling.sgld import SGLD
from ..uncertainty import Summary
from . import distillation, evaluation, teaching
from .teaching import Teaching

COUNTS = (1, 2, 5, 10, 20, 50, 100)  # of samples in an average


@dataclass(frozen=True, kw_only=True)
class Sampling(Teaching):
    """Each chain has its own first weights. The first is measured; all are traced on the first test rows."""

    chains: int = 2
    trace_rows: int = 100
    trace_thin: int
    rmsprop_lr: float | None = None  # if set, the sampler is preconditioned, and eta N / 2 is this


def settings(scale: str, dataset: str) -> Sampling:
    """The teacher of the distillation experiment."""
    teacher = distillation.settings(scale, dataset)
    shared = {field.name: getattr(teacher, field.name) for field in fields(Teaching)}
    shared["departures"] = (
        "the chain is the distillation experiment's, with a temperature below the paper's 1",
        "each variant changes one setting, and is not tuned again",
    )
    return Sampling(**shared, trace_thin=max(10, teacher.chain.kept // 400))


def arms(scale: str, dataset: str) -> list[Arm[Sampling]]:
    base = settings(scale, dataset)
    chains = {
        "": base.chain,
        "T=1": replace(base.chain, temperature=1.0),
        "small step": replace(base.chain, lr=base.chain.lr / 100),
        "large step": replace(base.chain, lr=base.chain.lr * 1000),
    }
    rows = [Arm("sgld-spread", replace(base, chain=chain), variant) for variant, chain in chains.items()]
    return [*rows, Arm("sgld-spread", replace(base, rmsprop_lr=1e-3), "preconditioned")]


class Track(Trace):
    """A trace that also keeps the root mean square of the weights."""

    def __init__(self, x: Tensor, *, thin: int) -> None:
        super().__init__(x, thin=thin)
        self.weight_rms: list[float] = []

    def observe(self, net: nn.Module, x: Any = None, y: Tensor | None = None) -> None:
        super().observe(net)
        if self.seen % self.thin == 0:
            weights = nn.utils.parameters_to_vector(net.parameters()).detach()
            self.weight_rms.append(float(weights.norm()) / math.sqrt(len(weights)))


def sample(s: Sampling, data: ImageData, job: Job, methods: tuple[str, ...] = ()) -> tuple[Track, list[SampleBank]]:
    """One chain's track from its first step, and the bank that each of `methods` keeps after the burn-in."""
    net, c, rows = s.network.for_data(data, job.seed).to(job.device), s.chain, len(data.train.y)
    track = Track(data.test.x[: s.trace_rows], thin=s.trace_thin)
    banks = [teaching.METHODS[method].build(net, s, data) for method in methods]
    for bank in banks:
        bank.burn_in += c.burn_in
    whole = replace(c, burn_in=0, lr=c.lr if s.rmsprop_lr is None else 2 * s.rmsprop_lr / rows)
    sampling = {} if s.rmsprop_lr is None else {"precondition": True}
    teaching.teach(replace(s, chain=whole), net, [track, *banks], data, job, **sampling)
    return track, banks


def _probs(bank: SampleBank, x: Tensor) -> Tensor:
    """(samples, rows, classes), newest sample first."""
    return probabilities(predict(bank, x, batch_size=2048, seed=0).flip(0).double())


def _summary(probs: Tensor) -> Summary:
    summary = Summary()
    for draw in probs:
        summary.update(draw)
    return summary


def compare_banks(spread: SampleBank, last: SampleBank, data: ImageData) -> Outcome:
    """The spread samples' metrics, those of the last 100 and the last one, and both averages as they grow."""
    (x, y), unseen = data.test, None if data.unseen is None else _summary(_probs(spread, data.unseen))
    probs = {"spread": _probs(spread, x), "last": _probs(last, x)}
    outcome = evaluation.score(_summary(probs["spread"]), y, unseen)
    recent = evaluation.score(_summary(probs["last"]), y).metrics
    outcome.metrics.update({f"{name}_last_100": value for name, value in recent.items()})
    counts = [count for count in COUNTS if count <= min(len(spread), len(last))]
    averages: dict[str, Any] = {"samples": counts}
    for name, draws in probs.items():
        means = [draws[:: len(draws) // count if name == "spread" else 1][:count].mean(0) for count in counts]
        averages[name] = {
            "accuracy": [100 * metrics.accuracy(mean, y) for mean in means],
            "nll": [metrics.nll(mean, y) for mean in means],
        }
    outcome.metrics.update(accuracy_last=averages["last"]["accuracy"][0], nll_last=averages["last"]["nll"][0])
    outcome.curves["averages"] = averages
    return outcome


def autocorrelation(values: Tensor, lags: int) -> Tensor:
    """At lags 0 to `lags` - 1, averaged over the series of (chains, samples, rows) that are not constant."""
    centred = values - values.mean(1, keepdim=True)
    sums = torch.stack([(centred[:, lag:] * centred[:, : values.shape[1] - lag]).sum(1) for lag in range(lags)])
    return (sums / sums[0]).flatten(1).nanmean(1)


def add_mixing(outcome: Outcome, tracks: list[Track], s: Sampling, y: Tensor) -> None:
    """Traces, and the median ESS and R-hat, after the burn-in, of the probability of each traced row's label."""
    log_probs = torch.stack([track.outputs for track in tracks]).double().log_softmax(-1)
    of_label = log_probs[:, :, torch.arange(len(y)), y]
    steps = s.trace_thin * torch.arange(1, of_label.shape[1] + 1)
    kept = of_label[:, steps > s.chain.burn_in].exp()
    diagnosis, lags = diagnose(kept), kept.shape[1] // 4
    outcome.metrics.update(ess=float(diagnosis.ess.nanmedian()), r_hat=float(diagnosis.r_hat.nanmedian()))
    outcome.metrics["traced_samples"] = kept.shape[0] * kept.shape[1]
    doubtful = int((kept.mean((0, 1)) - 0.5).abs().argmin())
    outcome.curves["problems"] = diagnosis.problems
    outcome.curves["autocorrelation"] = {"lag": s.trace_thin * torch.arange(lags), "value": autocorrelation(kept, lags)}
    outcome.curves["trace"] = {
        "step": steps,
        "nll": -of_label.mean(2),
        "weight_rms": [track.weight_rms for track in tracks],
        "row": doubtful,
        "probability": of_label[..., doubtful].exp(),
    }


def run(group: list[Arm[Sampling]], data: ImageData, job: Job) -> Iterator[tuple[Arm[Sampling], Outcome]]:
    for arm in group:
        s = arm.settings
        first, (spread, last) = sample(s, data, job, ("sgld-spread", "sgld-100"))
        outcome = compare_banks(spread, last, data)
        others = [sample(s, data, replace(job, seed=derive(job.seed, "other", k)))[0] for k in range(1, s.chains)]
        add_mixing(outcome, [first, *others], s, data.test.y[: s.trace_rows])
        yield arm, outcome


EXPERIMENT = Experiment(
    name="sgld",
    summary="SGLD chains at several step sizes and temperatures: which samples to keep, and whether they mix",
    datasets=distillation.EXPERIMENT.datasets,
    headline=("accuracy", "accuracy_last_100", "accuracy_last", "nll", "ess", "r_hat"),
    arms=arms,
    run=run,
    methods={"sgld-spread": Method(sampler=SGLD)},
)
