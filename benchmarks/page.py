"""The record of a benchmark run as Markdown."""

from typing import Any

from bnn_core.evidence.report import markdown_table

from . import hamiltonian, last_layer
from .measure import quartiles

DEFAULT, FUSED, PEERS = "Training step, default Adam", "Training step, fused Adam", ("torchbnn", "bayesian-torch")
PREDICTING = "Predicting 10,000 rows, ten draws"
ALLOCATORS = {"races": "default allocator", "races_memory_kept": "memory kept"}
GOALS = ("required", "hoped for")
# label, race, the contenders whose best time is divided, the divisor, whether more is better, required, hoped for
TARGETS = (
    ("BBB step: speed-up over the best peer", DEFAULT, PEERS, "bnn_core BBB", True, 1.2, 1.5),
    ("the same, all with fused Adam", FUSED, PEERS, "bnn_core BBB", True, 1.2, 1.5),
    ("SGLD step: speed-up over posteriors", "SGLD step", ("posteriors",), "bnn_core", True, 1.2, 1.5),
    ("SGHMC step: speed-up over posteriors", "SGHMC step", ("posteriors",), "bnn_core", True, 1.2, 1.8),
    ("HMC gradients: speed-up over Pyro at its best", hamiltonian.TITLE, ("Pyro", "Pyro, JIT"), "bnn_core", True, 2, 4),
    ("the same, over NumPyro", hamiltonian.TITLE, ("NumPyro",), "bnn_core", True, None, 1),
    ("Last-layer Laplace: speed-up over laplace-torch", last_layer.TITLE, last_layer.PEERS, "bnn_core", True, 1, 2),
    ("MMD step, in plain steps", DEFAULT, ("bnn_core MMD",), "plain", False, 8, 5),
    ("the same, both with fused Adam", FUSED, ("bnn_core MMD",), "plain", False, 8, 5),
    ("MMD epoch, in BBB epochs", "Epoch of 600 batches", ("bnn_core MMD, geometric",), "bnn_core BBB", False, 1, None),
    ("A draw, in plain passes", PREDICTING, ("bnn_core",), "plain", False, 1.3, 1.1),
    ("the same, with torch's products", PREDICTING, ("bnn_core, torch's products",), "plain", False, None, None),
    ("BCU: speed-up over determinants", "BCU of 2,000 rows, 100 classes", ("determinants",), "bnn_core", True, 20, 100),
    (
        "CIFAR-10 BBB step, in plain steps",
        "CIFAR-10 network, step at batch 128",
        ("bnn_core BBB",),
        "plain",
        False,
        1.15,
        None,
    ),
)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(values: list[float]) -> str:
    """The median, and in brackets the quartiles."""
    low, median, high = map(_figure, values)
    return f"{median} ({low} to {high})"


def ratio(times: dict[str, Any], top: str, bottom: str) -> list[float]:
    """Quartiles of the ratio within a round."""
    return quartiles([a / b for a, b in zip(times[top]["ms"], times[bottom]["ms"], strict=True)])


def verdict(goal: float | None, medians: list[float], more: bool) -> str:
    """A goal is met only if it is met with every allocator."""
    if goal is None:
        return ""
    met = [median >= goal if more else median <= goal for median in medians]
    return f"{goal}: {'met' if all(met) else 'missed with one' if any(met) else 'missed'}"


def _goal(goal: float | None, medians: list[float], more: bool) -> str:
    return "" if goal is None else f"{'at least' if more else 'at most'} {verdict(goal, medians, more)}"


def _conditions(record: dict[str, Any]) -> str:
    """The machine and the libraries, and what else the record says of how it was made."""
    machine = record["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    said = [
        f"Measured on {machine['hardware']}, with {machine['threads']} threads; Python {machine['python']}, {versions}."
    ]
    if "processes" in record:
        said.append(f"Fresh processes for each setting of the allocator: {record['processes']}.")
    if record.get("onednn_layers") is False:
        said.append(
            "On this processor the dense layers use torch's products anyway, so a row \"with torch's products\" "
            "repeats the same work, and shows how much a timing varies by chance."
        )
    return " ".join(said) + "\n"


def render(record: dict[str, Any]) -> str:
    """A record of only some races gives their ratios and timings."""
    races, lines = record["races"], []
    columns = {title: record[key] for key, title in ALLOCATORS.items() if key in record}
    for label, race, tops, bottom, more, *goals in TARGETS:
        if {*tops, bottom} <= races.get(race, {}).keys():
            found = [min((ratio(c[race], top, bottom) for top in tops), key=lambda q: q[1]) for c in columns.values()]
            lines.append([label, *map(spread, found), *(_goal(g, [q[1] for q in found], more) for g in goals)])
    parts = [
        _conditions(record),
        "## Ratios and goals\n\n" + markdown_table(["work", *columns, *GOALS], lines),
        '## Timings\n\nThese are with the default allocator. "Relative" is a multiple of the first row\'s time.\n',
    ]
    for race, times in races.items():
        unit = next(iter(times))
        rows = [
            [name, spread(quartiles(t["ms"])), _figure(ratio(times, name, unit)[1]), str(t.get("peak_mb", ""))]
            for name, t in times.items()
        ]
        parts.append(markdown_table([race, "ms (quartiles)", "relative", "peak MB"], rows))
        if race == hamiltonian.TITLE:
            parts.append(hamiltonian.note({name: quartiles(t["ms"])[1] for name, t in times.items()}))
    if "growth" not in record:
        return "\n".join(parts)
    growth = [[name, spread(values)] for name, values in record["growth"].items()]
    memory = [[name, f"{size:,}"] for name, size in record["memory_mb"].items()]
    profiles = [
        [name, ", ".join(f"{op} {share}%" for op, share in ops.items())] for name, ops in record["profiles"].items()
    ]
    parts += [
        "## Growth\n\n" + markdown_table(["ten times the", "multiplies the time by"], growth),
        markdown_table(["job", "peak MB of the whole process"], memory),
        "## Profiles\n\n" + markdown_table(["work", "largest shares of torch's time"], profiles),
    ]
    return "\n".join(parts)
