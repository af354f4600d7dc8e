"""From what a library produced, in any order, back to the rows of a case."""

import math
from typing import Any, NamedTuple

import numpy as np

from tdref.arrays import Array, as_flags, same_shape
from tdref.maths.returns import n_step_returns
from tdref.oracle.case import Case
from tdref.oracle.diagnose.tolerance import magnitude
from tdref.oracle.families.targets import state_values, successor_values
from tdref.oracle.form import EPSILON, read_output
from tdref.oracle.signals import FaultSeen, Misuse

_CHANCE_OF_A_MISS = 1e-9


class Positions(NamedTuple):
    """Where each of a flat list of observations lies in a case."""

    t: np.ndarray
    column: np.ndarray
    final: np.ndarray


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
        _scatter(case, positions, _read_numbers("a result", result, shape)) for result in results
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
    stops = as_flags("terminated", _read_numbers("terminated", terminated, shape))
    successors = read_output(next_observations)
    same_shape("next_observations", successors.shape, "observations", observations.shape)
    successors = np.where(stops[:, None], 0, successors.reshape(-1, 3))
    ends, _ = _read_positions(case, "next_observations", successors)
    weights = read_output(discounts)
    weights = _read_numbers(
        "discounts", weights if weights.ndim else np.full(shape, weights), shape
    )
    _refuse_filler(case, starts)
    _refuse_crossed_write_head(case, starts, ends, ~stops)
    by_state = Case({"values": state_values(case), "next_values": successor_values(case)})
    targets = n_step_returns(
        _read_numbers("rewards", rewards, shape),
        next_values=by_state.critic(successors),
        gamma=weights,
        n=1,
        terminated=stops,
    )
    return _scatter(case, starts, targets)


def draws_to_cover(case: Case) -> int:
    """So many uniform draws miss a stored step of the case less than once in 10⁹ times."""
    steps = math.prod(case.shape)
    return math.ceil(steps * math.log(steps / _CHANCE_OF_A_MISS))


def _read_positions(
    case: Case, name: str, observations: Array
) -> tuple[Positions, tuple[int, ...]]:
    array = read_output(observations)
    if array.size and array.shape[-1:] != (3,):
        raise ValueError(
            f"{name} has shape {array.shape}; expected (t, column, final) on its last axis"
        )
    flat = array.reshape(-1, 3)
    valid = (flat == flat.round()) & (flat >= 0) & (flat < [np.inf, case.shape[1], 2])
    if not valid.all():
        raise ValueError(
            f"{name} holds {flat[~valid.all(1)][0].tolist()}, which is no (t, column, final) of "
            "this case; switch off whatever scales or normalises observations"
        )
    return Positions(*flat.astype(int).T), array.shape[:-1] if array.size else (0,)


def _read_numbers(name: str, numbers: Array, shape: tuple[int, ...]) -> np.ndarray:
    array = read_output(numbers)
    if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one number for each observation, {shape}"
        )
    return array.ravel()


def _refuse_filler(case: Case, positions: Positions) -> None:
    fillers = np.flatnonzero((positions.final == 1) & (positions.t < case.shape[0]))
    if fillers.size:
        raise FaultSeen(
            "autoreset-filler-row",
            f"a row starts from the final observation that follows {_step(positions, fillers[0])}",
        )


def _refuse_restarts(case: Case, positions: Positions) -> None:
    """Raise if a column's first episode was played over and over, in place of the later ones."""
    ends, played = np.flatnonzero(case.raw("dones")[:, 0]), positions.t[positions.column == 0]
    length = ends[0] + 1 if len(ends) > 1 else 0
    if 1 < length <= len(played) / 2 and (played == np.arange(len(played)) % length).all():
        raise Misuse(
            "the case's first episode was played again in place of its second; make the "
            "environment once, and do not give `reset` the same seed twice"
        )


def _refuse_crossed_write_head(
    case: Case, starts: Positions, ends: Positions, bootstraps: np.ndarray
) -> None:
    """Raise if a window that reaches the newest step goes on to an older one."""
    length = case.shape[0]
    ends_ahead = np.logical_or.accumulate(case.raw("dones")[::-1])[::-1]
    open_ended = ~ends_ahead[np.minimum(starts.t, length - 1), starts.column]
    reaches_newest = (
        open_ended & (starts.t < length) & (starts.t + case.scalars.get("n", 1) >= length)
    )
    crossed = np.flatnonzero(bootstraps & reaches_newest & (ends.t < starts.t))
    if crossed.size:
        raise FaultSeen(
            "replay-crosses-write-head",
            f"the sample for {_step(starts, crossed[0])} bootstraps from the older "
            f"{_step(ends, crossed[0])}",
        )


def _scatter(case: Case, positions: Positions, results: np.ndarray) -> np.ma.MaskedArray:
    _refuse_filler(case, positions)
    played = positions.t < case.shape[0]
    positions, results = Positions(*(part[played] for part in positions)), results[played]
    where = positions.t, positions.column
    rows, missing = np.zeros(case.shape), np.ones(case.shape, bool)
    rows[where], missing[where] = results, False
    kept = rows[where]
    agree = np.isclose(results, kept, rtol=0, atol=_rounding(case), equal_nan=True)
    if not agree.all():
        i = np.flatnonzero(~agree)[0]
        raise FaultSeen(
            "contradictory-samples",
            f"{_step(positions, i)} was produced as both {results[i]:.7g} and {kept[i]:.7g}",
        )
    return np.ma.masked_array(case.form.arrange(rows), case.form.arrange(missing))


def _rounding(case: Case) -> float:
    """How far apart two right results for one step may lie, if summed in different orders."""
    return 16 * EPSILON[case.form.dtype] * case.shape[0] * magnitude(case)


def _step(positions: Positions, i: int) -> str:
    return f"step {positions.t[i]} of column {positions.column[i]}"
