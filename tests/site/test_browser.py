"""The site in headless Chromium, served on loopback."""

import re
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin

import numpy as np
import pytest

import tdref
from docs.extension.samples import python_blocks

pytestmark = pytest.mark.site

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
PAGES = [
    re.sub(r"(index)?\.md$", lambda end: "" if end[1] else "/", path.relative_to(DOCS).as_posix())
    for path in sorted(DOCS.rglob("*.md"))
]
CLIPPED = (HERE / "clipped.js").read_text("utf-8")
PROSE = """article => {
    const copy = article.cloneNode(true);
    copy.querySelectorAll("code").forEach(code => code.remove());
    return copy.textContent;
}"""
UNDRAWN = re.compile(r"\\[a-zA-Z]+|[_^]\{|\$\S[^$\n]*\$|:::|--8<--|```|wzxhzdk")


@pytest.fixture
def page(chromium, origin):
    """A tab that fails its test on any outside request, failed request or console error."""
    problems = []
    with chromium.new_context(base_url=origin, viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(60_000)
        context.on("request", lambda r: r.url.startswith(origin) or problems.append(r.url))
        context.on("response", lambda r: r.status < 400 or problems.append(r.url))
        context.on("console", lambda line: line.type == "error" and problems.append(line.text))
        context.on("weberror", lambda error: problems.append(error.error))
        yield context.new_page()
    assert not problems


@pytest.mark.parametrize("path", PAGES)
def test_a_page_is_drawn_whole_at_any_width(page, path):
    page.goto(f"/{path}")
    page.evaluate("document.fonts.ready")
    assert not UNDRAWN.findall(page.locator("article").evaluate(PROSE))
    for width in (1440, 1024, 360):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(CLIPPED) == [], f"at {width} px"
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    "style", [".formula span { flex-wrap: nowrap }", "code { white-space: pre !important }"]
)
def test_clipping_would_be_noticed(page, style):
    page.set_viewport_size({"width": 360, "height": 900})
    page.goto("/derivations/gae/")
    page.add_style_tag(content=style)
    assert page.evaluate(CLIPPED)


def test_no_link_is_broken(site, origin):
    """Also those in raw HTML and in the theme, which the strict build does not follow."""
    targets, links = set(), set()
    for file in filter(Path.is_file, site.rglob("*")):
        url = origin + file.relative_to(site).as_posix().removesuffix("index.html")
        html = file.read_text("utf-8") if file.name == "index.html" else ""
        targets |= {url, *(f"{url}#{id}" for id in re.findall(r' id="([^"]+)"', html))}
        links |= {urljoin(url, to) for to in re.findall(r' (?:href|src)="([^"]+)"', html)}
    inside = {unquote(link) for link in links if link.startswith(origin)}
    assert len({urldefrag(link).url for link in inside}) > len(PAGES)
    assert inside - targets == set()


def test_maths_is_set_in_the_font_served_with_the_site(page):
    page.goto("/derivations/gae/")
    fonts = "document.fonts.ready.then(fonts => [...fonts].map(f => [f.family, f.status]))"
    assert ["STIX Two Math", "loaded"] in page.evaluate(fonts)


def test_the_derivation_is_left_of_its_code(page):
    page.goto("/derivations/returns/")
    working, source = (page.locator(part).first.bounding_box() for part in (".working", ".source"))
    assert working["x"] + working["width"] <= source["x"] and abs(working["y"] - source["y"]) < 20


@pytest.mark.parametrize(
    ("query", "found"),
    [("telescope", "derivations/k-step/"), ("padding leak", "faults/"), ("vtrace", "api/")],
)
def test_search_leads_to_the_page(page, query, found):
    page.goto("/")
    page.get_by_role("textbox", name="Search").press_sequentially(query)
    page.locator(f'.md-search-result a[href*="{found}"]').first.click()
    page.wait_for_url(f"**/{found}**")


def test_the_sliders_show_what_tdref_computes(page):
    from docs.extension.sliders import REWARDS, SETTINGS, VALUES

    page.goto("/derivations/gae/")
    heights = set()
    for gamma, lam in ((0.99, 0.95), (0.5, 0.0), (1.0, 1.0), (0.9, 0.35)):
        for name, value in (("gamma", gamma), ("lam", lam)):
            page.locator(f"input[name={name}]").fill(str(SETTINGS.index(value)))
        assert list(map(float, page.locator(".sliders output").all_inner_texts())) == [gamma, lam]
        weights, advantages = (
            [float(text.replace("−", "-")) for text in page.locator(labels).all_inner_texts()]
            for labels in (".weights b", ".advantages b")
        )
        rollout = {"values": VALUES, "next_values": [*VALUES[1:], 0], "gamma": gamma, "lam": lam}
        np.testing.assert_allclose(advantages, tdref.gae(REWARDS, **rollout), atol=0.0051)
        np.testing.assert_allclose(weights, (gamma * lam) ** np.arange(len(REWARDS)), atol=0.0051)
        heights.add(page.locator(".weights i").nth(1).bounding_box()["height"])
    assert len(heights) == 4


def test_wrapped_code_is_copied_as_written(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.set_viewport_size({"width": 360, "height": 900})
    page.goto("/")
    page.get_by_title("Copy to clipboard").first.click()
    written = python_blocks((DOCS / "index.md").read_text("utf-8"))[0].code
    assert page.evaluate("navigator.clipboard.readText()").strip() == written.strip()
