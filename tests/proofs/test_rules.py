"""Each rule accepts its sound use and refuses the unsound ones."""

import copy
import dataclasses
from fractions import Fraction
from types import SimpleNamespace

import pytest

from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import (
    Fact,
    Supposition,
    assume,
    induct,
    inside,
    join,
    limit,
    ring,
    where_equal,
)
from proofs.core.terms import (
    Function,
    Sum,
    Variable,
    define,
    equal,
    operation,
    previous,
    term,
)
from tests.proofs.symbols import (
    N,
    count,
    f,
    flag,
    g,
    given_that,
    i,
    j,
    m,
    n,
    proves,
    q,
    refused,
    x,
    y,
)

TRUE = ring(equal(x, x))


def test_only_the_rules_make_or_change_a_fact():
    false = equal(0, 1)
    for attempt in (
        lambda: Fact(false, frozenset()),
        lambda: setattr(TRUE, "equation", false),
        lambda: delattr(TRUE, "assumptions"),
        lambda: type("Mine", (Fact,), {}),
        lambda: copy.copy(TRUE),
    ):
        with refused("only the rules"):
            attempt()


def test_a_look_alike_cannot_be_cited():
    fake = SimpleNamespace(equation=equal(x, y), assumptions=frozenset())
    for attempt in (
        lambda: ring(equal(x, y), fake),
        lambda: join(TRUE, fake),
        lambda: join(fake, ring(equal(y, y))),
        lambda: inside(x, x, fake),
        lambda: limit(fake, n),
        lambda: induct(Supposition(equal(x, y)), n, fake, fake),
        lambda: Fact.at(fake, {}),
    ):
        with refused("only a fact"):
            attempt()


def test_terms_and_assumptions_cannot_be_changed():
    terms = term(1), x, x + 1, f(x), Sum(i, n, x), previous(), f, equal(x, y)
    for item in (*terms, Supposition(equal(x, y)), InUnitInterval(q, True), Bounded(f)):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(item, dataclasses.fields(item)[0].name, None)


def test_every_rule_keeps_the_assumptions():
    first, second = given_that(x, y), given_that(y, g)
    both = first.assumptions | second.assumptions
    assert len(both) == 2
    joined = join(first, second)
    assert (joined.equation, joined.assumptions) == (equal(x, g), both)
    for fact in (ring(equal(x, g), first, second), joined.at({n: 0}), limit(joined, n)):
        assert fact.assumptions == both
    assert inside(f(q), q, joined).assumptions == both
    bound = InUnitInterval(q, True)
    assert limit(joined, n, bound).assumptions == both | {bound}


def test_equations_must_meet_to_be_joined():
    with refused("do not meet"):
        join(TRUE, ring(equal(y, y)))


def test_equal_things_may_be_exchanged():
    assert inside(f(q), q, given_that(x, y)).equation == equal(f(x), f(y))
    same = operation("=", i, j)
    assert where_equal(f(n), n, i, j).equation == equal(same * f(i), same * f(j))


@pytest.mark.parametrize(
    "value",
    [
        -1,
        n - 1,
        x,
        f(n),
        term(1) / 2,
        n * x,
        n - m,
        1 / n,
        x**n,
        x**y,
        operation("min", x, n),
        Sum(i, n, f(i)),
    ],
)
def test_only_a_natural_number_stands_for_one(value):
    with refused("whole number"):
        ring(equal(n, n)).at({n: value})
    assert TRUE.at({x: value}).equation == equal(value, value)


def test_natural_expressions_stand_for_a_natural_number():
    for value in (0, N - 1, n * m + 2, count(x), flag(x)):
        assert ring(equal(n, n)).at({n: value}).equation == equal(value, value)


def test_what_an_assumption_fixes_stays_fixed():
    with refused("this very n"):
        given_that(f(n), 0).at({n: 1})
    with refused("this very n"):
        given_that(0, f(n)).at({n: 1})
    assert given_that(f(n), 0, n).at({n: 1}).equation == equal(f(1), 0)


def test_a_variable_inside_a_definition_is_fixed_or_substituted_too():
    scaled = define("s(#1)", (n,), q * f(n))
    assert proves(scaled(n).at({q: 2}), 2 * f(n))
    with refused("this very q"):
        given_that(scaled(n), 0, n).at({q: 1})
    with refused("this very q"):
        limit(TRUE, n, Bounded(scaled)).at({q: 1})


def test_each_variable_inside_a_definition_is_an_argument_of_its_own():
    line = define("l(#1)", (n,), x * n + y)
    assert line.implicit == (x, y)
    assert proves(line(3).at({x: 2, y: 1}), 7)


def counting(for_all=(), *, in_base=(), in_step=()):
    claim = equal(Sum(i, n, x), n * x)
    hypothesis = Supposition(claim, for_all)
    base = ring(claim.at({n: 0}), *in_base)
    return hypothesis, base, ring(claim.at({n: n + 1}), assume(hypothesis), *in_step)


def test_induction_discharges_its_hypothesis_and_no_other():
    first, second = given_that(y, 1), given_that(g, 1)
    hypothesis, base, step = counting((x,), in_base=[first], in_step=[second])
    fact = induct(hypothesis, n, base, step)
    assert fact.equation == hypothesis.equation
    assert fact.assumptions == first.assumptions | second.assumptions


def test_an_assumption_that_is_made_twice_is_kept():
    shared, bound = given_that(y, 1), InUnitInterval(q, True)
    hypothesis, base, step = counting(in_base=[shared], in_step=[shared])
    assert induct(hypothesis, n, base, step).assumptions == shared.assumptions
    assert limit(limit(TRUE, n, bound), m, bound).assumptions == {bound}


def test_induction_needs_its_own_base_and_step():
    hypothesis, base, step = counting()
    with refused("not the base case"):
        induct(hypothesis, n, ring(hypothesis.equation.at({n: 1})), step)
    with refused("not the inductive step"):
        induct(hypothesis, n, base, assume(hypothesis))


def test_the_hypothesis_cannot_be_used_at_the_next_number():
    hypothesis, base, step = counting((n,))
    with refused("one fixed natural"):
        induct(hypothesis, n, base, step)
    with refused("this very n"):
        assume(counting()[0]).at({n: n + 1})


def test_the_base_case_cannot_use_the_hypothesis():
    hypothesis, _, step = counting()
    with refused("this very n"):
        induct(hypothesis, n, counting(in_base=[assume(hypothesis)])[1], step)


@pytest.mark.parametrize("fixed", [n, x])
def test_induction_cannot_generalise_what_an_assumption_fixes(fixed):
    hypothesis, base, step = counting((x,), in_step=[given_that(f(fixed), 0)])
    with refused("this very"):
        induct(hypothesis, n, base, step)


def test_there_is_no_induction_or_limit_along_the_reals():
    with refused("one fixed natural"):
        induct(Supposition(equal(y, y)), x, TRUE, TRUE)
    with refused("along a natural"):
        limit(TRUE, y)


def test_a_limit_needs_the_equation_at_every_n():
    with refused("this very n"):
        limit(given_that(x, q**n), n, InUnitInterval(q, True))


def test_a_definition_cannot_be_inconsistent():
    with refused("repeated"):
        define("d", (x, x), x)
    with refused("needs a natural"):
        Function("d", (n, x), term(0), previous(n) + 1)
    for circular in (define("d", (n,), previous() + 1), Function("d", (n,), previous(), term(0))):
        with refused("no meaning"):
            ring(equal(circular(0), 0))


@pytest.mark.parametrize(
    "formula", [term(-1), term(1) / 2, f(n), x, 1 + f(n), count(n) - 1, term(Fraction(1, 2))]
)
def test_a_definition_cannot_claim_natural_values_falsely(formula):
    for body, step in ((formula, term(0)), (term(0), formula)):
        with refused("values are natural"):
            Function("d", (n,), body, step, values="natural")


def test_a_definition_may_show_that_it_counts_but_never_that_it_is_a_flag():
    total = Function("d", (n,), term(0), previous() + count(n) + 1, values="natural")
    assert ring(equal(m, m)).at({m: total(n)})
    with refused("values are flag"):
        Function("d", (n,), term(0), previous() + 1, values="flag")


def test_things_with_one_name_are_not_confused():
    assert not proves(f(n), Function(f.shown)(n))
    assert not proves(n, Variable("n"))
