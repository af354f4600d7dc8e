"""The targets of critics, of Q(λ) and of distributions are the values of the proved expressions."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.predictions import Given, predict
from proofs.theorems import bootstraps, distributions, entropy
from proofs.theorems.notation import actions, gamma, i, j, n, r, t, terminated
from tdref.strategies import arguments_for, exact, rates, tables
from tests.ties import next_values
from tests.ties.agreement import assert_all_paths_give, bounds, by_sequence, claim

few = settings(max_examples=12)


def one_row(reward, discount, ended):
    case = {"rewards": np.array([reward]), "gamma": discount, "terminated": np.array([ended])}
    return case, exact({r: [float(reward)], gamma: discount, terminated: [ended], t: 0})


@pytest.mark.slow
@few
@given(tables((5,)), rates(), rates(), st.booleans())
def test_critics(numbers, discount, heat, ended):
    case, values = one_row(numbers[0], discount, ended)
    case["next_critics"], log_probs = numbers[None, 2:], numbers[1:2]
    given = {bootstraps.critic: case["next_critics"].tolist(), bootstraps.critics: 3}
    given |= {bootstraps.log_prob: log_probs.tolist(), bootstraps.temperature: heat}
    model, soft = (
        Valuation(values | exact(given)),
        {"next_log_probs": log_probs, "temperature": heat},
    )
    for title, function, more in [
        ("TD3", tdref.td3_targets, {}),
        ("SAC", tdref.sac_targets, soft),
        ("At temperature 0", tdref.sac_targets, soft | {"temperature": 0.0}),
        *[("A terminal row", tdref.sac_targets, soft)] * ended,
    ]:
        assert_all_paths_give([model(claim("E1", title))], function, case | more)
    for critic in range(3):
        own = case | {"next_critics": case["next_critics"][:, [critic]]}
        targets = tuple(tdref.td3_targets(**exact(each))[0] for each in (case, own))
        assert bounds(claim("E1", "No critic's own target is lower"), model, {j: critic}) == targets


@pytest.mark.slow
@few
@given(arguments_for(tdref.sac_targets))
def test_a_window_of_soft_values(case):
    def targets(next_critics, next_log_probs, temperature, **lists):
        given = {bootstraps.critic: next_critics, bootstraps.critics: len(next_critics[0])}
        model = Valuation(
            given | {bootstraps.log_prob: next_log_probs, bootstraps.temperature: temperature}
        )
        values = [model(bootstraps.soft, {t: row}) for row in range(len(next_critics))]
        return predict(tdref.n_step_returns, next_values=values, **lists)

    assert_all_paths_give(by_sequence(targets, case), tdref.sac_targets, case)


@few
@given(tables((2, 4)), rates(), rates())
def test_soft_return(numbers, discount, heat):
    """A critic that holds the next step's soft return makes SAC's target this step's."""
    (rewards, log_probs), options = exact(numbers), exact({"gamma": discount, "temperature": heat})
    given = {r: rewards.tolist(), bootstraps.log_prob: log_probs.tolist()}
    model = Valuation(given | exact({gamma: discount, bootstraps.temperature: heat}))
    later = 0
    for steps, step in enumerate(reversed(range(4))):
        (later,) = tdref.sac_targets(
            rewards[[step]], next_critics=[[later]], next_log_probs=log_probs[[step]], **options
        )
        assert later == model(claim("B15", "The soft return"), {t: step, n: steps})


@few
@given(tables((2, 3)), rates(), rates())
def test_mean_bonus(numbers, discount, heat):
    (worths, logits), reward = numbers, 1.5
    log_chances = logits / 8 - np.log(np.exp(logits / 8).sum())
    chances = exact(np.exp(log_chances)) / exact(np.exp(log_chances)).sum()
    case = {"next_critics": worths[:, None], "next_log_probs": log_chances, "temperature": heat}
    targets = tdref.sac_targets(**exact(case | {"rewards": np.full(3, reward), "gamma": discount}))
    given = {entropy.worth: worths.tolist(), entropy.log_chance: log_chances.tolist(), r: [reward]}
    given |= {gamma: discount, bootstraps.temperature: heat, actions: 3, t: 0}
    model = Valuation(exact(given) | {entropy.chance: chances.tolist()})
    assert chances @ targets == model(claim("B15", "The mean target"))


@pytest.mark.slow
@few
@given(arguments_for(tdref.q_lambda_returns))
def test_q_lambda(case):
    def predicted(title):
        def rows(next_q, **lists):
            given = Given(**lists)
            given.model = Valuation(
                given.values | {bootstraps.next_q: next_q, actions: len(next_q[0])}
            )
            return given.at_rows(claim("E2", title))

        return by_sequence(rows, case)

    del case["legal"]
    assert_all_paths_give(predicted("Q(λ)"), tdref.q_lambda_returns, case)
    assert_all_paths_give(predicted("λ = 0"), tdref.q_lambda_returns, case | {"lam": 0.0})


@pytest.mark.slow
@settings(max_examples=25)
@given(
    tables(()), rates(), st.booleans(), st.permutations([0, 1, 3, 4]), st.permutations([1, 1, 2, 4])
)
def test_categorical(reward, discount, ended, first, second):
    case, values = one_row(reward / 2, discount, ended)
    atoms, masses = np.array([-4, -1, 0.5, 3]), np.array([first, second]) / 8
    chosen = next_values.scored_pick(exact((masses @ atoms).tolist()), masses.tolist())
    model = Valuation(
        values | exact({distributions.z: atoms.tolist(), distributions.p: chosen, n: 3})
    )
    expected = [[model(distributions.projected(i), {i: atom}) for atom in range(4)]]
    case |= {"next_probs": masses[None], "atoms": atoms}
    assert_all_paths_give(expected, tdref.categorical_targets, case)

    (result,) = tdref.categorical_targets(**exact(case))
    assert result.sum() == model(claim("E3", "The mass"))
    assert result @ exact(atoms) == model(claim("E3", "The mean"))
    if all(-4 <= model(distributions.place(atom)) <= 3 for atom in range(4)):
        assert result @ exact(atoms) == model(claim("E3", "The mean, with no clamping"))


@pytest.mark.slow
@few
@given(tables((3, 4)), tables(()), rates(), st.booleans())
def test_quantile_targets(quantiles, reward, discount, ended):
    case, values = one_row(reward, discount, ended)
    given = {distributions.quantile: [quantiles.tolist()], distributions.size: 4, actions: 3}
    model, case = Valuation(values | exact(given)), case | {"next_quantiles": quantiles[None]}
    expected = [[model(distributions.target(0, place)) for place in range(4)]]
    assert_all_paths_give(expected, tdref.quantile_targets, case)
    assert tdref.quantile_targets(**exact(case)).sum() / 4 == model(claim("E4", "The mean target"))


@few
@given(tables((3,)), tables((5,)))
def test_quantile_loss(estimates, targets):
    """At κ = 0 the loss is the weighted absolute error. No target equals an estimate."""
    quantiles = torch.tensor(estimates[None] + 1 / 7, requires_grad=True)
    loss = tdref.quantile_loss(quantiles, targets=torch.tensor(targets[None]), kappa=0)
    loss.backward()
    total, pulls = 0, []
    for place, estimate in enumerate(quantiles[0].tolist()):
        given = {distributions.is_below: (targets < estimate).tolist(), distributions.size: 5}
        model = Valuation(given | {distributions.tau: Fraction(2 * place + 1, 6)})
        weights = [model(claim("E4", "A target's weight"), {j: target}) for target in range(5)]
        total += np.array(weights, float) @ abs(targets - estimate) / 5
        pulls.append(float(model(claim("E4", "The pull on an estimate"))) / 5)
    np.testing.assert_allclose([loss.item(), *-quantiles.grad[0]], [total, *pulls], 1e-12, 1e-12)
