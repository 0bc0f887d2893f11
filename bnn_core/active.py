"""Active learning: which rows of a pool to have labelled next."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from ._support import batches, checks, intake
from ._support.randomness import derive, new_seed, seeded
from .prediction import summarize

RULES = ("bald", "entropy", "random", "power", "margin")


def acquire(
    model: nn.Module,
    pool: Tensor,
    count: int,
    *,
    rule: str = "bald",
    samples: int | None = None,
    batch_size: int = 512,
    seed: int | None = None,
) -> Tensor:
    """The indices of the `count` rows of `pool` that `rule` wants most, best first. Ties break at random.

    "bald" is the mutual information, "entropy" the predictive entropy, and "random" ignores the model. "power"
    samples rows in proportion to their BALD, so that it seldom takes near-duplicates. "margin" wants the smallest
    gap between the two likeliest classes. The pool is scored in batches, one draw at a time.
    """
    checks.choice("acquisition rule", rule, RULES)
    checks.count("count", count)
    if count > (rows := batches.check_rows(intake.as_tensors(pool), "the pool")):
        raise ValueError(f"cannot acquire {count} rows from a pool of {rows}")
    seed = new_seed() if seed is None else seed
    with seeded(derive(seed, "ties")):
        order = torch.randperm(rows)
    if rule == "random":
        return order[:count]
    summary = summarize(model, pool, samples, batch_size, seed)
    if rule == "margin":
        first, second = summary.probs.topk(2).values.unbind(1)
        scores = second - first
    else:
        scores = summary.predictive_entropy if rule == "entropy" else summary.mutual_information
    if rule in ("bald", "power") and not scores.any():
        warnings.warn(
            "BALD is zero on the whole pool, because all draws agree (a deterministic model, or one sample), "
            "so the choice is random; use rule='entropy', or a Bayesian model",
            stacklevel=2,
        )
    if rule == "power":  # the top k of score / Exp(1) are a sample without replacement, in proportion to the score
        scores = scores / torch.empty_like(scores).exponential_(
            generator=torch.Generator().manual_seed(derive(seed, "power"))
        )
    return order[scores[order].argsort(descending=True, stable=True)[:count]]


def balanced_start(y: Tensor, count: int, *, seed: int | None = None) -> list[int]:
    """The indices of `count` random rows, equally many of each class."""
    checks.shape("labels", y, "rows")
    checks.count("count", count)
    classes, sizes = y.unique(return_counts=True)
    each, left_over = divmod(count, len(classes))
    if left_over or each > sizes.min():
        raise ValueError(f"cannot take {count} rows equally from classes of {sizes.tolist()} rows")
    with seeded(seed):
        order = torch.randperm(len(y)).to(y.device)
    return torch.cat([order[y[order] == label][:each] for label in classes]).tolist()


def rounds(
    train: Callable[[Tensor, Tensor, int], nn.Module],
    x: Tensor,
    y: Tensor,
    labelled: Sequence[int],
    *,
    per_round: int = 10,
    budget: int = 1000,
    rule: str = "bald",
    samples: int | None = None,
    candidates: int | None = None,
    seed: int = 0,
) -> Iterator[tuple[nn.Module, list[int], list[int]]]:
    """Train, acquire and repeat, up to `budget` labels. Yields (model, its rows, the rows acquired next).

    `train(x, y, seed)` returns a new model. A round depends only on `seed` and the rows labelled so far, so
    passing those as `labelled` resumes a run exactly. With `candidates`, each round scores only a fresh random
    sample of so many rows.
    """
    checks.count("per_round", per_round)
    if candidates is not None:
        checks.count("candidates", candidates, least=per_round)
    checks.choice("acquisition rule", rule, RULES)
    size, rows = batches.check_rows(intake.as_tensors((x, y))), [int(row) for row in labelled]
    if not 0 < len(rows) <= budget <= size:
        raise ValueError(
            f"the budget of {budget} must lie between the {len(rows)} labelled rows and the pool of {size}"
        )
    if len(set(rows)) < len(rows) or min(rows) < 0 or max(rows) >= size:
        raise ValueError(f"labelled must hold distinct row numbers from 0 to {size - 1}")
    while True:
        model = train(x[rows], y[rows], derive(seed, "train", len(rows)))
        if len(rows) == budget:
            yield model, rows, []
            return
        pool = torch.ones(size, dtype=torch.bool).index_fill(0, torch.tensor(rows), False).nonzero()[:, 0]
        if candidates is not None:
            with seeded(derive(seed, "candidates", len(rows))):
                pool = pool[torch.randperm(len(pool))[:candidates]]
        count = min(per_round, budget - len(rows))
        picks = acquire(model, x[pool], count, rule=rule, samples=samples, seed=derive(seed, "acquire", len(rows)))
        yield model, rows, pool[picks].tolist()
        rows = rows + pool[picks].tolist()
