"""The survey's own parts, on stand-ins for libraries."""

import pytest

import tdref
from tests.survey.libraries import Library
from tests.survey.table import END, START, write_table
from tests.survey.verdicts import CONVENTION, DIFFERS, MATCHES, Verdict, judge

LIBRARY = Library("Example", "example", "test_example.py")


@pytest.mark.parametrize(
    ("bootstraps", "verdict", "names"),
    [
        (lambda terminated, dones: ~terminated, MATCHES, []),
        (lambda terminated, dones: ~dones, CONVENTION, ["truncation-as-termination"]),
        (lambda terminated, dones: 1, DIFFERS, ["terminal-bootstrap"]),
        (lambda terminated, dones: 2 * ~terminated, DIFFERS, []),
    ],
)
def test_each_verdict(bootstraps, verdict, names):
    def errors(rewards, values, next_values, gamma, terminated, dones):
        return rewards + gamma * bootstraps(terminated, dones) * next_values - values

    def test_errors():
        """`errors`"""
        tdref.check(errors, against=tdref.td_errors, max_steps=8)

    row = judge(test_errors)
    assert row[:4] == ("test_errors", "`errors`", verdict, names)
    assert len(row.smallest_cases) == (verdict != MATCHES)


def test_a_recipe_that_checks_nothing_is_refused():
    with pytest.raises(ValueError, match="one call of tdref"):
        judge(lambda: None)


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "survey.md"
    path.write_text(f"before\n{START}\nold\n{END}\nafter\n")
    return path


def test_only_the_table_is_rewritten_and_messages_stay_text(page):
    row = Verdict("test_f", "`f`", DIFFERS, [], ["a | <b>\n[c](d)"], False)
    write_table([(LIBRARY, "1.0", [row])], page)
    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("before", "after") and "old" not in lines
    assert "| Example | 1.0 | `f` | differs | a &#124; &lt;b&gt; [c&#93;(d) |" in lines


def test_a_failed_run_leaves_the_page_alone(page):
    def results():
        yield LIBRARY, "1.0", []
        raise RuntimeError("the second library is missing")

    before = page.read_text()
    with pytest.raises(RuntimeError):
        write_table(results(), page)
    assert page.read_text() == before
    assert list(page.parent.iterdir()) == [page]
