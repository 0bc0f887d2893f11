"""A Sphinx extension that keeps a named tuple's fields, whose docstrings say nothing, out of the API page."""

from typing import Any


def skip_fields(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    return skip or str(member.__doc__).startswith("Alias for field number")


def setup(app: Any) -> dict[str, bool]:
    app.connect("autodoc-skip-member", skip_fields)
    return {"parallel_read_safe": True}
