import html
import itertools

import pytest
from markdown_it import MarkdownIt

from bnn_core.evidence.report import escape


def test_underscores_and_stars_never_become_emphasis():
    parser = MarkdownIt()
    for letters in itertools.product("_*a: ", repeat=5):
        text = " ".join("".join(letters).split())
        assert html.unescape(parser.renderInline(escape(text))) == text


@pytest.mark.parametrize("label", ["# my ~~old~~ idea", "idea #", "- a", "1. a", "2) a", "---", "+", "> a", "% a"])
def test_a_label_stays_text_in_a_list_and_a_heading(label):
    parser = MarkdownIt().enable("strikethrough")
    assert html.unescape(parser.render(f"- {escape(label)}")) == f"<ul>\n<li>{label}</li>\n</ul>\n"
    assert html.unescape(parser.render(f"## {escape(label)}")) == f"<h2>{label}</h2>\n"


def test_names_stay_readable_in_a_terminal():
    assert escape("prior_precision") == "prior_precision"
