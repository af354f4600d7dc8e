"""`check` on turn-level GAE, and on n-step returns with an n for each row."""

import numpy as np
import pytest

from tests.acceptance.subjects import SLOW, verdict


def by_flags(rewards, values, mask, turn_starts, gamma, lam):
    advantages, reward, tokens = np.zeros_like(rewards), 0.0, []
    running = next_value = 0.0
    for token in np.flatnonzero(mask)[::-1]:
        reward, tokens = reward + float(rewards[token]), [*tokens, token]
        if turn_starts[token]:
            running = reward + gamma * next_value - values[token] + gamma * lam * running
            advantages[tokens], next_value, reward, tokens = running, values[token], 0.0, []
    return advantages


def by_runs(rewards, values, loss_mask, discount, gae_lambda):
    starts = loss_mask & ~np.append(False, loss_mask[:-1])
    return by_flags(rewards, values, loss_mask, starts, discount, gae_lambda)


@pytest.mark.parametrize("subject", [by_flags, pytest.param(by_runs, marks=SLOW)])
def test_turns_may_be_given_by_flags_or_by_the_mask_alone(subject):
    report = verdict(subject, "turn_gae", max_steps=24)
    assert report.passed, report
    assert any("no `turn_ids`" in limit for limit in report.not_covered) == (subject is by_runs)


@SLOW
def test_rewards_of_masked_tokens_are_not_zero_in_the_cases():
    def subject(rewards, values, mask, turn_starts, gamma, lam):
        return mask * by_flags(rewards, values, mask | True, turn_starts, gamma, lam)

    report = verdict(subject, "turn_gae", max_steps=8)
    assert (report.counterexample.kind, report.faults) == ("formula", [])


def n_step(rewards, next_values, terminated, truncated, gamma, n, exponent):
    returns = []
    for start in range(len(rewards)):
        total, last = 0.0, start
        for last in range(start, min(start + n[start], len(rewards))):
            total += gamma ** (last - start) * float(rewards[last])
            if terminated[last] or truncated[last]:
                break
        discount = gamma ** exponent(last - start + 1, n[start], n)
        returns.append(total + discount * next_values[last] * (not terminated[last]))
    return returns


def check_n_step(lengths=np.copy, exponent=lambda summed, own_n, n: summed):
    def subject(rewards, next_values, terminated, truncated, gamma, n):
        return n_step(rewards, next_values, terminated, truncated, gamma, lengths(n), exponent)

    return verdict(subject, "n_step_returns", per_step="n", max_steps=24)


def test_right_code_with_an_n_for_each_row_passes():
    report = check_n_step()
    assert report.passed, report
    assert "gamma for each step (see per_step)" in report.not_covered


@pytest.mark.parametrize(
    "lengths",
    [
        pytest.param(lambda n: np.full_like(n, n.max()), id="largest"),
        pytest.param(lambda n: np.full_like(n, n[0]), id="first", marks=SLOW),
        pytest.param(lambda n: np.roll(n, 1), id="previous", marks=SLOW),
    ],
)
def test_the_n_of_another_row_is_a_mismatch(lengths):
    report = check_n_step(lengths)
    assert (report.counterexample.kind, report.faults) == ("formula", []), report
    assert "n" in report.counterexample.shown_arrays


@SLOW
@pytest.mark.parametrize(
    ("exponent", "faults"),
    [
        (lambda summed, own_n, n: 1, ["n-step-gamma-not-powered"]),
        (lambda summed, own_n, n: own_n, ["n-step-short-window-discount"]),
    ],
)
def test_faults_keep_their_names_with_an_n_for_each_row(exponent, faults):
    assert check_n_step(exponent=exponent).faults == faults
