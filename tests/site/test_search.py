"""The search box finds a page by the name that a reader would type."""

import re

import pytest

import tdref
from tdref.oracle.references import FAULTS
from tests.site.pages import SOURCES, address

pytestmark = pytest.mark.site

# For each lesson, the usual names of the methods that it teaches.
METHODS = {
    "returns": ["TD error", "temporal-difference learning", "TD(0)", "Monte Carlo", "time limit"],
    "k-step": ["k-step advantage", "telescoping"],
    "ewma": ["EWMA", "exponential moving average"],
    "gae": ["GAE", "generalized advantage estimation", "λ-return", "lambda return"],
    "bias": ["bias and variance", "bias"],
    "horizon": ["effective horizon"],
    "invariants": ["invariants"],
    "multi-step": ["n-step return", "n-step Sarsa", "multi-step targets"],
    "ppo": ["PPO", "proximal policy optimization", "clipped loss"],
    "tokens": ["turn-level GAE"],
    "shaping": ["reward shaping", "baseline"],
    "bellman": ["Bellman equation"],
    "optimality": ["value iteration"],
    "sarsa": ["Sarsa", "Q-learning", "q learning", "Expected Sarsa", "Double Q-learning"],
    "traces": [
        *("sarsa lambda", "Sarsa(λ)", "TD(λ)", "td lambda", "eligibility traces"),
        *("replacing traces", "true online TD(λ)", "Watkins's Q(λ)", "Peng's Q(λ)"),
    ],
    "neural": ["DQN", "deep Q-network", "Double DQN"],
    "critics": ["TD3", "DDPG", "twin delayed DDPG", "SAC", "soft actor critic"],
    "distributions": ["C51", "QR-DQN", "quantile regression", "distributional RL"],
    "off-policy": ["V-trace", "vtrace", "Retrace"],
    "groups": ["GRPO", "RLOO", "group relative policy optimization", "leave-one-out"],
}
GUIDES = {
    "install.md": ["installation", "install", "extras"],
    "which.md": ["which command", "verdicts"],
    "watch.md": ["tdref watch", "watch"],
    "check.md": ["tdref check", "check"],
    "audit.md": ["tdref audit", "audit"],
    "training.md": ["tdref train", "training"],
    "api/vectors.md": ["tdref vectors", "test vectors"],
    "cli.md": ["command line", "CLI", "tdref demo"],
    "faults.md": ["faults", "final observation"],
}


def results(page, query):
    """For each of the first three results, the links to its page and to its best section."""
    page.get_by_role("textbox", name="Search").fill("")
    page.get_by_role("textbox", name="Search").press("End")
    items = page.locator(".md-search-result__item")
    items.first.wait_for(state="detached")
    page.keyboard.insert_text(query)
    page.keyboard.press("End")  # The theme reads the box when a key is let go.
    items.first.locator("> a").first.wait_for()
    links = """items => items.slice(0, 3).map((item) =>
        [...item.querySelectorAll(":scope > a")].slice(0, 2).map((a) => a.pathname + a.hash))"""
    return items.evaluate_all(links)


def assert_each_is_in_the_first_three(page, queries_by_source):
    page.goto("/")
    missed = {}
    for source, queries in queries_by_source.items():
        for query in queries:
            found = [links[0] for links in results(page, query)]
            if address(source) not in found:
                missed[query] = found
    assert missed == {}


def test_the_usual_name_of_a_method_finds_its_lesson(page):
    lessons = {f"derivations/{name}.md": queries for name, queries in METHODS.items()}
    assert_each_is_in_the_first_three(page, lessons)


def test_the_name_of_a_command_or_topic_finds_its_guide(page):
    assert_each_is_in_the_first_three(page, GUIDES)


def test_the_bare_name_of_a_function_finds_its_api_page(page):
    functions = {
        source: re.findall(r"^::: api tdref\.([a-z]\w+)(?: |$)", text, re.M)
        for source, text in SOURCES.items()
    }
    assert "gae" in functions["api/estimators.md"]
    assert_each_is_in_the_first_three(page, functions)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("telescope", "derivations/k-step/"),
        ("padding leak", "faults/"),
        ("δ₃ + γδ₄", "derivations/back-correction/"),
        ("δ′₃ = δ₃ + γδ₄", "derivations/back-correction/"),
        ("δ'3 = δ3+γδ4", "derivations/back-correction/"),
        ("E₄(e₃) = γλ", "derivations/back-correction/"),
        ("v₁₀₀", "derivations/ewma/"),
        ("tdref.gae(rewards, ...)", "api/estimators/"),
        ("truncation-as-termination: a time limit is treated as the end of the task.", "faults/"),
    ],
)
def test_search_ranks_the_right_page_first(page, query, found):
    page.goto("/")
    assert found in results(page, query)[0][0]


def test_search_ranks_each_name_first_as_a_report_prints_it(page):
    page.goto("/")
    queries = {f"{name}:": name for name in FAULTS}
    queries |= {f"tdref.{name}": f"tdref.{name}" for name in tdref.__all__}
    for query, anchor in queries.items():
        assert results(page, query)[0][-1].endswith(f"#{anchor}"), query
