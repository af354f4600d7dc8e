"""What a reader does with the site, in headless Chromium."""

import re
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin

import numpy as np
import pytest

import tdref
from docs.extension.samples import python_blocks
from tests.site.pages import SOURCES, address

pytestmark = pytest.mark.site

PROSE = """article => {
    const copy = article.cloneNode(true);
    copy.querySelectorAll("code, [hidden]").forEach(code => code.remove());
    return copy.textContent;
}"""
UNDRAWN = re.compile(r"\\[a-zA-Z]+|[_^]\{|\$\S[^$\n]*\$|:::|--8<--|```|wzxhzdk|%\(\w+\)")


def test_no_page_holds_markup_that_was_left_undrawn(page):
    for name in SOURCES:
        page.goto(address(name))
        assert not UNDRAWN.findall(page.locator("article").evaluate(PROSE)), name


def test_no_link_is_broken(site, origin):
    """Also those in raw HTML and in the theme, which the strict build does not follow."""
    targets, links = set(), set()
    for file in filter(Path.is_file, site.rglob("*")):
        url = origin + file.relative_to(site).as_posix().removesuffix("index.html")
        html = file.read_text("utf-8") if file.name == "index.html" else ""
        targets |= {url, *(f"{url}#{id}" for id in re.findall(r' id="([^"]+)"', html))}
        links |= {urljoin(url, to) for to in re.findall(r' (?:href|src)="([^"]+)"', html)}
    inside = {unquote(link) for link in links if link.startswith(origin)}
    assert len({urldefrag(link).url for link in inside}) > len(SOURCES)
    assert inside - targets == set()


def test_maths_is_set_in_the_font_served_with_the_site(page):
    page.goto("/derivations/gae/")
    fonts = "document.fonts.ready.then(fonts => [...fonts].map(f => [f.family, f.status]))"
    assert ["STIX Two Math", "loaded"] in page.evaluate(fonts)


@pytest.mark.parametrize(
    ("card", "path"),
    [("Telescoping", "k-step"), ("EWMA", "ewma"), ("GAE", "gae"), ("back-corr", "back-correction")],
)
def test_the_home_page_is_one_click_from_a_headline_result(page, card, path):
    page.goto("/")
    link = page.locator(".results a", has_text=card)
    shown = link.locator(".equation").text_content()
    link.click()
    page.wait_for_url(f"**/derivations/{path}/")
    assert page.locator(".claim .equation").first.text_content().startswith(shown)


def test_a_reference_to_a_theorem_opens_it(page):
    page.goto("/derivations/returns/")
    page.get_by_role("link", name="A8", exact=True).first.click()
    page.wait_for_url("**/derivations/gae/#A8")
    page.locator("#A8 .working").wait_for(state="visible")


def test_the_sliders_agree_with_their_figure_after_going_back(page):
    from docs.extension.sliders import SETTINGS

    page.goto("/derivations/gae/")
    for slider in page.get_by_role("slider").all():
        slider.fill("3")
    page.goto("/derivations/ewma/")
    page.go_back()
    page.wait_for_timeout(500)  # A browser restores a form some time after the page has loaded.
    gamma, lam = (SETTINGS[int(each.input_value())] for each in page.get_by_role("slider").all())
    assert list(map(float, page.locator(".sliders output").all_inner_texts())) == [gamma, lam]
    assert float(page.locator(".weights b").nth(1).inner_text()) == round(gamma * lam, 2)


def test_every_control_of_a_page_has_a_name_and_a_focus_ring(page):
    page.goto("/derivations/gae/")
    for name in ("γ, the discount", "λ, the decay"):
        assert page.get_by_role("slider", name=name).count() == 1
    page.keyboard.press("Tab")
    unmarked = """controls => controls.filter((control) => {
        control.focus();
        const { outlineStyle, outlineWidth } = getComputedStyle(control);
        const hasRing = outlineStyle !== "none" && parseFloat(outlineWidth) > 0;
        const name = control.ariaLabel || control.title || control.textContent.trim();
        return control === document.activeElement && !(hasRing && name);
    }).map((control) => control.outerHTML)"""
    assert page.locator("article :is(a, input, summary, button)").evaluate_all(unmarked) == []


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
    page.locator(".language-python").get_by_title("Copy to clipboard").first.click()
    written = python_blocks(SOURCES["index.md"])[0].code
    assert page.evaluate("navigator.clipboard.readText()").strip() == written.strip()
