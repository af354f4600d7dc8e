"""The optimality equation, checked on small MDPs in exact arithmetic."""

import random
from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import sympy

import tdref
from proofs.core.terms import equal
from proofs.evaluate import Model
from proofs.theorem import Counterexample, Example, Part, check, slip, theorem
from proofs.theorems.bellman import (
    R,
    ends,
    greedy_equation,
    greedy_target,
    over_next_pairs,
    over_next_states,
    p,
    sarsa_target,
)
from proofs.theorems.notation import HALF, Q, a, actions, gamma, policy, s, states

optimality = equal(Q(s, a), over_next_states(greedy_target(Q)))


def random_mdp(seed: int) -> dict[Any, Any]:
    """Two or three states and actions, with rational chances, and some steps that terminate."""
    choose = random.Random(seed).choice
    shape = (size := choose([2, 3])), choose([2, 3]), size

    def table(*entries: Any) -> np.ndarray:
        return np.array([choose(entries) for _ in np.ndindex(shape)], object).reshape(shape)

    odds = table(*map(Fraction, (1, 2, 5)))
    mdp = {states: size, actions: shape[1], gamma: choose([HALF, Fraction(9, 10)])}
    tables = {p: odds / odds.sum(-1, keepdims=True), R: table(-3, 0, 1, 4), ends: table(0, 0, 0, 1)}
    return mdp | {name: values.tolist() for name, values in tables.items()}


def deterministic_values(mdp: dict[Any, Any]) -> Iterator[np.ndarray]:
    """Q of each deterministic policy, by solving its linear system."""
    chance, reward, over = (np.array(mdp[name], object) for name in (p, R, ends))
    mean, onward = (chance * reward).sum(-1), mdp[gamma] * chance * (1 - over)
    for choices in product(range(mdp[actions]), repeat=mdp[states]):
        taken = range(mdp[states]), choices
        system = sympy.eye(mdp[states]) - sympy.Matrix(onward[taken])
        values = system.LUsolve(sympy.Matrix(mean[taken]))
        yield mean + onward @ np.array([Fraction(value.p, value.q) for value in values])


@theorem(
    "B2b",
    "The best policy's values solve the optimality equation",
    about=[tdref.q_learning_targets],
    ties=["test_optimal_values_are_the_mean_greedy_target"],
)
def optimal_values() -> list[Part]:
    """On each of 12 MDPs, every deterministic policy is evaluated exactly. One of them is at
    least as good as all others everywhere, and only its values solve the equation."""
    attained, solves = [], []
    for mdp in map(random_mdp, range(12)):
        tables = list(deterministic_values(mdp))
        highest = np.max(tables, axis=0)
        are_best = [bool((table == highest).all()) for table in tables]
        attained.append((any(are_best), True))
        for table, is_best in zip(tables, are_best, strict=True):
            model = Model(mdp | {Q: table.tolist()})
            pairs = np.ndindex(table.shape)
            solves.append(
                (all(model.satisfies(optimality, {s: i, a: j}) for i, j in pairs), is_best)
            )
    return [
        Example("The equation, in a world of one state", optimality, ONE_STATE | {a: 0}),
        check("One policy is best in every state", attained),
        check("A policy's values solve the equation exactly if it is best", solves),
    ]


ONE_STATE = {states: 1, actions: 2, gamma: HALF, p: [[[1], [1]]], R: [[[0], [1]]], ends: []}
ONE_STATE |= {Q: [[1, 2]], s: 0}


@slip("S9", "Q* bootstraps from any next action", corrected_by=greedy_equation)
def any_next_action() -> list[Part]:
    """The next action must be greedy. With one state, rewards 0 and 1, and γ = ½, Q* is [1, 2]."""
    return [
        *(Example(f"Q* at action {i}", optimality, ONE_STATE | {a: i}) for i in (0, 1)),
        Counterexample(
            "The worse action next",
            equal(Q(s, a), over_next_pairs(sarsa_target(Q))),
            ONE_STATE | {a: 0, policy: [[1, 0]]},
        ),
    ]
