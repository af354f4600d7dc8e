"""In the fault catalogue, the wrong code gets the entry's name, and the right code passes."""

import pytest

from docs.extension.wrong_code import code_of, command_of, examples, mismatch_of
from tdref.oracle.references import FAULTS

RIGHT = {code_of(name, "right"): name for name in examples()}
WATCHED = [name for name in examples() if command_of(name) == "watch"]


def marked(name):
    """The site's build already runs the wrong code that calls `check`. Each `watch` is slow."""
    is_in_sample = command_of(name) == "audit" or name in WATCHED[::4]
    return pytest.param(name, marks=pytest.mark.site if is_in_sample else pytest.mark.sweep)


def test_every_fault_has_code():
    assert sorted(examples()) == sorted(FAULTS)


@pytest.mark.parametrize("name", [marked(name) for name in examples()])
def test_the_wrong_code_has_the_fault(name):
    assert mismatch_of(code_of(name, "wrong")).faults == [name]


@pytest.mark.site
@pytest.mark.parametrize("code", RIGHT, ids=RIGHT.values())
def test_the_right_code_passes(code):
    assert code.splitlines()[-1].startswith(("tdref.check(", "tdref.audit(", "tdref.watch("))
    assert mismatch_of(code) is None


@pytest.mark.site
@pytest.mark.parametrize("shown", ["terminal-bootstrap", "episode-boundary-leak"])
def test_the_build_warns_if_the_wrong_code_has_another_fault(shown, monkeypatch, caplog):
    from docs.extension import catalogue
    from docs.extension.page import Page

    monkeypatch.setattr(catalogue, "code_of", lambda name, version: code_of(shown, version))
    list(catalogue._entry(Page(str), "terminal-bootstrap"))
    assert ("not reported as that fault" in caplog.text) == (shown != "terminal-bootstrap")
