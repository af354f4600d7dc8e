"""The derivation pages: their loops are right, and their equations come from theorems."""

import ast
import re
from pkgutil import resolve_name

import pytest

import tdref
from docs.extension import samples
from docs.extension.dots import written_out
from proofs import THEOREMS, breakable, latex
from proofs.core.terms import Function, Sum
from proofs.theorems.chains_gae import gae_chain
from proofs.theorems.notation import gamma, n, r, t
from tests.site.pages import LESSONS, SOURCES

LOOPS = [
    pytest.param(name, *loop.groups(), id=f"{name} {loop[1]}")
    for name in LESSONS
    for loop in re.finditer(r"^::: loop ?([^\n]*)(.*?)^::: end", SOURCES[name], re.M | re.S)
]


@pytest.mark.site
@pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
@pytest.mark.parametrize(("name", "reference", "markdown"), LOOPS)
def test_a_loop_is_right(name, reference, markdown):
    """By the oracle or, where it has no such reference, by an assertion of the page's own."""
    (block,) = samples.python_blocks(markdown)
    samples.run(block.code, namespace := {})
    functions = [n.name for n in ast.parse(block.code).body if isinstance(n, ast.FunctionDef)]
    assert functions
    for function in functions:
        if reference:
            tdref.check(namespace[function], against=resolve_name(reference))
        else:
            later = samples.python_blocks(SOURCES[name].partition(markdown)[2])
            assert any(f"{function}(" in each.code and "assert" in each.code for each in later)


@pytest.mark.parametrize("name", LESSONS)
def test_a_page_has_its_result_then_the_idea_a_derivation_and_an_example(name):
    order = "::: result", "## The idea", "::: beside", "::: loop", "## Worked example", "::: output"
    places = [SOURCES[name].index(f"\n{part}") for part in (*order, "## Proofs")]
    assert places == sorted(places) and places[0] < 250


@pytest.mark.parametrize("name", LESSONS)
def test_no_equation_is_typed_into_a_page(name):
    """A setting such as λ = 1 is no claim."""
    for tex in re.findall(r"\$([^$]+)\$", SOURCES[name]):
        assert not re.search(r"=|\\[lg]e", tex) or re.fullmatch(r"\\?\w+ = [\d.]+", tex)


@pytest.mark.site
def test_only_a_product_is_cut_into_factors():
    from docs.extension.maths import formula

    long = sum((r(t + step) for step in range(1, 6)), r(t))
    assert formula(breakable(gamma * long)).count('class="factor"') == 1
    assert 'class="factor"' not in formula(breakable(Sum(t, n, long)))
    assert 'class="factor"' not in formula(breakable(Function("f(#1)")(t + n) + long))


def test_every_theorem_is_on_one_page():
    drawn = [
        id for name in LESSONS for id in re.findall(r"^::: theorem (\w+)", SOURCES[name], re.M)
    ]
    assert sorted(drawn) == sorted(each.id for each in THEOREMS)


@pytest.mark.parametrize("title", ["Geometric series", "Closed form", "Recursion"])
def test_dots_stand_for_the_rest_of_a_series(title):
    derivation = gae_chain[title]
    (chain,), model = derivation.chains, derivation.model()
    terms = [chain.start, *(line.term for line in chain.lines)]
    for term in terms:
        assert model(written_out(term, rest=lambda tail: tail)) == model(term)
    assert any(r"\cdots" in latex(written_out(term)) for term in terms)


@pytest.mark.parametrize("name", LESSONS)
def test_a_page_lists_each_of_its_theorems_as_proved_and_says_what_it_assumes(name):
    section = SOURCES[name].partition("\n## What is proved, and what is assumed\n")[2]
    proved, _, assumed = section.partition("\n## ")[0].partition("**Assumed**")
    on_the_page = set(re.findall(r"^::: theorem ([^SL]\w+)", SOURCES[name], re.M))
    assert set(re.findall(r"\b[A-Z]\d+b?\b", proved)) == on_the_page
    assert "\n- " in assumed


@pytest.mark.site
def test_a_mark_and_its_line_of_code_link_to_each_other_and_keep_their_number(page):
    page.goto("/derivations/gae/")
    colours = "mark => [getComputedStyle(mark).color, getComputedStyle(mark).backgroundColor]"
    page.add_style_tag(content="* { transition: none !important }")
    for here, there in [("#mark-2", "#code-2"), ("#code-2 .mark", "#mark-2")]:
        mark = page.locator(here)
        text_at_rest, _ = mark.evaluate(colours)
        mark.hover()
        text, background = mark.evaluate(colours)
        assert text == text_at_rest != background
        mark.click()
        assert page.url.endswith(there)


@pytest.mark.site
def test_the_figure_of_bias_draws_the_proved_bound():
    from matplotlib.figure import Figure

    from docs.extension.pictures import bias_and_variance

    figure = Figure()
    bias_and_variance(figure.add_subplot)
    curves = {line.get_label(): line.get_ydata() for line in figure.axes[-1].lines}
    bound, measured = curves["proved bound on the bias"], curves["size of the bias"]
    assert bound[0] > 0.5 and bound[-1] < 1e-5
    assert all(measured < bound + 0.01)  # The caption allows that much for sampling.


def test_the_page_on_bellman_equations_opens_with_the_endless_theorem():
    assert re.findall(r"^::: result (\w+)", SOURCES["derivations/bellman.md"], re.M)[0] == "B11"


@pytest.mark.site
def test_two_results_in_one_box_keep_their_own_conditions():
    from docs.extension.lessons import result
    from docs.extension.page import Page

    (html,) = result(Page(str), "P1", "A good action", "A bad action")
    good, bad, verdict = re.findall(r'<p class="reason">(.*?)</p>', html)
    assert "at least 0" in good and "at most 0" in bad and "if" not in verdict.split()


@pytest.mark.site
def test_lines_say_when_their_conditions_are_not_all_repeated():
    from docs.extension.lessons import lines
    from docs.extension.page import Page

    page = Page(str)
    (first,) = lines(page, "B2b", "No policy does better")
    (second,) = lines(page, "B2b", "A greedy policy does as well")
    assert "This holds if" in first and "solves the optimality equation" in first
    assert "This also assumes that the policy is greedy" in second
