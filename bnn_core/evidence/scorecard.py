"""The verdicts as Markdown."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from .. import paths
from ..harness.records import Record
from . import published, report
from .claims import CLAIMS, PAPERS
from .statements import TARGETS, TITLES, Claim
from .verdicts import (
    CANNOT_TEST,
    CONTROL_TOO,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    NOT_TESTED,
    PARTLY,
    REPRODUCED,
    Comparison,
    Finding,
    Judgement,
    current,
    judge,
    overall,
)

SHOWN_ONLY = "decides nothing"
# How the parts with each verdict are introduced.
LEADS = {
    REPRODUCED: "Holds",
    CONTROL_TOO: "Holds, as it does for a control",
    NOT_REPRODUCED: "Fails",
    INCONCLUSIVE: "Too close to call",
    CANNOT_TEST: "No fair test yet",
    NOT_TESTED: "Not run",
}
OPEN = (INCONCLUSIVE, CANNOT_TEST, NOT_TESTED)  # such parts are put as questions, or they would read as results


def judgements(claim: Claim, records: Sequence[Record]) -> list[Judgement]:
    return [judge(trial, records) for trial in claim.trials]


def _where(j: Judgement) -> str:
    notes = ["a subset"] if any(r.on_subset for r in j.records) else []
    return ", ".join([j.trial.title, *notes, *(["reduced scale"] if j.scale == "reduced" else [])])


def basis(j: Judgement) -> str:
    """What a verdict speaks for. Where its comparisons have unequal numbers of seeds, it gives their range."""
    counts = [finding.seeds for finding in j.tests if finding.seeds] or [0]
    fewest, most = min(counts), max(counts)
    seeds = f"{fewest} to {most} seeds" if fewest < most else "1 seed" if most == 1 else f"{most} seeds"
    subset = ", a subset" if any(r.on_subset for r in j.records) else ""
    return f"{j.trial.title}{subset}, {j.scale} scale, {seeds}"


def in_words(parts: Sequence[Judgement], leads: Sequence[str] = tuple(LEADS)) -> str:
    """What became of each deciding part, and on which data. `leads` are the verdicts to mention."""
    sentences = []
    for verdict in leads:
        places = defaultdict(list)
        for j in parts:
            if j.trial.decides and j.verdict == verdict:
                places[j.trial.says].append(
                    j.trial.title.partition(",")[0] if j.trial.experiment != "regression" else j.trial.title
                )
        if places:
            whether = "whether " if verdict in OPEN else ""
            said = "; ".join(f"{whether}{says} ({' / '.join(where)})" for says, where in places.items())
            sentences.append(f"*{LEADS[verdict]}:* {said}.")
    return " ".join(sentences)


def verdicts(claim: Claim, records: Sequence[Record]) -> str:
    """A claim's verdict, and that of each of its parts."""
    parts = judgements(claim, records)
    return f"**{overall(parts).capitalize()}.** {in_words(parts)}"


def findings(records: Sequence[Record], page: str) -> str:
    """The claims under each verdict. `page` has the details."""
    found = {claim.id: overall(judgements(claim, records)) for claim in CLAIMS}
    parts = []
    for verdict in (REPRODUCED, CONTROL_TOO, PARTLY, NOT_REPRODUCED, INCONCLUSIVE, CANNOT_TEST, NOT_TESTED):
        if lines := [f"- [{c.id}]({page}#{c.id.lower()}): {c.text}.\n" for c in CLAIMS if found[c.id] == verdict]:
            parts += [f"**{verdict.capitalize()}**\n", "".join(lines)]
    return "\n".join(parts)


def summary(records: Sequence[Record]) -> str:
    """Every claim on one line. Parts that were not run are named only if no other part is in doubt."""
    lines = ["| paper | where | finding | verdict |\n| --- | --- | --- | --- |\n"]
    for paper, claims in PAPERS.items():
        for claim in claims:
            parts = judgements(claim, records)
            doubted = {j.verdict for j in parts if j.trial.decides} - {REPRODUCED, CONTROL_TOO, NOT_TESTED}
            finding = f"[{claim.id}](#{claim.id.lower()}) {in_words(parts, list(LEADS)[: -1 if doubted else None])}"
            lines.append(f"| {paper} | {claim.evidence} | {finding} | **{overall(parts)}** |\n")
    return "".join(lines)


def targets(records: Sequence[Record]) -> str:
    lines = []
    for (experiment, dataset, row), target in TARGETS.items():
        values = current(records, experiment, dataset, "paper").row(row).values("accuracy")
        met = "not run" if not len(values) else "met" if values.mean() >= target - 1e-9 else "missed"
        theirs, _ = published.value(experiment, dataset, row.partition(" (")[0], "accuracy")
        ours = f"{values.mean():.2f}" if len(values) else ""
        lines.append(
            [f"{row} on {TITLES[dataset]}", f"{theirs:.2f}", f"{target:.2f}", ours, str(len(values) or ""), met]
        )
    return report.markdown_table(["mean accuracy (%)", "published", "target", "ours", "seeds", "result"], lines)


def _number(c: Comparison, value: float, interval: float = math.nan) -> str:
    if math.isnan(value):
        return ""
    digits = 2 if c.what.endswith("(%)") and c.matters < 1 else max(0, 1 - math.floor(math.log10(c.matters or 1)))
    return report.with_spread(value, interval, digits)


def _ours(finding: Finding) -> str:
    """The difference, or the one quantity, with its interval if it has one."""
    c = finding.comparison
    return _number(c, finding.gap if c.above else -finding.gap, finding.interval)


def _rise(finding: Finding) -> str:
    """A switch's effect. A difference of percentages is in points."""
    marked = re.fullmatch(r"(.*) \((.*)\)", finding.comparison.what)
    what, unit = marked.groups() if marked else (finding.comparison.what, "")
    return f"{what} rises by {_ours(finding)} {unit.replace('%', 'points')}".rstrip()


def _statement(c: Comparison) -> str:
    """Without the rows' variant, if they share it: the part's title gives that."""
    if not (c.above and c.below):
        return f"{c.above.name} > {c.bar:g}" if c.above else f"{c.below and c.below.name} < {-c.bar:g}"
    names = [q.name for q in (c.above, c.below)]
    if len({name.partition(" (")[2] for name in names}) == 1:
        names = [name.partition(" (")[0] for name in names]
    margin = f" {'+' if c.bar > 0 else '−'} {abs(c.bar):g}" if c.bar else ""
    return f"{names[0]} > {names[1]}{margin}"


def _reason(j: Judgement) -> str:
    """What a part lacks, or the cause of its result."""
    if j.verdict == CANNOT_TEST:
        return "Lacking: " + "; ".join(_with_value(c.text, found) for c, found in j.lacking) + "."
    if j.verdict == REPRODUCED and any(finding.outcome != "holds" for finding in j.controls):
        return "Its control is not settled, so we cannot yet say what earns the credit."
    if j.verdict == NOT_REPRODUCED or (j.verdict == REPRODUCED and j.causes):
        shown = "; ".join(f"{c.text} ({_rise(found)})" for c, found in j.causes)
        return f"Cause: {shown}." if shown else "Cause unknown."
    return ""


def _with_value(text: str, found: Finding) -> str:
    c = found.comparison
    if not found.seeds:
        return f"{text} (not run)"
    if c.above and c.below:
        return (
            f"{text} (ours: {_number(c, found.above)} for {c.above.name}, {_number(c, found.below)} for {c.below.name})"
        )
    return f"{text} (ours: {_number(c, found.above if c.above else found.below)})"


def _table(parts: Sequence[Judgement]) -> str:
    """A line for each part, then one for each of its comparisons that was run. Controls matter only if it holds."""
    lines = []
    for j in parts:
        verdict = j.verdict if j.trial.decides else SHOWN_ONLY
        lines.append(f"| **{j.trial.says}** ({_where(j)}): {j.tests[0].comparison.what} |||| **{verdict}** |\n")
        held = all(finding.outcome == "holds" for finding in j.tests)
        for prefix, found in (("", j.tests), ("control: ", j.controls if held else [])):
            for f in (f for f in found if f.seeds):
                measure = "" if f.comparison.what == j.tests[0].comparison.what else f", in {f.comparison.what}"
                name = report.escape(prefix + _statement(f.comparison) + measure)
                lines.append(
                    f"| {name} | {_ours(f)} | {_number(f.comparison, f.published)} | {f.seeds} | {f.outcome} |\n"
                )
    ours = "ours ± 95% interval" if any("±" in line for line in lines) else "ours"
    return f"| comparison | {ours} | published | seeds | result |\n| --- | --- | --- | --- | --- |\n{''.join(lines)}"


def _says_nothing(j: Judgement) -> bool:
    """Too few seeds of too weak a set-up. The results page has their numbers."""
    return j.verdict == CANNOT_TEST and all(finding.outcome == "undecided" for finding in j.tests)


def _section(parts: Sequence[Judgement]) -> str:
    run = [j for j in parts if j.verdict != NOT_TESTED]
    reasons = defaultdict(list)
    for j in run:
        if j.trial.decides and (reason := _reason(j)):
            reasons[reason].append(j)
    notes = []
    for reason, alike in reasons.items():
        says, titles = ({getattr(j.trial, name): 1 for j in alike} for name in ("says", "title"))
        subject = "; ".join(titles) + (f", {next(iter(says))}" if len(says) == 1 else "")
        notes.append(f"- {subject}. {report.escape(reason)}\n")
    notes += [f"- {text}\n" for text in [in_words(parts, [NOT_TESTED])] if text]
    shown = [j for j in run if not _says_nothing(j)]
    return "\n".join(filter(None, [_table(shown) if shown else "", "".join(notes)]))


def evidence(j: Judgement, *others: Judgement) -> str:
    """The comparisons of those parts, and what each lacks or why it fails."""
    return _section([j, *others])


def details(records: Sequence[Record]) -> str:
    sections = []
    for claim in CLAIMS:
        chapter, parts = next(paths.CHAPTERS.glob(f"{claim.chapter:02}-*.ipynb")).name, judgements(claim, records)
        links = [f"[chapter {claim.chapter}](../chapters/{chapter})"]
        links += [f"[our departures]({report.departures_link(claim.trials[-1].experiment)})"]
        heading = (
            f"## {claim.id}\n\n**{claim.text}** ({claim.evidence}): {overall(parts)}. See {' and '.join(links)}.\n"
        )
        sections += [heading, _section(parts)]
    return "\n".join(sections)


def effects(records: Sequence[Record]) -> list[dict[str, object]]:
    """For the picture: each deciding part's weakest comparison, less its bar, in smallest differences that matter."""
    rows: list[dict[str, object]] = []
    for claim in CLAIMS:
        for j in judgements(claim, records):
            if j.trial.decides and j.verdict != NOT_TESTED:
                scaled = [
                    {
                        "ours": (f.gap - f.comparison.bar) / (unit := f.comparison.matters or 1),
                        "interval": f.interval / unit,
                        "published": (f.published - f.comparison.bar) / unit,
                    }
                    for f in j.tests
                    if f.seeds
                ]
                name = {"claim": claim.id, "part": j.trial.says, "where": j.trial.title, "verdict": j.verdict}
                rows.append({**name, **min(scaled, key=lambda row: row["ours"])})
    return rows


def markdown(records: Sequence[Record]) -> str:
    return f"## Verdicts\n\n{summary(records)}\n## Targets\n\n{targets(records)}\n{details(records)}"
