"""What is shown is what was proved: a display reads back as its term, or it is refused."""

import random
from fractions import Fraction

import pytest

from proofs import (
    THEOREMS,
    Derivation,
    Example,
    FiniteCheck,
    equations_of,
    given_latex,
    latex,
    latex_ranges,
)
from proofs.core.limits import Bounded
from proofs.core.normal import normal
from proofs.core.rules import Supposition
from proofs.core.terms import (
    Function,
    Max,
    Sum,
    Unproved,
    Variable,
    at_most,
    define,
    equal,
    operation,
    term,
)
from proofs.derive import derive, suppose
from proofs.evaluate import Valuation
from proofs.order import below
from proofs.theorem import theorem
from proofs.theorems import advantages, notation
from proofs.theorems.notation import Q, a, actions, gamma, k, r, s, states, t
from tests.proofs.reader import Reader, symbols_of
from tests.proofs.sampling import sampled, theorem_id
from tests.proofs.symbols import N, f, flag, i, j, n, refused, x, y
from tests.proofs.test_normal import random_term


def read_back(value, *context):
    reader = Reader(latex(value), *symbols_of(value, *context))
    return reader.whole(reader.sum)


def values_of(value, models):
    for model in models:
        try:
            yield model(value)
        except (Unproved, ZeroDivisionError):  # An index is negative, or a series is endless.
            yield None


def assert_same(read, value, models):
    if normal(read - value) != 0:
        pairs = [
            p
            for p in zip(values_of(read, models), values_of(value, models), strict=True)
            if p[1] is not None
        ]
        assert pairs and all(left == right for left, right in pairs), latex(value)


def assert_claim_reads_back(claim, context, models):
    text = latex(claim).removesuffix(latex_ranges(claim))
    assert text.isascii() and "#" not in text
    reader = Reader(text, *symbols_of(claim.left, claim.right, *context))
    read = reader.whole(reader.claim)
    if read.right == term(0) != claim.right and claim.right == term(1):  # It has a < or a ≠.
        assert_same(1 - read.left, claim.left, models)
    else:
        assert_same(read.left, claim.left, models)
        assert_same(read.right, claim.right, models)


WITH_CLAIMS = [each for each in THEOREMS if not each.id.startswith("L")]  # L is for a check.


@sampled("shown", WITH_CLAIMS, default=["A4", "A12", "B9", "E5", "S6"], id_of=theorem_id)
def test_all_of_a_theorem_reads_back(shown):
    plain = [Valuation({}, seed=seed) for seed in range(4)]
    for function in shown.definitions:
        for equation in equations_of(function):
            assert_claim_reads_back(equation, (), plain)
    for part in shown.parts:
        if isinstance(part, Derivation):
            context, models = list(part.terms()), [part.model(seed) for seed in range(4)]
            conditions = [c.assumption for c in part.conditions]
            for claim in (
                part.claim,
                *(c.equation for c in conditions if isinstance(c, Supposition)),
            ):
                assert_claim_reads_back(claim, context, models)
            for chain in part.chains:
                for value in (chain.start, *(line.term for line in chain.lines)):
                    assert_same(read_back(value, *context), value, models)
            assert all(latex(condition).isascii() for condition in conditions)
        elif not isinstance(part, FiniteCheck):
            assert_claim_reads_back(part.claim, (), [Valuation(part.given)])
            assert all(text.isascii() and "#" not in text for text in given_latex(part.given))


@pytest.mark.parametrize("shown", THEOREMS, ids=lambda shown: shown.id)
def test_no_claim_prints_as_x_equals_x(shown):
    for claim in shown.statement:
        assert latex(claim.left) != latex(claim.right)


def test_random_terms_read_back():
    compared = 0
    for seed in range(600):
        choose = random.Random(seed).choice
        value = random_term(choose, 1 + seed % 3)
        if seed % 2:  # Arguments and exponents have a printer of their own.
            value = f(choose([value + value, 2 * value - (n - value), value - 3 + 2 * n + 2 * n]))
        models = [Valuation({}, seed=seed + offset) for offset in range(2)]
        expected = list(values_of(value, models))
        if None not in expected:
            assert list(values_of(read_back(value), models)) == expected, (seed, latex(value))
            compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (equations_of(notation.delta)[0], r"\delta_{t} = r_{t} + \gamma V_{t+1} - V_{t}"),
        (advantages.looped(t, N + 1), r"\hat A_{t:t+N+1}"),
        (y - (x - 1), "y - (x - 1)"),
        (1 * x**1 + 0, "x"),
        (Sum(j, n, f(j)) - f(i), r"\left(\sum_{j=0}^{n-1} f(j)\right) - f(i)"),
        (x + Sum(j, n, f(j)) + y, r"x + \left(\sum_{j=0}^{n-1} f(j)\right) + y"),
        (x * -y, "x (-y)"),
        ((x * y) ** (n + 1 - 1), "(x y)^{n}"),
        (f(100 - i), "f(100-i)"),
        (x * Fraction(9, 10) * Fraction(1, 3), r"x \cdot 0.9 \cdot \tfrac{1}{3}"),
        (10**30 + Fraction(1, 10), "1" + "0" * 30 + ".1"),
        (equal(x * (1 / x), 1), r"x \ne 0"),
        (at_most(x, y), r"x \le y"),
        (below(x, y), "x < y"),
        (notation.delta(0).at({gamma: 1}), r"\delta_{0}\big|_{\gamma =1}"),
        (Bounded(notation.delta), r"\sup \lvert \delta_{t} \rvert < \infty"),
        # A range is left out only where the index says what it is.
        (Sum(a, actions, Q(s, a)), r"\sum_{a} Q(s, a)"),
        (Sum(a, actions + 1, Q(s, a)), r"\sum_{a=0}^{|\mathcal A|} Q(s, a)"),
        (Sum(a, actions, Q(s, a), start=1), r"\sum_{a=1}^{|\mathcal A|-1} Q(s, a)"),
        (Max(a, states, Q(s, a)), r"\max_{a<|\mathcal S|} Q(s, a)"),
        (gamma ** (2 * n + 2 * n), r"\gamma^{2 \cdot 2 n}"),
        (equal(0**N, 0), r"0^{N} = 0 \quad (N \ge 1)"),
        (at_most(0, Variable("γ", least=0)), r"0 \le \gamma \quad (\gamma \in \mathbb N)"),
        (Supposition(equal(f(N), 0), (N,)), r"f(N) = 0 \quad \text{for all}\ N \ge 1"),
        (Supposition(equal(f(x), 0), (x,)), r"f(x) = 0 \quad \text{for all}\ x \in \mathbb R"),
    ],
)
def test_printing(item, expected):
    assert latex(item) == expected


def test_a_theorem_says_which_functions_are_flags():
    idempotent = derive("t", equal(flag(n) * flag(n), flag(n)), (..., "a flag"))
    assert theorem("X", "")(lambda: [idempotent]).ranges == [r"b(\cdot) \in \{0, 1\}"]


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (Sum(Variable("k", least=1), n, r(k)), "print alike"),
        (n + Variable("n"), "print alike"),
        (f(n) + Function(f.shown)(n), "print alike"),
        (r(t) + Variable("r_t"), "print alike"),
        (r(0) + Function("r_{0}")(), "print alike"),
        (Variable("f") * (n + 1) + f(n + 1), "print alike"),
        (Variable("δ") + define("δ", (), x)(), "print alike"),
        (Function("c")(n), "hides an argument"),
        (Function("c(#1+#2)")(i, j), "hides an argument"),
        (Variable("x y"), "not one symbol"),
        (Variable("2"), "not one symbol"),
    ],
)
def test_what_could_be_misread_is_refused(value, problem):
    with refused(problem):
        derive("t", equal(value, value), (..., "the same"))
    with refused(problem):
        derive("t", equal(y, y), (y + 0 * value, "a detour"), (..., "and back"))
    hidden = define("D", (), value)()
    with refused(problem):
        assert theorem("X", "")(lambda: [derive("t", equal(hidden, hidden), (..., ""))]).verdict


def test_two_parts_of_a_theorem_cannot_give_a_name_two_meanings():
    parts = [Example("", equal(define("c", (), value)(), value), {}) for value in (1, 2)]
    with refused("print alike"):
        assert theorem("X", "")(lambda: parts).verdict


@pytest.mark.parametrize(
    "claim",
    [
        equal(r(t), 0),
        equal(2 * r(t + 1), 0),
        equal(x, x - r(5)),
        at_most(r(t), 0),
        at_most(0, r(0)),
    ],
)
def test_the_conclusion_cannot_be_assumed_under_another_name(claim):
    condition = suppose("no reward", equal(r(i), 0), for_all=(i,), example={r: []})
    (reward,) = (
        part
        for part in (*claim.left.walk(), *claim.right.walk())
        if getattr(part, "function", 0) is r
    )
    with refused("assumes its conclusion"):
        derive("t", claim, (..., "given", condition.at({i: reward.parts[0]})), given=[condition])


def test_no_example_vouches_for_all_real_numbers():
    """It holds at the whole numbers from 0, and fails at −1."""
    condition = suppose(
        "absurd", equal(operation("min", gamma, 0), 0), for_all=(gamma,), example={}
    )
    with refused("all real numbers"):
        derive("t", equal(y, y), (..., "anything"), given=[condition])


def test_a_condition_is_also_tried_far_from_0():
    condition = suppose("absurd", at_most(n, 9), for_all=(n,), example={})
    with refused("the example does not show"):
        derive("t", equal(y, y), (..., "anything"), given=[condition])
