"""Recovers γ, λ, n and the reward's scale from the targets that a script trained on.

Away from an episode's end, every target is linear in numbers that tdref planted:

    n-step:    y = constant + Σ γᵏ·scale·r[t + k] + γⁿ·(the bootstrap after n steps)
    λ-return:  y = constant + scale·r[t] + γλ·y[t + 1] + γ(1 − λ)·(the bootstrap after 1 step)

So a linear regression on those rows finds the numbers, whatever faults the episode ends have. One
regression is made for each bootstrap and each n, and only an exact fit counts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tdref.oracle.diagnose.regression import fit_most_rows
from tdref.oracle.watch.judge.bootstraps import Bootstrap, NextStates
from tdref.oracle.watch.judge.formulas import MOST_GUESSES, RewardChange, TargetFormula
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters, nearly_equal
from tdref.oracle.watch.judge.steps import Indices, Steps
from tdref.oracle.watch.planted import Floats

_MOST_ROWS = 200
_SPARE_ROWS = 16  # Beyond two for each reward in the window, so that a fit cannot be chance.
_VALID_RATES = (1e-3, 1.0001)  # A fitted γ or λ outside this range means that the form is wrong.
# A fit gives the reward's scale and shift less exactly than it gives γ, since rewards are small.
_REWARD_PRECISION = 1e-3
_NEGLIGIBLE_SCALE = 1e-5
_NEGLIGIBLE_SHIFT = 2e-5
_SPREAD_OF_A_CONSTANT = 1e-4


class _Shape(NamedTuple):
    n: int
    is_lambda_return: bool = False


def fitted_formulas(
    bootstraps: list[Bootstrap],
    known: Hyperparameters,
    steps: Steps,
    targets: Floats,
    tolerance: float,
    is_on_policy: bool,
) -> Iterator[TargetFormula]:
    """The formulas that fit the rows away from episode ends. `targets` is NaN where unknown."""
    shapes = [_Shape(n) for n in known.window_lengths()]
    if is_on_policy:
        shapes.insert(0, _Shape(1, is_lambda_return=True))
    for shape in shapes:
        rows = _plain_rows(steps, targets, shape, is_on_policy)
        if len(rows) < _SPARE_ROWS + (0 if shape.is_lambda_return else 2 * shape.n):
            continue
        columns = [np.ones(len(rows)), *(steps.rewards[rows + k] for k in range(shape.n))]
        if shape.is_lambda_return:
            columns.append(targets[rows + 1])
        for bootstrap in bootstraps:
            if bootstrap.loss_gradient or (shape.is_lambda_return and not bootstrap.is_plain_value):
                continue
            matrix = np.stack(columns + bootstrap_columns(bootstrap, steps, rows, shape.n), 1)
            weights = fit_most_rows(matrix, targets[rows], tolerance)
            formula = None if weights is None else _as_formula(weights, bootstrap, shape, known)
            for each in _with_stated_numbers(formula, known) if formula else ():
                yield each
                yield from _with_final_reward(each, steps, targets, known)


def _plain_rows(steps: Steps, targets: Floats, shape: _Shape, is_on_policy: bool) -> Indices:
    """A sample of the steps whose whole window lies inside one episode and one rollout."""
    is_inside = ~(steps.ended | steps.filler)
    is_inside[steps.stops - 1] = False
    usable = np.isfinite(targets)
    for k in range(shape.n):
        usable &= np.roll(is_inside, -k)
    last_step_read = 1 if shape.is_lambda_return else shape.n - 1
    if is_on_policy:
        usable &= np.roll(steps.first_round, -last_step_read) == steps.first_round
    if shape.is_lambda_return:
        usable &= np.isfinite(np.roll(targets, -1))
    rows = np.flatnonzero(usable)
    return rows[:: len(rows) // _MOST_ROWS + 1]


def bootstrap_columns(
    bootstrap: Bootstrap, steps: Steps, first_steps: Indices, n: int = 1
) -> list[Floats]:
    """Columns whose weights add up to the bootstrap's weight, and then log π if it has one."""
    last_steps = first_steps + n - 1
    next_states = NextStates(
        keys=steps.keys[steps.next_states[last_steps]],
        actions=steps.action_indices[last_steps + 1],
        from_keys=steps.keys[steps.states[first_steps]],
        from_actions=steps.action_indices[first_steps],
    )
    arguments = bootstrap.arguments(next_states)
    if bootstrap.is_plain_value:
        return [arguments["next_values"]]
    # Sorted critics can fit their minimum, their maximum and their mean alike.
    critics = np.sort(arguments.pop("next_critics"))
    return [*critics.T, *arguments.values()]


def _as_formula(
    weights: Floats, bootstrap: Bootstrap, shape: _Shape, known: Hyperparameters
) -> TargetFormula | None:
    """Read the regression's weights, and round each to a number of the script's if one is near."""
    constant, reward_weights, later = weights[0], weights[1 : 1 + shape.n], weights[1 + shape.n :]
    scale, entropy_weight = reward_weights[0], 0.0
    if bootstrap.has_entropy_term:
        later, entropy_weight = later[:-1], abs(later[-1])
    if shape.n > 1 and abs(scale) < _NEGLIGIBLE_SCALE:
        return None
    gamma = reward_weights[1] / scale if shape.n > 1 else later.sum()
    if not _is_valid_rate(gamma):
        return None
    lam = later[0] / gamma if shape.is_lambda_return else None
    if lam is not None and not _is_valid_rate(lam):
        return None

    scale = _rounded(scale, [0, 1, *known.reward_scales()], _REWARD_PRECISION)
    shift = constant / sum(gamma**k for k in range(shape.n))
    if abs(shift) < _NEGLIGIBLE_SHIFT:
        shift = 0
    return TargetFormula(
        bootstrap,
        gamma=_rounded(gamma, [1, *known.possible("gamma")]),
        lam=None if lam is None else _rounded(lam, [1, *known.possible("lam")]),
        n=shape.n,
        temperature=_rounded(entropy_weight / gamma**shape.n, [0, *known.temperatures()]),
        reward=RewardChange(scale, _rounded(shift, known.reward_shifts(scale), _REWARD_PRECISION)),
    )


def _is_valid_rate(rate: float) -> bool:
    return _VALID_RATES[0] < rate < _VALID_RATES[1]


def _rounded(value: float, candidates: Iterable[float], within: float = 1e-4) -> float:
    candidate = nearly_equal(value, candidates, within)
    return float(f"{value:.6g}") if candidate is None else candidate


def _with_stated_numbers(formula: TargetFormula, known: Hyperparameters) -> Iterator[TargetFormula]:
    """The formula as fitted, and then with the script's own numbers, which a fault may distort.

    For example, a decay of λ in place of γλ fits as a larger λ, and an entropy term that is not
    discounted fits as a larger α.
    """
    yield formula
    gammas = known.stated("gamma")[:MOST_GUESSES]
    lams = known.stated("lam")[:MOST_GUESSES] if formula.lam else [None]
    temperatures = [formula.temperature]
    if formula.temperature:
        temperatures += known.temperatures()[:MOST_GUESSES]
    for gamma, lam, temperature in product(gammas, lams, temperatures):
        yield replace(formula, gamma=gamma, lam=lam, temperature=temperature)


def _with_final_reward(
    formula: TargetFormula, steps: Steps, targets: Floats, known: Hyperparameters
) -> Iterator[TargetFormula]:
    """Many scripts pay a constant of their own for losing. A terminated step's target shows it."""
    rows = np.flatnonzero(steps.only_terminated & np.isfinite(targets))
    if len(rows) < 2:
        return
    usual = formula.reward.scale * steps.rewards[rows] + formula.reward.shift
    for replaces in (True, False):
        extras = targets[rows] if replaces else targets[rows] - usual
        constant = nearly_equal(extras[0], known.reward_shifts(formula.reward.scale))
        if (
            constant
            and abs(constant) > _REWARD_PRECISION
            and np.ptp(extras) < _SPREAD_OF_A_CONSTANT
        ):
            reward = replace(formula.reward, final_reward=constant, final_replaces=replaces)
            yield replace(formula, reward=reward)
            yield replace(formula, reward=replace(reward, final_at_time_limits=True))
