"""Symbols and shorthands for the tests of the core."""

import pytest

from proofs.core.rules import Supposition, assume, ring
from proofs.core.terms import Function, Unproved, Variable, equal

i, j, n, m = (Variable(name, least=0) for name in "ijnm")
N = Variable("N", least=1)
x, y, q, g = map(Variable, "xyqg")
f, h = Function("f(#1)"), Function("h(#1, #2)")
flag, count = Function("b(#1)", values="flag"), Function("c(#1)", values="natural")


def refused(match=None):
    return pytest.raises(Unproved, match=match)


def proves(left, right, *facts):
    try:
        return bool(ring(equal(left, right), *facts))
    except Unproved:
        return False


def given_that(left, right, *for_all):
    return assume(Supposition(equal(left, right), for_all))
