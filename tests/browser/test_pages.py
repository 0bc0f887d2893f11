"""The built book in Chromium, with no network. `make test-browser` builds it and runs these."""

import functools
import http.server
import os
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urldefrag

import pytest
import yaml
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "_build" / "html"
CONTENTS = yaml.safe_load((ROOT / "_toc.yml").read_text())
PAGES = [CONTENTS["root"], *(entry["file"] for part in CONTENTS["parts"] for entry in part["chapters"])]
WIDTHS = {"desktop": 1280, "phone": 375}
SLIDERS = ["chapters/02-regression", "chapters/06-rejection", "chapters/07-sgld"]


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def site():
    assert (SITE / "index.html").is_file(), "build the book first: make html"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "google-chrome", "chromium-browser")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, site):
    """Opens a page. Afterwards, any console error or request that leaves the book fails the test."""
    context, problems = browser.new_context(), []
    context.route(lambda url: not url.startswith(site), lambda r: (problems.append(r.request.url), r.abort()))

    def open_page(name, width="desktop"):
        page = context.new_page()
        page.set_viewport_size({"width": WIDTHS[width], "height": 800})
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.goto(f"{site}{name}.html")
        page.evaluate("window.MathJax?.startup?.promise?.then(() => null)")
        return page

    yield open_page
    context.close()
    assert not problems


def faults(page):
    """What is wrong with a page once everything in it is unfolded."""
    return page.evaluate(
        r"""async () => {
        const all = selector => [...document.querySelectorAll(selector)], root = document.documentElement;
        all('article details').forEach(details => details.open = true);
        await Promise.allSettled(all('img').map(image => image.decode()));
        const prose = document.querySelector('article').cloneNode(true);
        prose.querySelectorAll('pre, code, mjx-container, script').forEach(node => node.remove());
        return [
            ...all('[data-mjx-error], [data-mml-node=mtext][fill=red]').map(node => 'TeX error: ' + node.textContent),
            ...all('.math').filter(node => !node.querySelector('svg')).map(node => 'not typeset: ' + node.textContent),
            ...(prose.textContent.match(/\$[^$]+\$|\\[a-z]{3,}/g) ?? []).map(text => 'raw TeX: ' + text),
            ...all('img').filter(image => !image.naturalWidth).map(image => 'missing image: ' + image.src),
            ...all('article img').filter(image => image.alt.length < 20 || image.alt.includes('.png'))
                .map(image => 'no alt text: ' + image.src.slice(0, 80)),
            ...(root.scrollWidth > root.clientWidth ? ['scrolls sideways'] : []),
        ];
    }"""
    )


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole(visit, name, width):
    assert faults(visit(name, width)) == []


def test_the_check_finds_each_kind_of_fault(visit):
    page = visit("book/notation")
    bad = r'<span class="math">\(\frac{1\)</span> <span class="math">\(\odd\)</span> $x$ <img src="data:,">'
    bad += '<div style="position:absolute;width:3000px">wide</div>'
    page.evaluate("bad => document.querySelector('article').insertAdjacentHTML('beforeend', bad)", bad)
    page.evaluate("document.body.insertAdjacentHTML('beforeend', '<div style=\"width:3000px\">wide</div>')")
    page.evaluate("MathJax.typesetPromise().then(() => null)")
    kinds = {fault.partition(":")[0] for fault in faults(page)}
    assert kinds >= {"TeX error", "raw TeX", "missing image", "no alt text", "scrolls sideways"}


@functools.cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@pytest.mark.parametrize("name", PAGES)
def test_internal_links_lead_somewhere(name):
    here = SITE / f"{name}.html"
    for link in {anchor["href"] for anchor in parsed(here).find_all("a", href=True)}:
        if "://" not in link:
            file, fragment = urldefrag(unquote(link))
            target = (here.parent / file).resolve() if file else here
            assert target.is_file(), link
            assert not fragment or parsed(target).find(id=fragment), link


def test_search_finds_a_chapter(visit):
    page = visit("book/intro")
    page.locator(".search-button-field:visible").first.click()
    page.keyboard.type("Langevin\n")
    page.locator("a:visible", has_text="Sampling with SGLD").and_(page.locator("ul.search a")).first.click()
    expect(page.locator("article h1")).to_contain_text("Sampling with SGLD")


def test_the_phone_menu_leads_to_a_chapter(visit):
    page = visit("book/glossary", "phone")
    link = page.locator("nav.bd-links a", has_text="Calibration")
    expect(link).not_to_be_in_viewport()
    page.locator(".primary-toggle:visible").click()
    link.click()
    expect(page.locator("article h1")).to_contain_text("Calibration")


def test_a_solution_opens(visit):
    solution = visit("chapters/01-weights-to-distributions").locator("details", has_text="Solution").first
    expect(solution.locator("p").first).to_be_hidden()
    solution.locator("summary").click()
    expect(solution.locator("p").first).to_be_visible()


@pytest.mark.parametrize("name", SLIDERS)
def test_a_slider_changes_its_picture(visit, name):
    box = visit(name, "phone").locator(".bnn-slider")
    seen = []
    for key in ("Home", "ArrowRight", "End"):
        box.locator("input").press(key)
        frame = box.locator("img:visible")
        expect(frame).to_have_count(1)
        expect(box.locator("output")).to_have_text(frame.get_attribute("data-value"))
        seen.append(frame.get_attribute("src"))
    assert len(set(seen)) == 3


def test_no_link_pretends_to_know_the_repository():
    address = (
        os.environ.get("BOOK_REPOSITORY") or yaml.safe_load((ROOT / "_config.yml").read_text())["repository"]["url"]
    )
    links = [anchor["href"] for anchor in parsed(SITE / "chapters/03-mmd.html").find_all("a", href=True)]
    assert any("colab" in link or "github" in link for link in links) == ("github.com" in address)
