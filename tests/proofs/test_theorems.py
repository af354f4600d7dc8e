"""Every theorem holds, is not vacuous, and stops holding when it is changed."""

import re
from dataclasses import replace
from itertools import chain, islice, permutations, product

import pytest

import tdref
from proofs import THEOREMS, Derivation, Unproved, sides
from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import ring
from proofs.core.terms import Binder, Number, Operation, equal
from proofs.evaluate import SERIES_HEAD
from proofs.order import below, in_range, related
from proofs.theorem import ROOT
from proofs.theorems import policies
from proofs.theorems.notation import actions, gamma, lam


def expected_verdict(theorem):
    """An id says what it is: S for a slip, L for a check, and any other letter for a proof."""
    return {"S": "refuted", "L": "checked"}.get(theorem.id[0], "proved")


def each(*verdicts):
    chosen = [theorem for theorem in THEOREMS if expected_verdict(theorem) in verdicts]
    return pytest.mark.parametrize("theorem", chosen, ids=lambda theorem: theorem.id)


def derivations(theorem):
    return [part for part in theorem.parts if isinstance(part, Derivation)]


def test_every_theorem_in_the_source_is_found():
    sources = (path.read_text("utf-8") for path in ROOT.glob("proofs/theorems/*.py"))
    ids = [id for source in sources for id in re.findall(r'@(?:theorem|slip)\(\s*"(\w+)"', source)]
    assert sorted(ids) == sorted(theorem.id for theorem in THEOREMS)


@each("proved", "refuted", "checked")
def test_theorem(theorem):
    assert theorem.verdict == expected_verdict(theorem)
    assert theorem.summary and theorem.about
    assert bool(theorem.ties) == (theorem.verdict == "proved")


def test_every_reference_function_has_a_theorem():
    public = (
        getattr(tdref, name) for name in tdref._MODULE_OF if "maths" in tdref._MODULE_OF[name]
    )
    covered = {function for theorem in THEOREMS for function in theorem.about}
    assert set(public) - covered == {tdref.Transition}


NEAR_INDICES, FAR_INDICES = 3, (4, 7, 12)


def meets(model, assumption):
    """At some indices. Each derivation shows for itself that its witness does so at all."""
    if isinstance(assumption, InUnitInterval):
        return model.satisfies(assumption.equation)
    if isinstance(assumption, Bounded):
        return not any(model(assumption.function(SERIES_HEAD + later)) for later in FAR_INDICES)
    names = assumption.for_all
    near = product(*(range(name.least, NEAR_INDICES) for name in names))
    points = {*near, *permutations(FAR_INDICES, len(names))}
    return all(
        model.satisfies(assumption.equation, dict(zip(names, point, strict=True)))
        for point in points
    )


def meets_all(model, derivation):
    return all(meets(model, condition.assumption) for condition in derivation.conditions)


def moves_of(chain):
    above = [chain.start, *(line.term for line in chain.lines)]
    return (
        related(a, line.relation, line.term) for a, line in zip(above, chain.lines, strict=False)
    )


@each("proved", "refuted")
def test_every_line_holds_at_numbers(theorem):
    """The evaluator shares nothing with the core, so this would catch an unsound rule."""
    for derivation in derivations(theorem):
        for model in map(derivation.model, range(4)):
            assert meets_all(model, derivation), derivation.title
            assert model.satisfies(derivation.claim), derivation.title
            for move in (move for each in derivation.chains for move in moves_of(each)):
                assert model.satisfies(move), derivation.title


def perturbed(term):
    """The term with one sign, number, index or bound changed."""
    match term:
        case Operation("+" | "-" as sign, arguments):
            yield Operation("-" if sign == "+" else "+", arguments)
        case Binder("sum" | "product"):
            yield replace(term, stop=term.stop + 1)
    if isinstance(term, Binder):
        yield from (replace(term, body=body) for body in perturbed(term.body))
    elif not term.parts:
        yield term + 1
    else:
        for place, part in enumerate(term.parts):
            before, after = term.parts[:place], term.parts[place + 1 :]
            yield from (replace(term, arguments=(*before, new, *after)) for new in perturbed(part))


def has_counterexample(claim, derivation, models):
    for model in models:
        try:
            if not model.satisfies(claim):
                return meets_all(model, derivation)
        except (Unproved, ZeroDivisionError):
            continue  # The change made an index negative, or a series diverge.
    return False


def assert_false_claims_are_rejected(derivation, count):
    left, relation, right = sides(derivation.claim)
    models = [derivation.model(seed) for seed in range(12)]
    # A maximum, or an inequality with room to spare, may survive every small change.
    rights = chain(islice(perturbed(right), 40), [right - 100])
    changed = (related(left, relation, other) for other in rights)
    false = list(islice((c for c in changed if has_counterexample(c, derivation, models)), count))
    assert false, derivation.title
    for wrong in false:
        with pytest.raises(Unproved):
            derivation.retry(wrong)


@each("proved")
def test_a_perturbed_result_is_false_and_rejected(theorem):
    assert_false_claims_are_rejected(theorem.results[0], count=1)


@pytest.mark.slow
@each("proved", "refuted")
def test_every_perturbed_claim_is_false_and_rejected(theorem):
    for derivation in derivations(theorem):
        assert derivation.retry(derivation.claim).claim == derivation.claim
        assert_false_claims_are_rejected(derivation, count=3)


@each("refuted")
def test_a_slip_is_false_and_rejected(theorem):
    assert theorem.corrected_by.verdict == "proved"
    for counterexample in theorem.counterexamples:
        left, right = counterexample.sides
        assert left != right and not isinstance(left - right, float)
        if theorem.id != "S1":  # A hundred steps on symbols add nothing here.
            with pytest.raises(Unproved, match="the two sides differ"):
                ring(counterexample.claim, *(result.fact for result in theorem.results))


def cancels(divisor, assumption):
    """A condition says that it is not 0, or that it is positive, or that what it counts exists."""
    if isinstance(assumption, InUnitInterval):
        # A14 shows that γλ is below 1 if either factor is.
        is_decay = divisor == 1 - gamma * lam and assumption.variable in (gamma, lam)
        return assumption.strict and (is_decay or divisor == 1 - assumption.variable)
    grounds = [equal(divisor * (1 / divisor), 1), below(0, divisor), in_range(0, divisor)]
    if divisor == policies.ties():  # C6 shows that it is 1 or more.
        grounds.append(in_range(0, actions))
    return getattr(assumption, "equation", None) in grounds


@each("proved", "refuted")
def test_no_claim_divides_by_what_may_be_zero(theorem):
    for derivation in derivations(theorem):
        for term in derivation.claim.right.walk():
            if isinstance(term, Operation) and term.symbol == "/":
                divisor = term.arguments[1]
                assert isinstance(divisor, Number) or any(
                    cancels(divisor, c.assumption) for c in derivation.conditions
                )


def test_no_proof_reaches_behind_the_rules():
    """Python cannot hide a name, so this is what keeps the core's constructor private."""
    for path in ROOT.glob("proofs/**/*.py"):
        if path.parent.name != "core":
            words = (
                "import _fact",
                "._fact",
                " _fact(",
                "__new__",
                "__setattr__",
                "__dict__",
                "vars(",
            )
            assert not [word for word in words if word in path.read_text("utf-8")], path
