"""What each estimator does at one row: which steps it calls, and what it carries onward.

A row function takes the row's numbers, its two flags and what the row visited before it left.
It returns the row's results, and what to carry.
"""

from typing import Any, TypeAlias

from tdref.maths import steps
from tdref.maths.cells import clip
from tdref.maths.compiled import step

Numbers: TypeAlias = tuple[Any, ...]
Outcome: TypeAlias = tuple[Numbers, Numbers]


@step
def td_error_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, value, next_value, gamma = row
    return (steps.td_error(reward, value, next_value, gamma, terminated),), carry


@step
def return_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, next_value, gamma = row
    result = steps.return_step(reward, next_value, carry[0], gamma, terminated, truncated)
    return (result,), (result,)


@step
def advantage_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, next_value, value, gamma = row
    _, carry = return_row((reward, next_value, gamma), terminated, truncated, carry)
    return (steps.error(carry[0], value),), carry


@step
def lambda_return_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, next_value, gamma, lam = row
    result = steps.lambda_return_step(
        reward, next_value, carry[0], gamma, lam, terminated, truncated
    )
    return (result,), (result,)


@step
def error_sum_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    delta, gamma, lam = row
    advantage = steps.gae_step(delta, carry[0], gamma, lam, terminated, truncated)
    return (advantage,), (advantage,)


@step
def gae_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, value, next_value, gamma, lam = row
    delta = steps.td_error(reward, value, next_value, gamma, terminated)
    return error_sum_row((delta, gamma, lam), terminated, truncated, carry)


@step
def ewma_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    sample, lam = row
    average = steps.ewma_step(sample, carry[0], lam)
    return (average,), (average,)


@step
def debiased_ewma_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    sample, lam = row
    average = steps.ewma_step(sample, carry[0], lam)
    total_weight = steps.ewma_step(1, carry[1], lam)
    return (steps.debiased(average, total_weight),), (average, total_weight)


@step
def token_row(row: Numbers, kept: bool, last: bool, carry: Numbers) -> Outcome:
    reward, value, gamma, lam = row
    carry = steps.token_step(reward, value, carry[0], carry[1], gamma, lam, kept)
    return (steps.masked(carry[1], kept),), carry


@step
def vtrace_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, value, next_value, ratio, gamma, lam, rho_max, c_max = row
    rho, c = clip(ratio, rho_max), clip(ratio, c_max)
    target = steps.vtrace_step(
        reward, value, next_value, carry[0], rho, c, gamma, lam, terminated, truncated
    )
    advantage = steps.vtrace_advantage(
        reward, value, next_value, carry[0], rho, gamma, terminated, truncated
    )
    return (target, advantage), (target,)


@step
def retrace_row(row: Numbers, terminated: bool, truncated: bool, carry: Numbers) -> Outcome:
    reward, action_value, next_value, ratio, gamma, lam = row
    target = steps.retrace_step(reward, next_value, carry[0], 1, gamma, lam, terminated, truncated)
    # The next row's error arrives already weighed by its ratio: a single carry vectorises.
    return (target,), (clip(ratio, 1) * steps.error(target, action_value),)
