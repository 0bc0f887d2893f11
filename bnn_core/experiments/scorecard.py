"""The verdicts as Markdown."""

import math
from collections.abc import Sequence

import numpy as np

from .. import paths
from . import published, report
from .claims import CLAIMS, TARGETS, TITLES, Claim
from .records import Record
from .verdicts import (
    CONTROL_TOO,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    NOT_TESTED,
    REPRODUCED,
    Finding,
    Judgement,
    current,
    judge,
)


def judgements(claim: Claim, records: Sequence[Record]) -> list[Judgement]:
    return [judge(trial, records) for trial in claim.trials]


def basis(j: Judgement) -> str:
    """What a verdict speaks for. Where its comparisons have unequal numbers of seeds, it gives their range."""
    counts = [finding.seeds for finding in j.tests if finding.seeds] or [0]
    fewest, most = min(counts), max(counts)
    seeds = f"{fewest} to " * (fewest < most) + f"{most} seed{'s' * (most != 1)}"
    subset = any(r.on_subset for r in j.records)
    return f"{j.trial.title}{', a subset' * subset}, {j.scale} scale, {seeds}"


def verdicts(claim: Claim, records: Sequence[Record]) -> str:
    """A claim's verdicts, each with its basis, and where it has not been tested."""
    found = judgements(claim, records)
    said = [f"**{j.verdict.capitalize()}** ({basis(j)})." for j in found if j.verdict != NOT_TESTED]
    untested = "; ".join(j.trial.title for j in found if j.verdict == NOT_TESTED)
    return " ".join(said + [f"Not tested: {untested}."] * bool(untested)) if said else "**Not tested.**"


def findings(records: Sequence[Record], page: str) -> str:
    """The claims that have a verdict, under each verdict, and a count of the rest. `page` has the details."""
    found = [(claim, j) for claim in CLAIMS for j in judgements(claim, records)]
    parts, decided = [], set()
    for verdict in (REPRODUCED, CONTROL_TOO, NOT_REPRODUCED):
        lines = []
        for claim in CLAIMS:
            if where := [basis(j) for c, j in found if c is claim and j.verdict == verdict]:
                line = f"- [{claim.id}]({page}#{claim.id.lower()}): {claim.text} ({'; '.join(where)})."
                unsettled = [basis(j) for c, j in found if c is claim and j.verdict == INCONCLUSIVE]
                if unsettled and verdict != NOT_REPRODUCED:  # a success in one setting may be only a part of the claim
                    line += f" It is **inconclusive elsewhere** ({'; '.join(unsettled)})."
                lines.append(line + "\n")
                decided.add(claim.id)
        parts += [f"**{verdict.capitalize()}**\n", "".join(lines)] * bool(lines)
    rest = [claim.id for claim in CLAIMS if claim.id not in decided]
    return "\n".join(parts + [f"Inconclusive or not tested: {', '.join(rest)}.\n"] * bool(rest))


def summary(records: Sequence[Record]) -> str:
    """Every claim on one line."""
    lines = [f"| [{c.id}](#{c.id.lower()}) {c.text} | {verdicts(c, records)} |\n" for c in CLAIMS]
    return "| claim | verdict |\n| --- | --- |\n" + "".join(lines)


def targets(records: Sequence[Record]) -> str:
    lines = []
    for (experiment, dataset, method), target in TARGETS.items():
        runs = [r for r in current(records, experiment, dataset, "paper") if (r.label, r.status) == (method, "ok")]
        values = np.array([r.metrics["accuracy"] for r in runs])
        spread = values.std(ddof=1) if len(runs) > 1 else math.nan
        ours = report.number("accuracy", values.mean(), spread) if runs else "not run"
        met = "" if not runs else "met" if values.mean() >= target - 1e-9 else "missed"
        theirs = report.number("accuracy", *published.value(experiment, dataset, method, "accuracy"))
        lines.append([f"{method} on {TITLES[dataset]}", theirs, f"{target:.2f}", ours, str(len(runs) or ""), met])
    return report.markdown_table(["accuracy (%)", "published", "target", "ours", "seeds", "result"], lines)


def _line(finding: Finding, control: bool) -> list[str]:
    c, digits = finding.comparison, max(0, 1 - math.floor(math.log10(finding.comparison.matters or 1)))

    def number(value: float) -> str:
        return "" if math.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}".replace("-", "−")

    if c.above and c.below:
        slack = f" {'+' if c.bar > 0 else '−'} {abs(c.bar):g}" * bool(c.bar)
        statement = f"{c.above.name} > {c.below.name}{slack}"
        ours, centre = f"{number(finding.above)} against {number(finding.below)}", finding.gap
    else:
        statement = f"{c.above.name} > {c.bar:g}" if c.above else f"{c.below and c.below.name} < {-c.bar:g}"
        ours, centre = "", abs(finding.gap) if c.exact else finding.gap * (1 if c.above else -1)
    interval = f"{number(centre)}" + f" ± {number(finding.reach)}" * (not c.exact)
    if not finding.seeds:
        ours = interval = ""
    shown = [ours, interval] if c.above and c.below else [interval, ""]
    return ["control: " * control + statement, finding.outcome, *shown, number(finding.published), str(finding.seeds)]


def evidence(j: Judgement) -> str:
    """The verdict, a table for each measure, and the departures from the publication that the verdict carries."""
    measures: dict[str, list[list[str]]] = {}
    for findings, control in ((j.tests, False), (j.controls, True)):
        for finding in findings:
            measures.setdefault(finding.comparison.what, []).append(_line(finding, control))
    tables = []
    for what, lines in measures.items():
        header = [what, "outcome", "ours", "difference", "published difference", "seeds"]
        kept = [k for k in range(len(header)) if any(line[k] for line in lines)]
        tables.append(report.markdown_table([header[k] for k in kept], ([line[k] for k in kept] for line in lines)))
    return "\n".join([f"**{j.verdict.capitalize()}** ({basis(j)}).\n", *tables, report.folded_notes(j.records)])


def _missing(j: Judgement) -> str:
    have = {r.label for r in j.records}
    rows = [row for row in j.trial.rows if row not in have]
    return report.not_run(j.trial.experiment, j.trial.dataset, j.scale, rows) if rows else ""


def details(records: Sequence[Record]) -> str:
    parts = []
    for claim in CLAIMS:
        chapter = next(paths.CHAPTERS.glob(f"{claim.chapter:02}-*.ipynb")).name
        parts.append(
            f"## {claim.id}\n\n**{claim.text}.** The published evidence is {claim.evidence}. "
            f"[Chapter {claim.chapter}](../chapters/{chapter}) explains the experiment.\n"
        )
        for j in judgements(claim, records):
            if j.verdict == NOT_TESTED:
                title = f"{j.trial.title}: not tested"
                parts.append(f"<details><summary>{title}</summary>\n\n{_missing(j)}\n</details>\n")
            else:
                parts += [evidence(j), *filter(None, [_missing(j)])]
    return "\n".join(parts)


def markdown(records: Sequence[Record]) -> str:
    return f"## Verdicts\n\n{summary(records)}\n## Targets\n\n{targets(records)}\n{details(records)}"
