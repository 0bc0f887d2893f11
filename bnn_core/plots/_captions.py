"""What a figure of records calls its rows, and how it says which runs it shows."""

from collections import Counter
from collections.abc import Sequence

from ..harness.records import Record, Records

METHODS = {
    "sgd": "plain network",
    "ensemble": "ensemble",
    "bbb": "BBB (no teacher)",
    "sgld-all": "whole chain",
    "sgld-100": "last 100 samples",
    "sgld-spread": "100 spread samples",
    "bdk": "BDK",
    "evbe": "EVBE",
    "apd-online": "online APD",
    "apd-offline": "offline APD",
    "v-bdk": "V-BDK",
    "bdpk": "BDPK",
    "mc-dropout": "MC dropout",
}


def name(row: str) -> str:
    """A row's label, such as "bdk (T=1)", with its method in words."""
    method, space, variant = row.partition(" ")
    return METHODS.get(method, method) + space + variant


def source(records: Sequence[Record], between: str = ", ") -> str:
    """The data set, the scale and the number of seeds of one data set's runs."""
    if not records:
        return ""
    first, counts = records[0], Counter(r.label for r in records).values()
    seeds = f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(max(counts))
    data = ("part of " if first.on_subset else "") + first.dataset.upper()
    return f"{data}{between}{first.scale} scale, {seeds} {'seed' if seeds == '1' else 'seeds'}"


def by_dataset(records: Sequence[Record], rows: Sequence[str]) -> list[Records]:
    """The runs of those rows, apart for each data set. With none, one empty group, so that a figure has a panel."""
    runs = Records(records).where(label=tuple(rows))
    return [runs.where(dataset=dataset) for dataset in dict.fromkeys(r.dataset for r in runs)] or [runs]
