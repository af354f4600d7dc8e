"""A theorem whose title speaks of a maximum is false of anything else in its place."""

import re
from contextlib import suppress

import pytest

from proofs import THEOREMS, Unproved, extremes
from proofs.core import order, terms
from proofs.core.rules import Supposition, assume
from tests.proofs.rerun import afresh, running

SPEAKS_OF_IT = re.compile(r"\bmax|greedy|optim|\bbest\b|greatest|largest|Q\*", re.IGNORECASE)
chosen = [theorem for theorem in THEOREMS if SPEAKS_OF_IT.search(theorem.title)]


def least(index, stop, body):
    return Binder("min", index, term(0), term(stop), term(body))  # noqa: F821


def total(index, stop, body):
    return Binder("sum", index, term(0), term(stop), term(body))  # noqa: F821


def test_the_titles_are_found():
    assert {"B2", "B2b", "B3", "B9", "C5", "C6", "C7", "C8", "L2"} <= {each.id for each in chosen}


@pytest.mark.parametrize("other", [least, total])
def test_it_fails_with_another_function(other):
    survivors = []
    with running(terms.Max, other.__code__):
        for theorem in chosen:
            with suppress(Unproved):
                survivors.append((theorem.id, afresh(theorem).verdict))
    assert not survivors


def test_it_fails_where_the_core_knows_nothing_of_a_maximum(monkeypatch):
    """The max is then an arbitrary function of its entries, to all but the worked examples."""
    greatest = order.greatest

    def nothing(maximum, entry):
        claims = (fact.equation for fact in greatest(maximum, entry))
        return [assume(Supposition(claim, tuple(claim.free))) for claim in claims]

    monkeypatch.setattr(extremes, "greatest", nothing)
    with running(terms.Max, terms.Max.__code__):
        for theorem in (theorem for theorem in chosen if theorem.tie_names):
            with pytest.raises(Unproved, match="an assumption is not stated"):
                assert afresh(theorem).verdict
