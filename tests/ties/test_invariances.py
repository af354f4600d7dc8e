"""What the theorems say changes nothing, changes nothing in tdref."""

from fractions import Fraction

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.theorems import baselines
from proofs.theorems.notation import N, Q, actions, b, k, m, n, policy, s, t
from tdref.strategies import arguments_for, exact, rollouts, tables
from tests.ties.agreement import assert_all_paths_give, claim, converted, given_lists

few = settings(max_examples=12)


@few
@given(arguments_for(tdref.gae_from_td_errors, per_step=True, max_batch_axes=0), st.data())
def test_blocks(case, data):
    """Wherever the rows are cut, the blocks give what the scans give."""
    model, rows = given_lists(case).model, len(case["td_errors"])
    by_blocks, by_groups = [], []
    for row in range(rows):
        first, second = sorted(data.draw(st.integers(0, rows - row - 1)) for _ in range(2))
        by_blocks.append(
            model(claim("A10", "A block is affine"), {t: row, m: first, N: rows - row - first})
        )
        sizes = {t: row, m: first, n: second - first, k: rows - row - second}
        by_groups.append(model(claim("A10", "Either grouping"), sizes))
    assert by_blocks == by_groups
    assert_all_paths_give(by_blocks, tdref.gae_from_td_errors, case)
    doubled = tdref.gae_from_td_errors(**converted(case, torch.tensor), differentiable=True)
    np.testing.assert_allclose(doubled, np.array(by_blocks, float), rtol=0, atol=1e-11)

    # A block's slope is what it makes of a carry of 1, and its offset what it makes of 0.
    sizes, case = {t: 0, m: rows // 2, n: rows - 1 - rows // 2}, exact(case)
    for title, errors in [
        ("Slopes compose", [*[0] * (rows - 1), 1]),
        ("Offsets compose", [*case["td_errors"][:-1], 0]),
    ]:
        result = tdref.gae_from_td_errors(**case | {"td_errors": list(map(Fraction, errors))})
        assert model(claim("A10", title), sizes) == result[0]


@few
@given(rollouts(one_critic=False, max_batch_axes=0), st.data())
def test_shaping(case, data):
    here, there = data.draw(tables((2, len(case["rewards"]))))
    given = given_lists(case)
    potentials = {baselines.potential: here.tolist(), baselines.next_potential: there.tolist()}
    given.model = Valuation(given.values | exact(potentials))
    expected = given.at_rows(claim("A11", "GAE with shaped rewards"))
    assert_all_paths_give(expected, tdref.gae, case)

    case, here, there = exact(case), exact(here), exact(there)
    rewards = case["rewards"] + case["gamma"] * ~case["terminated"] * there - here
    critic = {"values": case["values"] - here, "next_values": case["next_values"] - there}
    assert tdref.gae(**case | critic | {"rewards": rewards}).tolist() == expected

    ends = {name: case[name] for name in ("terminated", "truncated")}
    errors = tdref.n_step_advantages(**{name: v for name, v in case.items() if name != "lam"}, n=1)
    rate = case["gamma"] * case["lam"]
    returns = tdref.discounted_returns(errors, next_values=0 * errors, gamma=rate, **ends)
    assert returns.tolist() == given.at_rows(claim("A11", "The return of rewards shaped by V"))


@few
@given(tables((3, 4)))
def test_baseline(numbers):
    """Each action ends the task, so its TD error is its value less the baseline."""
    logits, values = torch.tensor(numbers[0] / 4, requires_grad=True), numbers[1]
    level = np.full(4, numbers[2, 0])
    errors = tdref.td_errors(
        values, values=level, next_values=level, gamma=1, terminated=[True] * 4
    )
    chances = logits.softmax(0).detach()
    (chances * logits.log_softmax(0) * torch.tensor(errors)).sum().backward()

    shares = exact(chances.numpy())
    given = {policy: [(shares / shares.sum()).tolist()], Q: [values.tolist()], actions: 4, s: 0}
    model = Valuation(exact(given | {baselines.baseline: level.tolist()}))
    proved = [model(claim("B12", "The gradient with a baseline"), {b: i}) for i in range(4)]
    np.testing.assert_allclose(logits.grad, np.array(proved, float), rtol=0, atol=1e-11)
