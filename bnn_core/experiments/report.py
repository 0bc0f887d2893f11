"""Tables of records: means and standard deviations over seeds, beside the published numbers."""

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from . import published
from .protocol import SCALES, Arm, differences
from .records import Record
from .registry import EXPERIMENTS, get_experiment

COLUMNS = (
    *("experiment", "dataset", "scale", "method", "metric"),
    *("mean", "sd", "seeds", "published", "published_sd", "variant"),
)
HEADINGS = {
    "accuracy": "accuracy (%)",
    "ece": "ECE (%)",
    "ece_scaled": "ECE after scaling (%)",
    "nll": "NLL",
    "nll_scaled": "NLL after scaling",
    "brier": "Brier score",
    "rmse": "RMSE",
    "ess": "ESS",
    "r_hat": "R-hat",
    "coverage_inside": "coverage inside (%)",
    "coverage_outside": "coverage outside (%)",
    "ood_entropy": "unseen entropy (nats)",
    "ood_entropy_bits": "unseen entropy (bits)",
    "ood_auroc": "unseen AUROC",
}
Row = tuple[str, str, str, str, str]  # experiment, dataset, scale, method, variant


def _rows(records: Iterable[Record]) -> dict[Row, list[Record]]:
    """The records of each row, in the experiment's order. Runs that differ in settings or data get a row each."""
    setups: dict[Row, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for r in records:
        setups[r.experiment, r.dataset, r.scale, r.method, r.variant][r.setup].append(r)
    rows = {}
    for key in sorted(setups, key=lambda key: (key[:3], _position(key), key[3:])):
        for setup, runs in setups[key].items():
            subset = key[2] != "quick" and runs[0].on_subset
            notes = (key[4], "subset" if subset else "", f"setup {setup}" if len(setups[key]) > 1 else "")
            rows[(*key[:4], ", ".join(filter(None, notes)))] = runs
    return rows


def _arms(experiment: str, dataset: str, scale: str) -> list[Arm[Any]]:
    known = experiment in EXPERIMENTS and dataset in get_experiment(experiment).datasets and scale in SCALES
    return get_experiment(experiment).arms(scale, dataset) if known else []


def _arm(record: Record, scale: str) -> Arm[Any] | None:
    """This release's version of the record's row, at that scale."""
    return next((arm for arm in _arms(record.experiment, record.dataset, scale) if str(arm) == record.label), None)


def _position(key: Row) -> float:
    order = [(arm.method, arm.variant) for arm in _arms(*key[:2], "paper")]
    return order.index(key[3:]) if key[3:] in order else math.inf


def _published(record: Record, metric: str) -> tuple[float, float]:
    """A result on a subset of the data is not compared with the paper's."""
    used = {"train", "test", "unseen"} if metric.startswith("ood") else {"train", "test"}
    if record.scale not in ("reduced", "paper") or used & set(record.data.get("subset", ())):
        return math.nan, math.nan
    return published.value(record.experiment, record.dataset, record.method, metric, record.variant)


def frame(records: Iterable[Record]) -> pd.DataFrame:
    """One line per row and metric. Runs with no result are counted under their status, such as "diverged"."""
    lines = []
    for (*key, variant), runs in _rows(records).items():
        for metric in dict.fromkeys(name for run in runs for name in run.metrics):
            values = pd.Series([run.metrics[metric] for run in runs if metric in run.metrics], dtype=float)
            lines.append(
                (*key, metric, values.mean(), values.std(), len(values), *_published(runs[0], metric), variant)
            )
        for status, count in Counter(run.status for run in runs if run.status != "ok").items():
            lines.append((*key, status, math.nan, math.nan, count, math.nan, math.nan, variant))
    return pd.DataFrame(lines, columns=list(COLUMNS))


def csv(records: Iterable[Record]) -> str:
    def inert(cell: Any) -> Any:  # a spreadsheet would run such text as a formula
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    return frame(records).map(inert).to_csv(index=False, float_format="%.10g", lineterminator="\n")


def escape(text: str) -> str:
    """`text` as Markdown that shows it literally. An underscore after a letter or digit cannot open emphasis."""
    return re.sub(r"([\\`*\[\]<>|$&{]|(?<![^\W_])_)", r"\\\1", " ".join(text.split()))


def markdown_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = [header, ["---"] * len(header), *lines]
    return "".join("| " + " | ".join(escape(cell) for cell in line) + " |\n" for line in cells)


def number(metric: str, mean: float, sd: float = math.nan) -> str:
    """A mean, and its standard deviation if there is one, with the digits that suit the metric."""
    if math.isnan(mean):
        return ""
    if "bytes" in metric or abs(mean) >= 1000:
        style = ",.0f" if abs(mean) < 1e12 else ".2e"
    elif abs(mean) >= 100 and sd >= 99.5:  # two digits of such an sd would need an exponent
        style = ",.0f"
    elif "auroc" in metric and 0.999 < mean < 1:  # three digits would show a perfect score
        style = ".4f"
    else:
        style = ".2f" if "accuracy" in metric or metric.startswith("ece") else ".3g"
    return f"{mean:{style}}" + ("" if math.isnan(sd) or "bytes" in metric else f" ± {sd:{style.replace('3g', '2g')}}")


def table(records: Iterable[Record], metrics: Sequence[str]) -> str:
    """A Markdown table of one experiment, data set and scale: mean ± sd over seeds."""
    lines = []
    for (*_, method, variant), runs in _rows(records).items():
        good = [run for run in runs if run.status == "ok"]
        others = Counter(run.status for run in runs if run.status != "ok")
        seeds = [str(len(good))] * bool(good) + [f"{count} {status}" for status, count in others.items()]
        line = {"method": f"{method} ({variant})" if variant else method, "seeds": ", ".join(seeds)}
        for metric in metrics:
            heading = HEADINGS.get(metric) or " ".join(HEADINGS.get(word, word) for word in metric.split("_"))
            values = pd.Series([run.metrics.get(metric) for run in good], dtype=float)
            line[heading] = number(metric, values.mean(), values.std())
            line[f"published {heading}"] = number(metric, *_published(runs[0], metric))
        lines.append(line)
    header = [name for name in (lines[0] if lines else ["method"]) if any(line[name] for line in lines)]
    return markdown_table(header, ([line[name] for name in header] for line in lines))


def notes(records: Sequence[Record]) -> list[str]:
    """The data used, the settings that differ from the `paper` scale, and that scale's own departures."""
    changed: dict[str, list[str]] = defaultdict(list)
    labels = list(dict.fromkeys(r.label for r in records))
    for r in records:
        if arm := _arm(r, "paper"):
            for text in differences(r.settings, arm.settings.values()):
                changed[text] += [r.label] * (r.label not in changed[text])
    found = list(dict.fromkeys(_describe_data(r.data) for r in records if r.data.get("sizes")))
    if changed:
        texts = (text if len(who) == len(labels) else f"{text} for {', '.join(who)}" for text, who in changed.items())
        found.append(f"Differs from the paper scale: {'; '.join(texts)}.")
    if departures := dict.fromkeys(text for r in records for text in _departures(r)):
        found.append(f"The paper scale departs from the publication: {'; '.join(departures)}.")
    return found + list(dict.fromkeys(f"{r.label}: {r.note}" for r in records if r.note))


def folded_notes(records: Sequence[Record]) -> str:
    lines = "".join(f"- {escape(note)}\n" for note in notes(records))
    return f"<details><summary>Data and settings</summary>\n\n{lines}\n</details>\n"


def not_run(experiment: str, dataset: str, scale: str, labels: Sequence[str]) -> str:
    """Names those rows, and gives a command that runs them."""
    arms = [arm for arm in get_experiment(experiment).arms(scale, dataset) if str(arm) in labels]
    names = [f"`{arm.method}`" + f" ({arm.variant})" * bool(arm.variant) for arm in arms]
    methods = ",".join(dict.fromkeys(arm.method for arm in arms))
    command = f"bnn reproduce {experiment} --scale {scale} --dataset {dataset} --methods {methods}"
    if len(variants := dict.fromkeys(arm.variant or "main" for arm in arms)) <= 5:
        command += "".join(f" --variant {shlex.quote(variant)}" for variant in variants)
    listed = ", ".join(names) if len(names) <= 8 else f"{len(names)} rows"
    return f"Not run at `{scale}` scale on {dataset}: {listed}. The command is\n\n```text\n{command}\n```\n"


def _departures(record: Record) -> Sequence[str]:
    """In this release's words if it has the record's settings, so that a table's seeds do not word one choice twice."""
    arm = _arm(record, record.scale)
    return arm.settings.departures if arm and arm.settings.values() == record.settings else record.departures


def _describe_data(data: dict[str, Any]) -> str:
    sizes = ", ".join(f"{size:,} {part}" for part, size in data["sizes"].items())
    unseen = f" ({data['unseen']})" if data.get("unseen") else ""
    subset = f" Taken from a subset of the source: {', '.join(data['subset'])}." if data.get("subset") else ""
    return f"Rows: {sizes}{unseen}.{subset}"


def markdown(records: Iterable[Record]) -> str:
    """A table of the main metrics for each experiment, data set and scale, with its notes."""
    groups: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for r in records:
        groups[r.experiment, r.dataset, r.scale].append(r)
    parts = []
    for (experiment, dataset, scale), runs in sorted(groups.items()):
        metrics = get_experiment(experiment).headline if experiment in EXPERIMENTS else list(runs[0].metrics)
        title = escape(f"{experiment} on {dataset}, {scale} scale")
        parts.append(f"## {title}\n\n{table(runs, metrics)}\n" + "".join(f"- {escape(n)}\n" for n in notes(runs)))
    return "\n".join(parts)
