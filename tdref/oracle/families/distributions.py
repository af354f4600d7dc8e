"""How to test the targets of C51 and QR-DQN, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

These targets have one number for each atom or quantile. Each atom or quantile goes through the
n-step return (`windows.window`) by itself, so the code for scalar targets is reused with one more
trailing axis. Cases have no near tie between two actions, because rounding would decide which of
them right code picks.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `replacing(f, g)` is the form that runs g
wherever `plan.run(f)` is called. `evaluate` gives a plan's result, and `error_growth` and
`rounded_size` say how much rounding error to allow.
"""

from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array
from tdref.oracle.case import SUCCESSORS, Case, Input
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, sums, targets, windows
from tdref.oracle.families.base import Outputs, with_shape
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.form import EPSILON, read_output
from tdref.oracle.plan import Change, Plan

# The array whose means select the best action, and the array that is read at that action.
_SELECTOR_AND_READ = (
    ("online_probs", "probs"),
    ("probs", "probs"),
    ("action_quantiles", "action_quantiles"),
)
# Numbers that differ by less than this fraction could be ordered either way after rounding.
_NEAR_TIE = 2.0**-16
_NEAR_TIE_IN_EPSILONS = 4  # In half precision, this many machine epsilons is more than that.


class DistributionCases(EpisodeCases):
    def implied_sizes(self) -> dict[str, int]:
        takes_one_action = self.scope.asked & {"chosen_probs", "chosen_quantiles"}
        return {"action": 1} if takes_one_action else {}

    def constrain(self, case: Case) -> Case | None:
        for selector, read in _SELECTOR_AND_READ:
            if selector in case.rows:
                case = _without_near_ties(case, selector, read)
                case = _without_near_ties(case, SUCCESSORS[selector], SUCCESSORS[read])
        return super().constrain(case)


def _without_near_ties(case: Case, selector: str, read: str) -> Case:
    """Give the best action's distribution to every action whose mean is nearly as large."""
    terms = case.rows[selector] * case.tables.get("atoms", 1)
    totals = terms.sum(-1)  # Proportional to each action's mean.
    size = abs(terms).sum(-1).max(-1, keepdims=True)
    margin = max(_NEAR_TIE, _NEAR_TIE_IN_EPSILONS * EPSILON[case.form.dtype]) * size
    is_tied = totals >= totals.max(-1, keepdims=True) - margin
    best_action = totals.argmax(-1)[..., None, None]
    rows = {}
    for name in (selector, read):
        best = np.take_along_axis(case.rows[name], best_action, -2)
        rows[name] = np.where(is_tied[..., None], best, case.rows[name])
    return case.with_rows(**rows)


class Distributions(targets.Targets):
    generator_class = DistributionCases

    def plan(self, case: Case) -> Plan:
        """Each [time, batch] array is repeated for every atom or quantile."""
        plan = sums.from_next_values(super().plan(case))
        repeated: dict[str, Input] = {
            name: np.repeat(array[..., None], plan.values.shape[-1], -1)
            for name, array in plan._asdict().items()
            if isinstance(array, np.ndarray) and array.ndim == 2
        }
        return plan._replace(**repeated)

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return ()

    def read(self, result: Array, arguments: dict[str, Array], case: Case) -> NDArray:
        sizes = case.sizes()
        time_major = np.empty((*case.shape, sizes.get("atom") or sizes["quantile"]))
        in_layout = case.form.arrange(time_major)  # It shares its memory with `time_major`.
        in_layout[...] = with_shape(read_output(result), in_layout.shape)
        return time_major

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        t, column, point = index
        axes = len(case.form.layout.removesuffix("1"))  # The atoms take the place of a "1" axis.
        return f"targets{[*case.form.index(t, column)[:axes], point]}"


def _split_between_atoms(
    plan: Plan, positions: NDArray, side: Literal["left", "right"] = "left"
) -> tuple[NDArray, NDArray]:
    """The index of the atom above each position, and the share of its mass that this atom gets."""
    atoms = plan.case.tables["atoms"]
    upper = atoms.searchsorted(positions, side).clip(1, len(atoms) - 1)
    share = (positions - atoms[upper - 1]) / (atoms[upper] - atoms[upper - 1])
    return upper, share.clip(0, 1)


def _keeps_mass(plan: Plan, positions: NDArray) -> NDArray | bool:
    return True


class Categorical(Distributions):
    def evaluate(self, plan: Plan) -> Outputs:
        """Move each atom by the n-step return, and project its mass back onto the atoms."""
        atoms, zeros = plan.case.tables["atoms"], np.zeros(plan.values.shape)
        positions = plan._replace(next_values=zeros + atoms).run(windows.window)
        # With no rewards and γ = 1, the return is the distribution at the window's end.
        masses = plan._replace(rewards=zeros, gamma=1.0).run(windows.window)
        # After a termination all atoms move to one position, so any distribution will do.
        masses = np.where(masses.any(-1, keepdims=True), masses, 1 / len(atoms))
        masses = masses * plan.run(_keeps_mass, positions)

        upper, share = plan.run(_split_between_atoms, positions)
        projected = zeros.copy()
        t, column, _ = np.indices(zeros.shape)
        np.add.at(projected, (t, column, upper - 1), masses * (1 - share))
        np.add.at(projected, (t, column, upper), masses * share)
        if plan.replaced.keys().isdisjoint((_keeps_mass, _split_between_atoms)):
            return {"returns": projected}

        # A faulty projection jumps at an atom. Very near one, rounding decides the result, so
        # only the steps that are marked "sure" are compared.
        upper, _ = _split_between_atoms(plan, positions)
        distance = np.minimum(abs(positions - atoms[upper - 1]), abs(positions - atoms[upper]))
        is_near_an_atom = (distance > 0) & (distance < _NEAR_TIE * np.ptp(atoms))
        return {"returns": projected, "sure": ~is_near_an_atom.any(-1, keepdims=True)}

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """One rounding error for each reward that a target sums."""
        return min(np.max(case.raw("n")), case.shape[0])

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """An error in a position moves more mass if the atoms are closer together."""
        atoms = case.tables["atoms"]
        gaps = np.diff(atoms)
        # Rounded atoms have unequal gaps. Code that uses one gap for all multiplies its error.
        repeats = len(gaps) / 4 if np.ptp(gaps) else 0
        return (magnitude + (1 + repeats) * abs(atoms).max()) / gaps.min()


def _lose_mass(plan: Plan, on_atoms: slice | list[int]) -> Plan:
    atoms = plan.case.tables["atoms"]

    def is_between_atoms(plan: Plan, positions: NDArray) -> NDArray:
        return ~np.isin(positions.clip(atoms[0], atoms[-1]), atoms[on_atoms])

    return plan.with_stage(_keeps_mass, is_between_atoms)


def _swapped_split(plan: Plan, positions: NDArray, on_an_atom: str) -> tuple[NDArray, NDArray]:
    """`on_an_atom` says what becomes of mass that lands exactly on an atom."""
    upper, share = _split_between_atoms(
        plan, positions, "right" if on_an_atom == "moves up" else "left"
    )
    if on_an_atom == "stays":
        return upper, np.where((share == 0) | (share == 1), share, 1 - share)
    return upper, 1 - share


_OF_PROJECTION = (
    Fault(
        "mass-on-atom-lost",
        "probability that lands exactly on an atom, or is clamped to the first or last atom, is "
        "lost",
        "where the lower and the upper index are the same atom, give that atom all the probability",
        forms(_lose_mass, on_atoms=(slice(None), [0], [-1], [0, -1])),
    ),
    Fault(
        "projection-weights-swapped",
        "the nearer of two atoms gets the smaller share of the probability",
        "for a position `b` between the indices `lower` and `upper`, give the lower atom the "
        "share `upper - b`, and the upper atom `b - lower`",
        replacing(
            _split_between_atoms,
            partial(_swapped_split, on_an_atom="stays"),
            partial(_swapped_split, on_an_atom="moves down"),
            partial(_swapped_split, on_an_atom="moves up"),
        ),
    ),
)
_MAX_PER_QUANTILE = Fault(
    "max-per-quantile",
    "each quantile takes its own maximum over the actions, which mixes their distributions",
    "select one action by the mean of its quantiles, and take all the quantiles of that action",
    forms(
        targets.edited, name=["action_quantiles"], edit=[partial(np.max, axis=-2, keepdims=True)]
    ),
    early=True,
)
_DOUBLE_AS_PLAIN = targets.DOUBLE_AS_PLAIN.with_forms(
    forms(targets.use_one_estimate, used=["probs"], unused=["online_probs"])
    + forms(targets.use_one_estimate, used=["online_probs"], unused=["probs"])
)
_AT_ENDS = (
    ends.OFF_BY_ONE,
    ends.AS_TERMINATION,
    ends.TRUNCATION_IGNORED,
    ends.OWN_VALUE,
    ends.RESET_VALUE,
    *windows.OF_WINDOWS,
    windows.CROSSES_EPISODE.with_forms(forms(ends.leak, kind=ends.ENDS)),  # Replaces the one above.
)

REFERENCES = (
    Categorical(
        "categorical_targets", ("returns",), by_name(_DOUBLE_AS_PLAIN, *_AT_ENDS, *_OF_PROJECTION)
    ),
    Distributions("quantile_targets", ("returns",), by_name(_MAX_PER_QUANTILE, *_AT_ENDS)),
)
