"""Puts the results of a library's collector or replay buffer back in the order of a test case.

A library may flatten, shuffle or repeat its samples. But in a generated test case each observation
is (t, column, final): its timestep, its environment, and 1 if it is an episode's final observation.
So the observation that is stored with a result says where in the case the result belongs.

Some faults show in the observations alone. They are raised as `FaultSeen`, which `check` reports.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array, as_flags, same_shape
from tdref.maths.returns import n_step_returns
from tdref.oracle.case import Case
from tdref.oracle.diagnose.tolerance import magnitude
from tdref.oracle.families.targets import state_values, successor_values
from tdref.oracle.form import EPSILON, read_output
from tdref.oracle.signals import FaultSeen, Misuse

_CHANCE_OF_A_MISS = 1e-9
_EPSILONS_PER_STEP = 16  # Two results are compared, and each may round by 8 epsilons in a step.


class Positions(NamedTuple):
    """Where each of a flat list of observations lies in a case."""

    t: NDArray[np.int_]
    column: NDArray[np.int_]
    final: NDArray[np.int_]


def as_rows(case: Case, observations: Array, *results: Array) -> Any:
    """Put each result in the row of the observation that it was computed for.

    Pass the rows that the library trains on, in any order and any number of times. Steps past the
    case's end are dropped.

    Args:
        case: The case that was played.
        observations: The observation that each step started from, [..., 3].
        results: One or more arrays, each with one number for each observation.

    Returns:
        A masked array in the case's layout, or a tuple of them for several results. Rows that were
        never produced are masked, and `check` judges whether they may be missing.
    """
    if not results:
        raise TypeError("as_rows needs at least one array of results after the observations")
    positions, shape = _read_positions(case, "observations", observations)
    _refuse_restarts(case, positions)
    rows = tuple(
        _place_in_rows(case, positions, _read_numbers("a result", result, shape))
        for result in results
    )
    return rows if len(rows) > 1 else rows[0]


def replay_targets(
    case: Case,
    *,
    observations: Array,
    rewards: Array,
    next_observations: Array,
    terminated: Array,
    discounts: Array,
) -> np.ma.MaskedArray:
    """The targets that sampled transitions lead to under the lookup critic, as rows.

    Each is `rewards + discounts * value(next_observations)`, with no bootstrap where `terminated`.
    Sample only after the last step is stored.

    Args:
        case: The case that was stored.
        observations: Where each sample starts, [..., 3].
        rewards: Its discounted sum of rewards.
        next_observations: The observation that it bootstraps from. Not read where `terminated`.
        terminated: The flag that switches its bootstrap off in the loss.
        discounts: What the loss multiplies the bootstrap by: one for each sample, or one number.
    """
    observations = read_output(observations)
    starts, shape = _read_positions(case, "observations", observations)
    is_terminal = as_flags("terminated", _read_numbers("terminated", terminated, shape))
    successors = read_output(next_observations)
    same_shape("next_observations", successors.shape, "observations", observations.shape)
    # A terminal sample's next observation is not read, and may hold anything.
    successors = np.where(is_terminal[:, None], 0, successors.reshape(-1, 3))
    ends, _ = _read_positions(case, "next_observations", successors)
    discounts = read_output(discounts)
    if discounts.ndim == 0:
        discounts = np.full(shape, discounts)
    discounts = _read_numbers("discounts", discounts, shape)

    _refuse_autoreset_step(case, starts)
    _refuse_crossed_write_head(case, starts, ends, ~is_terminal)
    by_state = Case({"values": state_values(case), "next_values": successor_values(case)})
    targets = n_step_returns(
        _read_numbers("rewards", rewards, shape),
        next_values=by_state.critic(successors),
        gamma=discounts,
        n=1,
        terminated=is_terminal,
    )
    return _place_in_rows(case, starts, targets)


def draws_to_cover(case: Case) -> int:
    """How many uniform samples to draw, so that the chance of missing a step is below 10⁻⁹."""
    steps = math.prod(case.shape)
    return math.ceil(steps * math.log(steps / _CHANCE_OF_A_MISS))


def _read_positions(
    case: Case, name: str, observations: Array
) -> tuple[Positions, tuple[int, ...]]:
    """The observations' positions as flat arrays, and the shape that their results must have."""
    array = read_output(observations)
    if array.size and array.shape[-1:] != (3,):
        raise ValueError(
            f"{name} has shape {array.shape}; expected (t, column, final) on its last axis"
        )
    flat = array.reshape(-1, 3)
    valid = (flat == flat.round()) & (flat >= 0) & (flat < [np.inf, case.shape[1], 2])
    if not valid.all():
        raise ValueError(
            f"{name} holds {flat[~valid.all(1)][0].tolist()}, which is not a (t, column, final) "
            "of this case; switch off whatever scales or normalises observations"
        )
    shape = array.shape[:-1] if array.size else (0,)
    return Positions(*flat.astype(int).T), shape


def _read_numbers(name: str, numbers: Array, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """One number for each observation, as a flat array. Axes of length 1 are ignored."""
    array = read_output(numbers)
    if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one number for each observation, {shape}"
        )
    return array.ravel()


def _refuse_autoreset_step(case: Case, positions: Positions) -> None:
    """Raise if a sample starts from a final observation, as an autoreset step does."""
    fillers = np.flatnonzero((positions.final == 1) & (positions.t < case.shape[0]))
    if fillers.size:
        raise FaultSeen(
            "autoreset-filler-row",
            "a row starts from the final observation that follows "
            f"{_describe_step(positions, fillers[0])}",
        )


def _refuse_restarts(case: Case, positions: Positions) -> None:
    """Raise if a column's first episode was played over and over, in place of the later ones."""
    episode_ends = np.flatnonzero(case.raw("dones")[:, 0])
    if len(episode_ends) < 2:
        return
    first_length = episode_ends[0] + 1
    played = positions.t[positions.column == 0]
    first_episode_repeated = np.arange(len(played)) % first_length
    if 1 < first_length <= len(played) / 2 and (played == first_episode_repeated).all():
        raise Misuse(
            "the case's first episode was played again in place of its second; make the "
            "environment once, and do not give `reset` the same seed twice"
        )


def _refuse_crossed_write_head(
    case: Case, starts: Positions, ends: Positions, bootstraps: NDArray[np.bool_]
) -> None:
    """Raise if an n-step window runs past the buffer's newest step into older ones."""
    length = case.shape[0]
    has_later_end = np.logical_or.accumulate(case.raw("dones")[::-1])[::-1]
    in_last_episode = ~has_later_end[np.minimum(starts.t, length - 1), starts.column]
    reaches_newest = (
        in_last_episode & (starts.t < length) & (starts.t + case.scalars.get("n", 1) >= length)
    )
    crossed = np.flatnonzero(bootstraps & reaches_newest & (ends.t < starts.t))
    if crossed.size:
        raise FaultSeen(
            "replay-crosses-write-head",
            f"the sample for {_describe_step(starts, crossed[0])} bootstraps from the older "
            f"{_describe_step(ends, crossed[0])}",
        )


def _place_in_rows(
    case: Case, positions: Positions, results: NDArray[np.float64]
) -> np.ma.MaskedArray:
    _refuse_autoreset_step(case, positions)
    played = positions.t < case.shape[0]
    positions, results = Positions(*(part[played] for part in positions)), results[played]
    where = positions.t, positions.column
    rows, missing = np.zeros(case.shape), np.ones(case.shape, bool)
    rows[where], missing[where] = results, False
    # A step that was sampled several times must have had the same result each time.
    kept = rows[where]
    agree = np.isclose(results, kept, rtol=0, atol=_allowed_difference(case), equal_nan=True)
    if not agree.all():
        i = np.flatnonzero(~agree)[0]
        raise FaultSeen(
            "contradictory-samples",
            f"{_describe_step(positions, i)} was produced as both "
            f"{results[i]:.7g} and {kept[i]:.7g}",
        )
    return np.ma.masked_array(case.form.arrange(rows), case.form.arrange(missing))


def _allowed_difference(case: Case) -> float:
    """How far apart two right results for one step may lie, if summed in different orders."""
    return _EPSILONS_PER_STEP * EPSILON[case.form.dtype] * case.shape[0] * magnitude(case)


def _describe_step(positions: Positions, i: int) -> str:
    return f"step {positions.t[i]} of column {positions.column[i]}"
