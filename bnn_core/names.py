"""Names and lists as people type them. Case, spaces, hyphens and underscores make no difference to a name."""

import re
from collections.abc import Iterable, Iterator

from ._support import checks

MAX_RANGE = 100_000


def key(name: str) -> str:
    """What all spellings of a name have in common."""
    return re.sub(r"[\s_–-]", "", name).casefold()


def match(kind: str, typed: str, options: Iterable[str]) -> str:
    """The option that `typed` names. An exact spelling comes first."""
    options = list(dict.fromkeys(options))
    found = [typed] if typed in options else [name for name in options if key(name) == key(str(typed))]
    if len(found) > 1:
        raise ValueError(f"the {kind} {typed!r} could be {' or '.join(map(repr, found))}; spell it exactly")
    checks.choice(kind, name := found[0] if found else typed, options)
    return name


def several(kind: str, typed: str | Iterable[str], options: Iterable[str]) -> list[str]:
    """The options that some texts name, each once. A text may list several, with commas or spaces between them."""
    options, found = list(dict.fromkeys(options)), []
    for text in [typed] if isinstance(typed, str) else list(typed) or [""]:
        readings = [[text]] if text in options else list(_readings(_words(text), options))
        if len(readings) > 1:
            shown = ", or ".join(" and ".join(map(repr, reading)) for reading in readings[:2])
            raise ValueError(f"the {kind} {text!r} could be {shown}; give each by itself, and spell it exactly")
        if not any(readings):
            parts = [part.strip() for part in re.split(r",(?![^(]*\))", text) if part.strip()]
            unknown = (part for part in parts if not any(_readings(_words(part), options)))
            checks.choice(kind, next(unknown, text), options)
        found += readings[0]
    return list(dict.fromkeys(found))


def _words(text: str) -> list[str]:
    return [key(word) for word in re.split(r"[\s,;\[\]]", str(text)) if key(word)]


def _readings(words: list[str], options: list[str]) -> Iterator[list[str]]:
    """Each way to cut `words` into names, which may themselves hold spaces and commas."""
    if not words:
        yield []
    for end in range(1, len(words) + 1):
        for name in options:
            if "".join(_words(name)) == "".join(words[:end]):
                yield from ([name, *rest] for rest in _readings(words[end:], options))


def numbers(kind: str, text: str) -> list[int]:
    """The whole numbers in "0,1,2", "0 1 2", "[0, 1, 2]" or "0-2", each once."""
    found: list[int] = []
    for part in re.sub(r"\s+[–-]\s+", "-", text).strip("[]() ").replace(",", " ").replace(";", " ").split() or [""]:
        ends = re.fullmatch(r"(\d+)(?:(?:[–-]|\.\.)(\d+))?", part)
        if not ends or not 0 <= int(ends[2] or ends[1]) - int(ends[1]) < MAX_RANGE:
            raise ValueError(
                f"{kind} must be whole numbers from 0, such as 1,2,3, or a rising range of up to {MAX_RANGE:,}, "
                f"such as 1-3; got {text!r}"
            )
        found += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return list(dict.fromkeys(found))
