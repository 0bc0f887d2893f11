"""The book's figures. One style and one colour per method are here; each submodule draws one kind of figure."""

from .sliders import slider
from .style import colour, figure, line, show

__all__ = ["colour", "figure", "line", "show", "slider"]
