"""Every page fits every width, in Chromium and in Firefox."""

import json
from pathlib import Path

import pytest

from tests.site.pages import LESSONS, SOURCES, address

pytestmark = pytest.mark.site

CLIPPED = (Path(__file__).parent / "clipped.js").read_text("utf-8")
# Firefox's window is never narrower than 500 px, so the page is put in a frame.
IN_A_FRAME = """async ([path, width, script]) => {
    let frame = document.querySelector("iframe");
    if (frame?.getAttribute("src") !== path) {
        document.body.innerHTML = `<iframe src="${path}" height="900" style="border: 0"></iframe>`;
        frame = document.querySelector("iframe");
        await new Promise((loaded) => (frame.onload = loaded));
        // The theme's search box glides from one width's place to the next, past the window's edge.
        const still = "<style>* { transition: none !important }</style>";
        frame.contentDocument.head.insertAdjacentHTML("beforeend", still);
    }
    frame.width = width;
    frame.getBoundingClientRect();
    await frame.contentDocument.fonts.ready;
    // Scripts that watch the layout have run by the second frame.
    const drawn = () => new Promise((done) => frame.contentWindow.requestAnimationFrame(done));
    await drawn().then(drawn);
    return JSON.stringify(frame.contentWindow.eval(`(${script})()`));
}"""


@pytest.fixture(params=["chromium", "firefox"])
def measure(request, origin):
    """What a script returns on a page of some width."""
    if request.param == "chromium":
        page = request.getfixturevalue("page")
        page.goto("/404.html")
        return lambda *arguments: json.loads(page.evaluate(IN_A_FRAME, arguments))
    firefox = request.getfixturevalue("firefox")
    firefox.navigate(origin + "404.html")
    call = f"return ({IN_A_FRAME})(arguments)"
    return lambda *arguments: json.loads(firefox.execute_script(call, arguments, sandbox=None))


@pytest.mark.parametrize("name", SOURCES)
def test_a_page_is_drawn_whole_at_any_width(measure, name):
    for width in (1440, 1024, 360):
        assert measure(address(name), width, CLIPPED) == [], f"at {width} px"


@pytest.mark.parametrize(
    ("path", "style"),
    [
        ("/derivations/gae/", ".formula span { flex-wrap: nowrap }"),
        ("/derivations/gae/", "code { white-space: pre !important }"),
        ("/", ".row { white-space: pre-wrap !important; width: 100% !important }"),
    ],
)
def test_a_fault_of_layout_would_be_noticed(measure, path, style):
    measure(
        path,
        360,
        f"() => document.head.insertAdjacentHTML('beforeend', `<style>{style}</style>`) ?? 0",
    )
    assert measure(path, 360, CLIPPED)


@pytest.mark.parametrize("name", LESSONS)
def test_a_result_is_on_the_first_screen_and_its_lines_are_left_of_their_loop(measure, name):
    boxes = """() => [".claim .equation", ".lesson .working", ".lesson .source"].map(
        (part) => document.querySelector(part).getBoundingClientRect())"""
    result, working, source = measure(address(name), 1440, boxes)
    assert result["bottom"] < 600
    assert working["right"] <= source["left"] and abs(working["top"] - source["top"]) < 20
    assert measure(address(name), 390, boxes)[0]["bottom"] < 600


def test_a_factor_has_a_sign_just_where_it_begins_a_line(measure):
    factors = """() => [...document.querySelectorAll(".lesson .factor")].map((factor) => {
        const before = factor.previousElementSibling.getBoundingClientRect();
        return [
            factor.getBoundingClientRect().left < before.right - 1,
            getComputedStyle(factor, "::before").visibility === "visible",
        ];
    })"""
    counts = []
    for width in (360, 1440):
        found = measure("/derivations/gae/", width, factors)
        assert all(begins_a_line == has_sign for begins_a_line, has_sign in found)
        counts.append(sum(has_sign for _, has_sign in found))
    assert counts[0] > counts[1]


@pytest.mark.parametrize(
    ("name", "mark", "reason"),
    [("k-step", 3, "in between cancels"), ("gae", 1, "later"), ("back-correction", 2, "fades")],
)
def test_a_mark_stands_level_with_the_row_that_its_code_matches(measure, name, mark, reason):
    level = f"""() => {{
        const {{ top, bottom }} = document.querySelector("#mark-{mark}").getBoundingClientRect();
        return [...document.querySelectorAll(".lines .step")].filter((row) => {{
            const box = row.getBoundingClientRect();
            return box.top < bottom && top < box.bottom;
        }}).map((row) => row.textContent);
    }}"""
    for width in (1440, 390):
        (row,) = measure(f"/derivations/{name}/", width, level)
        assert reason in row


def test_on_a_phone_each_value_of_a_fault_stands_by_its_heading(measure):
    rows = """() => {
        document.querySelectorAll("details").forEach((details) => (details.open = true));
        return [...document.querySelectorAll(".case-table tr")].map((row) =>
            [...row.cells].map((cell) => cell.getBoundingClientRect().top));
    }"""
    tops = measure("/faults/", 390, rows)
    assert len(tops) > 100 and all(len(row) > 1 and len(set(row)) == 1 for row in tops)
