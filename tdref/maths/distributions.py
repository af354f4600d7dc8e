"""Targets that are distributions of the return, as in C51 and QR-DQN.

Each takes the distribution of the next action whose mean is greatest, the first of them on a tie,
and puts each of its points through the n-step return. The other arguments are those of
`sarsa_targets`. The result has the shape of `rewards` and one more axis, at the end.
"""

from collections.abc import Callable
from math import nan
from types import ModuleType

from tdref.arrays import Array
from tdref.engines.array_ops import take
from tdref.engines.estimator import Estimator, Window
from tdref.engines.jit import step, unsigned, widened
from tdref.engines.operations import clip
from tdref.engines.rows import Formula, Rule
from tdref.engines.simd_reductions import weighted_sums
from tdref.maths.control_steps import beats
from tdref.maths.next_states import EXPECTED, Valued
from tdref.maths.returns import return_row
from tdref.maths.steps import Number, Numbers, return_step


def _quantiles_by(total: Callable[[Array], Number]) -> Formula:
    """Make the rule that copies the best action's quantiles, with `total` to sum each action's."""

    @step
    def best_quantiles(next_quantiles: Array, chosen: Array) -> bool:
        best, greatest = 0, total(next_quantiles[0])
        for action in range(1, len(next_quantiles)):
            candidate = total(next_quantiles[action])
            if beats(candidate, greatest):
                best, greatest = action, candidate
        for quantile in range(len(chosen)):
            chosen[quantile] = next_quantiles[best, quantile]
        return True

    return best_quantiles


@step
def _total(entries: Array) -> Number:
    total = 0
    for entry in entries:
        total += widened(entry)
    return total


@step
def _total_of_many(entries: Array) -> Number:
    return weighted_sums(entries, entries)[1]


def _quantiles_on_arrays(xp: ModuleType, next_quantiles: Array) -> Valued:
    return take(next_quantiles, next_quantiles.sum(-1).argmax(-1)), True


BEST_QUANTILES = Rule(
    _quantiles_by(_total),
    _quantiles_on_arrays,
    for_many=_quantiles_by(_total_of_many),
    keeps="quantile",
)
QUANTILE = Estimator(return_row, over=Window(), outputs=("targets",), next_values=BEST_QUANTILES)


def quantile_targets(
    rewards: Array,
    *,
    next_quantiles: Array,
    gamma: float | Array,
    n: int | Array = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """A target for each quantile: the reward, plus the discounted quantile of the best action.

    Args:
        next_quantiles: The quantiles of each action in the true successor. They need no order.
    """
    given = rewards, next_quantiles, gamma, terminated, truncated
    return QUANTILE(*given, n=n, time_axis=time_axis, differentiable=differentiable)


def _masses_by(mean: Callable[[Array, Array], Valued]) -> Formula:
    """Make the rule that copies the best action's probabilities, with `mean` to value each."""

    @step
    def best_masses(
        next_probs: Array, next_online_probs: Array, atoms: Array, chosen: Array
    ) -> bool:
        best, (greatest, valid) = 0, mean(atoms, next_online_probs[0])
        for action in range(1, len(next_probs)):
            candidate, sums_to_one = mean(atoms, next_online_probs[action])
            valid &= sums_to_one
            if beats(candidate, greatest):
                best, greatest = action, candidate
        for atom in range(len(chosen)):
            chosen[atom] = next_probs[best, atom]
        return valid & mean(atoms, next_probs[best])[1]

    return best_masses


def _masses_on_arrays(
    xp: ModuleType, next_probs: Array, next_online_probs: Array, atoms: Array
) -> Valued:
    means, valid = EXPECTED.on_arrays(xp, atoms[..., None, :], next_online_probs)
    chosen = take(next_probs, means.argmax(-1))
    return chosen, valid.all(-1) & EXPECTED.on_arrays(xp, atoms, chosen)[1]


@step
def atom_row(
    rewards: Number,
    atoms: Number,
    next_values: Number,
    gamma: Number,
    terminated: bool,
    truncated: bool,
    next_place: Number,
    next_mass: Number,
) -> Numbers:
    """Where one atom moves to, and its mass, which `next_values` holds. A task's end has none."""
    place = return_step(rewards, atoms, next_place, gamma, terminated, truncated)
    mass = return_step(0, next_values, next_mass, 1, terminated, truncated)
    return place, mass, place, mass


@step
def share_above(place: Number, low: Number, high: Number) -> Number:
    """How much of the mass at `place` goes past the atom `low`, to its neighbour `high` or on."""
    return (clip(place, high) - clip(place, low)) / (high - low)


@step
def projected(places: Array, masses: Array, atoms: Array, received: Array) -> bool:
    """Each mass goes to the two atoms around its place. Places rise, as the atoms do."""
    total, high = _total(masses), 1
    to_low = to_high = 0  # What the atoms `high - 1` and `high` have received so far.
    for atom in range(len(atoms)):
        # A terminated row has no masses. All its places equal the reward, which is certain.
        mass = widened(masses[atom]) + (1 if total == 0 and atom == 0 else 0)
        while high < len(atoms) - 1 and places[atom] > atoms[unsigned(high)]:
            received[unsigned(high - 1)] = to_low
            high, to_low, to_high = high + 1, to_high, 0
        low_atom, high_atom = widened(atoms[unsigned(high - 1)]), widened(atoms[unsigned(high)])
        share = share_above(widened(places[atom]), low_atom, high_atom)
        to_low += mass * (1 - share)
        to_high += mass * share
    received[high - 1], received[high] = to_low, to_high
    if total + places[0] != total + places[0]:  # It is NaN.
        for atom in range(len(atoms)):
            received[atom] = nan
    return True


def _projected_on_arrays(xp: ModuleType, places: Array, masses: Array, atoms: Array) -> Valued:
    is_first = atoms == atoms[..., :1]
    masses = masses + ((masses.sum(-1)[..., None] == 0) & is_first)
    shares = share_above(places[..., None], atoms[..., None, :-1], atoms[..., None, 1:])
    none = shares[..., :1] * 0
    split = xp.concatenate([none + 1, shares], -1) - xp.concatenate([shares, none], -1)
    return (masses[..., None] * split).sum(-2), True


BEST_MASSES = Rule(
    _masses_by(EXPECTED.function),
    _masses_on_arrays,
    "next_probs or next_online_probs holds, at {at}, an action whose {atom} entries are not "
    "probabilities that sum to 1; logits need a softmax first",
    for_many=_masses_by(EXPECTED.for_many),
    keeps="atom",
)
CATEGORICAL = Estimator(
    atom_row,
    over=Window(carries=2),
    outputs=("places", "masses"),
    next_values=BEST_MASSES,
    then=Rule(projected, _projected_on_arrays, keeps="atom"),
)


def categorical_targets(
    rewards: Array,
    *,
    next_probs: Array,
    atoms: Array,
    gamma: float | Array,
    next_online_probs: Array | None = None,
    n: int | Array = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """The probability of each atom, after the atoms have moved to r + γz and been projected back.

    A moved atom's mass is split between its neighbours by distance. Beyond either end, it all goes
    to that end. A window of n steps is projected once.

    Args:
        next_probs: The probability of each atom, for each action in the true successor.
        atoms: The returns that have a probability: two or more, rising, at any distances.
        next_online_probs: If given, these choose the action, as in Double DQN.
    """
    choosers = next_probs if next_online_probs is None else next_online_probs
    given = rewards, atoms, next_probs, choosers, gamma, terminated, truncated
    return CATEGORICAL(*given, n=n, time_axis=time_axis, differentiable=differentiable)
