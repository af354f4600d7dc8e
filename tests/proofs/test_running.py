"""A step that could take another path on numbers than on symbols is refused."""

import textwrap
from collections import defaultdict

import pytest

from proofs.running import run
from tdref.engines.operations import clip
from tests.proofs.symbols import flag, proves, refused, x


def is_one(number):
    return number == 1


def doubled(number):
    return 2 * number


def step_with(body):
    namespace = {"is_one": is_one, "doubled": doubled, "clip": clip, "THREE": 3}
    namespace["BONUS"] = defaultdict(int, {1: 7})
    exec(f"def step(gamma, ended: bool):\n{textwrap.indent(body, '    ')}", namespace)
    return namespace["step"]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return 7 if gamma == 1 else gamma", "step compares values"),
        ("return gamma if gamma != 1 else 7", "compares values"),
        ("return gamma + (gamma == 1)", "compares values"),
        ("return 7 if gamma in (0, 1) else gamma", "compares values"),
        ("return 7 if gamma is None else gamma", "compares values"),
        ("match gamma:\n    case 1:\n        return 7\nreturn gamma", "compares values"),
        ("match gamma:\n    case float():\n        return 7\nreturn gamma", "compares values"),
        ("return 7 if is_one(gamma) else gamma", "is_one compares values"),
        ("return 7 if isinstance(gamma, float) else gamma", "uses isinstance"),
        ("return gamma + BONUS[gamma]", "uses BONUS"),
        ("return {1: 7}.get(gamma, gamma)", "reads an attribute"),
        ("return 7 if {1} & {gamma} else gamma", "builds a set"),
        ("try:\n    return gamma % 1\nexcept:\n    return gamma", "catches an exception"),
        ("return (lambda: 7 if gamma == 1 else gamma)()", "defines a function"),
        ("from operator import eq\nreturn 7 if eq(gamma, 1) else gamma", "imports a module"),
        ("return gamma if gamma else 7", "branched on a symbol"),
    ],
)
def test_a_branch_on_a_number_is_refused(body, problem):
    with refused(problem):
        run(step_with(body), x, False)


def test_a_branch_in_a_captured_function_is_refused():
    decide = is_one

    def step(gamma):
        return 7 if decide(gamma) else gamma

    with refused("is_one compares values"):
        run(step, x)


def test_arithmetic_flags_and_other_steps_are_run():
    step = step_with("return THREE if ended else doubled(clip(gamma, gamma))")
    assert proves(run(step, x, flag(0)), 3 * flag(0) + 2 * x * (1 - flag(0)))
