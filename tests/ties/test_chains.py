"""Both ends of each classic chain are what tdref's functions return."""

from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.theorems import bellman, chains_bellman, correction
from proofs.theorems.averages import theta
from proofs.theorems.chains_returns import KEPT
from proofs.theorems.notation import V, a, alpha, gamma, k, lam, m, policy, r, s, t
from proofs.theorems.returns import U
from tdref import Transition
from tests.ties.agreement import claim

few = settings(max_examples=8)
rates = st.fractions(0, 1, max_denominator=9)


def numbers(count):
    return st.lists(st.fractions(-9, 9, max_denominator=4), min_size=count, max_size=count)


def assert_ends_are(expected, model, id, title):
    proved = claim(id, title)
    assert model(proved.left) == model(proved.right) == expected, title


@few
@given(numbers(5), numbers(6), rates)
def test_k_step_chain(rewards, critic, discount):
    model = Valuation({r: rewards, V: critic, gamma: discount, t: 1, k: 4})
    for steps, title in enumerate(["One step", "Two steps", "Three steps", "k steps"], start=1):
        advantages = tdref.n_step_advantages(
            rewards, values=critic[:-1], next_values=critic[1:], gamma=discount, n=steps
        )
        assert_ends_are(advantages[1], model, "T1", title)


@settings(max_examples=3)
@given(numbers(7))
def test_ewma_chain(week):
    samples = (week * 15)[:101]
    model = Valuation({theta: samples})
    averages = tdref.ewma(samples, lam=KEPT)
    for title, day in {"Day 100": 100, "Day 99": 99, "Day 98": 98, "Substituted": 100}.items():
        assert_ends_are(averages[day], model, "T2", title)


@few
@given(numbers(5), numbers(5), rates, rates.filter(lambda rate: rate < 1))
def test_gae_chain(rewards, values, discount, decay):
    """After the last reward, every value and so every δ is 0."""
    model = Valuation({r: rewards, V: values, gamma: discount, lam: decay, t: 1})
    options = {"gamma": discount, "lam": decay}
    advantages = tdref.gae(rewards, values=values, next_values=[*values[1:], 0], **options)
    for title in ("Closed form", "Recursion"):
        assert_ends_are(advantages[1], model, "T3", title)


@few
@given(numbers(2), numbers(4), rates, rates)
def test_bellman_chain(rewards, values, discount, chance):
    """Action 0 in state 0 leads to state 1 or 2, where the policy is greedy."""
    next_q, chances = np.reshape(values, (2, 2)), np.array([chance, 1 - chance])
    greedy = next_q.argmax(-1)
    world = bellman.SMALL_MDP | {bellman.states: 3, gamma: discount, s: 0, a: 0}
    world |= {bellman.p: [[[0, *chances]]], bellman.R: [[[0, *rewards]]]}
    world |= {policy: lambda state, action: int(action == greedy[state - 1])}
    world |= {chains_bellman.futures: 2, chains_bellman.chance: lambda *_: Fraction(1, 2)}
    world |= {chains_bellman.on_policy: [[], *next_q.tolist()]}
    # Each next pair has two futures, which earn 1 less and 1 more than its value.
    futures = np.stack([next_q - 1, next_q + 1], axis=-1)
    model = Valuation(world | {chains_bellman.later_return: [[], *futures.tolist()]})
    by_sarsa = tdref.sarsa_targets(rewards, next_q=next_q, next_actions=greedy, gamma=discount)
    by_max = tdref.q_learning_targets(rewards, next_q=next_q, gamma=discount)
    assert_ends_are(chances @ by_sarsa, model, "T4", "Any policy")
    assert_ends_are(chances @ by_max, model, "T4", "A greedy policy")


@few
@given(numbers(2), numbers(3), rates, rates, rates)
def test_back_correction_chain(rewards, values, step_size, discount, decay):
    """Steps 3 and 4 lead through the table's three rows."""
    given = {r: [0, 0, 0, *rewards], correction.q: [0, 0, 0, *values]}
    model = Valuation(given | {alpha: step_size, gamma: discount, lam: decay})
    path = [Transition(row, 0, reward, row + 1, 0) for row, reward in enumerate(rewards)]
    table = [[value] for value in values]
    options = {"transitions": path, "alpha": step_size, "gamma": discount}
    critic = {"values": values[:-1], "next_values": values[1:], "gamma": discount}

    errors, once = tdref.td_errors(rewards, **critic), tdref.sarsa(table, **options)[:, 0]
    two_step = tdref.n_step_advantages(rewards, n=2, **critic)[0]
    # With α = 1, the pair moves by its trace when step 4's error is 1 and step 3's is 0.
    probe = {"transitions": [path[0]._replace(reward=0), path[1]._replace(reward=1)], "alpha": 1}
    for title, expected in {
        "The error of step 3": errors[0],
        "The error of step 4": errors[1],
        "The update of step 3": once[0],
        "The update of step 4": once[1],
        "The two-step error": two_step,
        "The other sign": -two_step,
        "The two-step update": tdref.sarsa(table, n=2, **options)[0, 0],
        "The trace": tdref.sarsa_lambda([[0]] * 3, gamma=discount, lam=decay, **probe)[0, 0],
        "What Sarsa(λ) does": tdref.sarsa_lambda(table, lam=decay, **options)[0, 0],
        "At λ = 1": tdref.sarsa_lambda(table, lam=1, **options)[0, 0],
    }.items():
        assert_ends_are(expected, model, "T5", title)


@few
@given(numbers(6), rates)
def test_return_chain(rewards, discount):
    returns = tdref.discounted_returns(rewards, next_values=[0] * 6, gamma=discount).tolist()
    model = Valuation({r: rewards, U: returns, gamma: discount, t: 1, m: 4})
    for title in ("Two rewards", "Three rewards", "m rewards"):
        assert_ends_are(returns[1], model, "T6", title)
