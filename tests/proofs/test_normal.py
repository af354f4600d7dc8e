"""The normal form has the value of the term, and joins only what is equal."""

import math
import random
from fractions import Fraction

import pytest
import sympy

from proofs.core import normal as core
from proofs.core.terms import (
    ROOT,
    Apply,
    Argmax,
    Function,
    Max,
    Min,
    Product,
    Series,
    Slope,
    Sum,
    Variable,
    define,
    operation,
    previous,
    term,
)
from proofs.evaluate import Valuation
from proofs.running import run
from tdref.engines.affine import clip
from tdref.engines.operations import root
from tdref.maths.steps import gae_step, td_target, token_step
from tests.proofs.symbols import (
    N,
    count,
    f,
    flag,
    g,
    given_that,
    h,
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

windowed = define("w(#1)", (n,), Sum(i, n, q**i * h(i, n)))
chained = Function("r(#1, #2)", (x, N), f(x), q * previous(x + 1) + h(x, N))
spreading = Function("s(#1, #2)", (j, n), f(j), Sum(i, m, h(i, j) * previous(i)))
VARIABLES, FUNCTIONS = (i, j, n, N, x, q), (f, h, flag, count, chained)


def random_term(choose, depth):
    def natural():
        return choose([i, j, n, N, count(i), term(0), term(2), n + 1, i + j, 2 * N - 1, i * n])

    def smaller():
        return random_term(choose, depth - 1)

    def folded(fold):
        return fold(choose([i, j, N]), natural() + choose([0, 0, 1]), smaller())

    leaves = [natural, lambda: choose([x, q, term(-2), term(Fraction(1, 3)), flag(natural())])]
    branches = [
        lambda: operation(choose("+-**"), smaller(), smaller()),
        lambda: operation(choose("+-**"), smaller(), smaller()),
        lambda: operation(choose(["=", "≤", "min"]), natural(), natural()),
        lambda: operation(choose(["≤", "min", "max"]), smaller(), smaller()),
        lambda: operation("if", flag(natural()), smaller(), smaller()),
        lambda: choose([x, x * q, 1 - q, 2 * x * x, term(0), flag(i)]) ** natural(),
        lambda: smaller() / choose([x, term(3), 1 + q * q]),
        lambda: choose([f(smaller()), windowed(natural()), chained(x, natural() + 1)]),
        lambda: folded(choose([Sum, Sum, Product])),
        lambda: Sum(choose([i, j]), natural(), smaller(), start=natural()),
        lambda: choose([Max, Min, Argmax])(choose([i, j]), natural() + 1, smaller()),
        lambda: smaller().at({choose([i, j, n]): natural(), x: natural()}),
    ]
    return choose(branches if depth else leaves)()


def first_greatest(values):
    return values.index(max(values))


def value_of(polynomial, model, indices):
    """A normal form's value, reading each atom as the thing that its label names."""
    if polynomial.is_Rational:
        return Fraction(polynomial.p, polynomial.q)
    if isinstance(polynomial, core.Index):
        return indices[polynomial]

    def values(parts):
        return [value_of(part, model, indices) for part in parts]

    if not isinstance(polynomial, core.Atom):
        combine = {sympy.Add: sum, sympy.Mul: math.prod, sympy.Pow: lambda pair: pow(*pair)}
        return combine[polynomial.func](values(polynomial.args))
    label, *arguments = polynomial.args
    folds = {"sum": sum, "product": math.prod, "max": max, "argmax": first_greatest}
    plain = {"^": pow, "min": min, "1/": lambda v: 1 / Fraction(v), "=": lambda gap: int(gap == 0)}
    plain["≤"] = lambda gap: int(gap >= 0)
    (owner,) = (o for o in (*folds, *plain, *VARIABLES, *FUNCTIONS) if core._label(o) == label)
    if owner in folds:
        index, length, body = arguments
        span = range(int(*values([length])))
        return folds[owner]([value_of(body, model, indices | {index: k}) for k in span])
    if owner in plain:
        return plain[owner](*values(arguments))
    if owner in VARIABLES:
        return model(owner) - (owner.least or 0)
    return model(Apply(owner, tuple(map(term, values(arguments)))))


def test_random_terms_keep_their_value():
    compared = 0
    for seed in range(400):
        choose = random.Random(seed).choice
        value = random_term(choose, 2 + seed % 2)
        given = {name: name.least + choose([0, 0, 1, 2]) for name in (i, j, n, N)}
        model = Valuation(given, seed=seed)
        try:
            expected = model(value)
        except ZeroDivisionError:
            continue
        assert value_of(core.normal(value), model, {}) == expected, seed
        compared += 1
    assert compared > 350


def test_a_power_that_may_be_negative_keeps_its_value():
    assert value_of(core.normal(x ** (n - 1)), Valuation({x: 2, n: 4}), {}) == 8


def same(left, right):
    return operation("=", left, right)


def three_deep(body):
    return Sum(i, n, Max(j, n, Max(m, n, body)))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (-x, 0 - x),
        (1 / term(4) + x / 2, (1 + 2 * x) / 4),
        ((x * y) ** n, x**n * y**n),
        ((x * x) ** (2 * n + 1), x ** (4 * n) * x * x),
        (1**n, 1),
        (x**0, 1),
        (flag(n) * flag(n), flag(n)),
        (same(i, j), same(j, i)),
        (same(i, j) * same(i, j), same(i, j)),
        (same(n, n), 1),
        (same(n + 1, 0) + same(0, n + 1), 0),
        (operation("min", x, x), x),
        (Sum(i, n, x * f(i) + h(i, i)), x * Sum(j, n, f(j)) + Sum(m, n, h(m, m))),
        (Sum(i, n + 1, f(i), start=1), Sum(i, n, f(i + 1))),
        (Sum(i, 0 - n, f(i)), 0),
        (Sum(i, n, f(i) * Sum(j, m, f(j))), Sum(i, n, f(i)) * Sum(i, m, f(i))),
        (Sum(i, n, x ** (i + 1)), x * Sum(i, n, x**i)),
        (Product(i, 0, f(i)), 1),
        (Product(i, n + 1, f(i)), Product(j, n, f(j)) * f(n)),
        (chained(x, N + 1), q * chained(x + 1, N) + h(x, N)),
        (chained(x, 1), f(x)),
        (spreading(j, n + 1), Sum(i, m, h(i, j) * spreading(i, n))),
        (Slope(g, (x + g * y) ** 2), 2 * x * y),
        (Slope(g, Slope(q, g * q)), 1),
        (Slope(g, Sum(i, n, g * f(i))), Sum(i, n, f(i))),
    ],
)
def test_equal(left, right):
    assert proves(left, right)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (0, 1),
        (1, 0),
        (x, y),
        (x ** (n - 1), x**n),
        (Sum(i, n, i * i), Sum(i, n, i)),
        (three_deep(h(h(i, j), m)), three_deep(h(h(j, i), m))),
        (h(x, y), h(y, x)),
        (count(n) * count(n), count(n)),
        (x**n, x**m),
        (x**n, y**n),
        (x**n, x * x ** (n - 1)),
        (x ** (n - 1), y ** (n - 1)),
        (x ** (n - 1), x ** (m - 1)),
        ((x + y) ** n, x**n + y**n),
        ((2 * x) ** n, 2 * x**n),
        (1 / x, 1 / y),
        (same(n, 0), 0),
        (same(0, n), 0),
        (same(x + 1, 0), 0),
        (same(i, j), same(i, n)),
        (operation("min", x, y), x),
        (operation("min", x, y), operation("min", x, q)),
        (operation("min", x, y), operation("min", q, y)),
        (Sum(i, n, f(i)), Sum(i, m, f(i))),
        (Sum(i, n, f(i)), Product(i, n, f(i))),
        (Sum(i, x + 1, f(i)), Sum(i, x, f(i)) + f(x)),
        (Sum(i, n, Sum(j, n, h(i, j))), Sum(i, n, Sum(j, n, h(j, j)))),
        (Sum(i, n, Max(j, m, h(i, j))), Sum(i, n, Max(j, m, h(j, i)))),
        (Product(i, n, x * f(i)), x * Product(i, n, f(i))),
        (Max(i, n, -f(i)), -Max(i, n, f(i))),
        (Max(i, 2, f(i)), f(0) + f(1)),
        (Series(i, f(i)), 0),
        (Series(i, f(i)), Series(i, f(i), start=1)),
        (Series(i, f(i) - f(i + 1)), Series(i, f(i)) - Series(i, f(i + 1))),
        (chained(x, n + 1), q * chained(x + 1, n) + h(x, n)),
        (chained(x, N), chained(x, N).at({q: y})),
    ],
)
def test_not_equal(left, right):
    assert not proves(left, right)


def test_what_follows_from_facts():
    assert proves(x * x, y * y, given_that(x, y))
    assert proves(x * q, 4, given_that(2 * x, 4), given_that(x * q + g, 5), given_that(g, 1))
    assert proves(flag(0), 1, given_that(flag(0) * x, 1))
    assert proves(x * y, 2 * q, given_that(x * x, 2 * q), given_that(x * x + x * y, 4 * q))
    assert proves(x * y, x * q * q, given_that(2 * y, g * g), given_that(g * g, 2 * q * q))


def test_what_does_not_follow_from_facts():
    assert not proves(x, y, given_that(x * x, y * y))
    assert not proves(x, 0, given_that(x * y, 0))
    assert not proves(x, 0, given_that(flag(0) * x, 0))
    assert not proves(x, 0, given_that((1 - flag(0)) * x, 0))
    assert not proves(x, 0, given_that(count(0) * x, x), given_that(count(0) * x, 0 * y + x))
    assert not proves(count(0) * count(0), count(0), given_that(x, y))
    assert not proves(x, 0, given_that(2 * x, y))
    assert not proves(x, 0, given_that(x, x))


def test_only_a_polynomial_has_a_slope():
    for body in (g * f(g), same(g + 1, 0)):
        with refused("only a polynomial"):
            core.normal(Slope(g, body))


def test_terms_stay_as_written():
    assert (2 * x, 2 + x) == (operation("*", 2, x), operation("+", 2, x))
    assert list(Sum(i, n, x, start=m).walk())[1:] == [m, n, x]
    assert (f.formulas, define("d", (x,), y).formulas) == ((), (y,))


def test_substitution_renames_an_index_to_a_name_that_is_not_in_use():
    primed, twice = Variable("i'", least=0), Variable("i''", least=0)
    total = Sum(i, n, x * h(i, primed))
    assert total.free == {n, x, primed}
    assert total.at({x: i}) == Sum(twice, n, i * h(twice, primed))
    assert previous(x).at({x: y}) == previous(y)


def test_a_wrong_number_of_arguments_is_an_error():
    for attempt in (lambda: core.normal(windowed(n, n)), lambda: run(td_target, x, y, g)):
        with pytest.raises(ValueError, match="zip"):
            attempt()


def test_a_step_runs_once_for_each_value_of_a_flag():
    assert proves(run(td_target, x, y, g, flag(0)), x + g * y * (1 - flag(0)))
    assert run(td_target, x, y, g, True) == x
    assert run(gae_step, x, y, g, q, flag(0), True) == x
    assert run(token_step, x, y, g, q, 1, 1, False, output=1) == q
    assert run(token_step, x, y, g, q, 1, 1, flag(0), output=0) == operation("if", flag(0), y, g)
    with refused("not a flag"):
        core.normal(run(td_target, x, y, g, count(0)))


def test_a_row_may_clip_a_term_and_take_its_root():
    assert clip(x, y) == operation("min", x, y)
    assert root(x) == ROOT(x)
    assert not proves(root(x) ** 2, x)


def test_a_flag_is_known_by_a_postponed_annotation_too():
    def either(first, second, chosen: "bool"):
        return first if chosen else second

    assert run(either, x, y, flag(0)) == operation("if", flag(0), x, y)
