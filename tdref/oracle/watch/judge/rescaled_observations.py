"""Follows observations that the script scales and shifts itself, even by running statistics.

The network inputs of such a script match no observation. For a state in which the script acted, the
recorder knows which input it became. Other states, such as an episode's final one, have no such
pair. For those, a line is fitted through the known pairs, for each dimension. The line predicts the
input, and the nearest of the inputs that were really seen is taken. If one line does not fit the
whole run, the statistics are drifting, and a line is fitted through the pairs nearby in time.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import ChangedObservations

_NEIGHBOURS_ON_EACH_SIDE = 6
_FEWEST_PAIRS = 4
_MOST_COMPARISONS = 10**8  # Of a state with an input. More would take too long.
# Relative to the largest input, for the rounding of float32.
_EXACT_FIT = 1e-5
_EXACT_PREDICTION = 1e-4


def input_of_each_state(changed: ChangedObservations) -> dict[int, int]:
    """From the key of each rescaled state to the key of the network input that stands for it."""
    if not changed.input_of_state:
        return {}
    return changed.input_of_state | _predicted_inputs(changed)


def _predicted_inputs(changed: ChangedObservations) -> dict[int, int]:
    inputs, known = changed.unknown_inputs, changed.input_of_state
    unpaired_inputs = sorted(inputs.keys() - known.values())
    states = list(changed.observations)
    is_paired = np.array([known.get(state) in inputs for state in states], bool)
    sizes = {len(each) for each in (*changed.observations.values(), *inputs.values())}
    comparisons = len(unpaired_inputs) * len(states)
    if len(sizes) > 1 or is_paired.sum() < _FEWEST_PAIRS or not 0 < comparisons < _MOST_COMPARISONS:
        return {}

    observations = _as_matrix(changed.observations, states)
    candidates = _as_matrix(inputs, unpaired_inputs)
    paired_times = np.flatnonzero(is_paired)
    paired_inputs = _as_matrix(inputs, [known[states[time]] for time in paired_times])
    largest = abs(paired_inputs).max()
    slope, offset = _fit_line(observations[paired_times], paired_inputs)
    errors = slope * observations[paired_times] + offset - paired_inputs
    is_constant = abs(errors).max() < _EXACT_FIT * largest

    best_claim: dict[int, tuple[float, int]] = {}  # For each candidate: a distance, and a state.
    for time in np.flatnonzero(~is_paired):
        if not is_constant:
            middle = paired_times.searchsorted(time)
            near = slice(
                max(middle - _NEIGHBOURS_ON_EACH_SIDE, 0), middle + _NEIGHBOURS_ON_EACH_SIDE
            )
            slope, offset = _fit_line(observations[paired_times[near]], paired_inputs[near])
        predicted = slope * observations[time] + offset
        nearest = int(np.square(candidates - predicted).sum(axis=1).argmin())
        distance = float(np.linalg.norm(candidates[nearest] - predicted))
        # A faulty script may have used the next episode's first state. That must not count.
        following = slope * observations[(time + 1) % len(observations)] + offset
        distance_to_following = np.linalg.norm(candidates[nearest] - following)
        if distance < (_EXACT_PREDICTION * largest if is_constant else distance_to_following):
            claim = (distance, states[time])
            best_claim[nearest] = min(best_claim.get(nearest, claim), claim)
    return {state: unpaired_inputs[nearest] for nearest, (_, state) in best_claim.items()}


def _as_matrix(rows: Mapping[int, bytes], keys: Iterable[int]) -> Floats:
    return np.array([np.frombuffer(rows[key], np.float32) for key in keys], float)


def _fit_line(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The slope and the offset of the least-squares line, for each column."""
    covariance = ((x - x.mean(axis=0)) * y).mean(axis=0)
    slope = covariance / x.var(axis=0).clip(min=1e-30)
    return slope, y.mean(axis=0) - slope * x.mean(axis=0)
