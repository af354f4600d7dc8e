"""Targets that hold a number for each atom or quantile: C51 and QR-DQN."""

from functools import partial
from typing import Any

import numpy as np

from tdref.oracle.case import SUCCESSORS, Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, sums, targets, windows
from tdref.oracle.families.base import Outputs, with_shape
from tdref.oracle.form import EPSILON, read_output
from tdref.oracle.plan import Change, Plan

# An array whose mean picks the action, and the array that is then read.
_CHOICES = (("online_probs", "probs"), ("probs", "probs"), ("action_quantiles",) * 2)


class Distributions(targets.Targets):
    """Each point goes through the n-step return by itself, so a plan has their axis too."""

    def sizes(self, asked: frozenset[str]) -> dict[str, int]:
        return {"action": 1} if asked & {"chosen_probs", "chosen_quantiles"} else {}

    def settled(self, case: Case) -> Case:
        """Actions whose means nearly tie for the best all get the best one's distribution."""
        rows, atoms = dict(case.rows), case.tables.get("atoms", 1)
        margin = max(2.0**-16, 4 * EPSILON[case.form.dtype])
        for pair in _CHOICES:
            for picker, read in (pair, map(SUCCESSORS.__getitem__, pair)) * (pair[0] in rows):
                terms = rows[picker] * atoms
                totals, size = terms.sum(-1), abs(terms).sum(-1).max(-1, keepdims=True)
                tied = totals >= totals.max(-1, keepdims=True) - margin * size
                best = totals.argmax(-1)[..., None, None]
                for name in (picker, read):
                    chosen = np.take_along_axis(rows[name], best, -2)
                    rows[name] = np.where(tied[..., None], chosen, rows[name])
        return case.with_rows(**rows)

    def plan(self, case: Case) -> Plan:
        plan = sums.from_next_values(super().plan(case))
        spread: Any = {
            name: np.repeat(rows[..., None], plan.values.shape[-1], -1)
            for name, rows in plan._asdict().items()
            if isinstance(rows, np.ndarray) and rows.ndim == 2
        }
        return plan._replace(**spread)

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return ()

    def read(self, result: Any, arguments: dict[str, Any], case: Case) -> np.ndarray:
        sizes, form = case.sizes(), case.form
        rows = np.empty((*case.shape, sizes.get("atom") or sizes["quantile"]))
        form.arrange(rows)[...] = with_shape(read_output(result), form.arrange(rows).shape)
        return rows

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        row = case.form.index(*index[:2])[: len(case.form.layout.removesuffix("1"))]
        return f"targets{[*row, index[2]]}"


def _neighbours(
    plan: Plan, places: np.ndarray, side: Any = "left"
) -> tuple[np.ndarray, np.ndarray]:
    """The atom above each place, and the share of the place's mass that goes to it."""
    atoms = plan.case.tables["atoms"]
    high = atoms.searchsorted(places, side).clip(1, len(atoms) - 1)
    return high, ((places - atoms[high - 1]) / (atoms[high] - atoms[high - 1])).clip(0, 1)


def _kept(plan: Plan, places: np.ndarray) -> np.ndarray | bool:
    return True


class Categorical(Distributions):
    def evaluate(self, plan: Plan) -> Outputs:
        atoms, zeros = plan.case.tables["atoms"], np.zeros(plan.values.shape)
        places = plan._replace(next_values=zeros + atoms).run(windows.window)
        masses = plan._replace(rewards=zeros, gamma=1.0).run(windows.window)
        # Where the task ended all places are one, so any masses will do.
        masses = np.where(masses.any(-1, keepdims=True), masses, 1 / len(atoms))
        masses = masses * plan.run(_kept, places)
        high, share = plan.run(_neighbours, places)
        received, rows = zeros.copy(), np.indices(zeros.shape)[:2]
        np.add.at(received, (*rows, high - 1), masses * (1 - share))
        np.add.at(received, (*rows, high), masses * share)
        if plan.replaced.keys().isdisjoint((_kept, _neighbours)):
            return {"returns": received}
        # The subject's rounding decides whether a place so near an atom lands on it.
        high, _ = _neighbours(plan, places)
        distance = np.minimum(abs(places - atoms[high - 1]), abs(places - atoms[high]))
        is_near = (distance > 0) & (distance < 2.0**-16 * np.ptp(atoms))
        return {"returns": received, "sure": ~is_near.any(-1, keepdims=True)}

    def error_growth(self, case: Case, varied: bool) -> float:
        return min(case.scalars["n"], case.shape[0])

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """An error in a place moves mass, in proportion to how close the atoms are."""
        atoms = case.tables["atoms"]
        gaps = np.diff(atoms)
        # Rounded atoms have unequal gaps, and code that takes one for all multiplies its error.
        repeats = len(gaps) / 4 if np.ptp(gaps) else 0
        return (magnitude + (1 + repeats) * abs(atoms).max()) / gaps.min()


def _lose_mass(plan: Plan, on: slice | list[int]) -> Plan:
    atoms = plan.case.tables["atoms"]
    return plan.with_step(
        _kept, lambda plan, places: ~np.isin(places.clip(atoms[0], atoms[-1]), atoms[on])
    )


def _swapped(plan: Plan, places: np.ndarray, on_an_atom: str) -> tuple[np.ndarray, np.ndarray]:
    high, share = _neighbours(plan, places, "right" if on_an_atom == "moves up" else "left")
    return high, np.where((share % 1 == 0) & (on_an_atom == "stays"), share, 1 - share)


_OF_PROJECTION = (
    Fault(
        "mass-on-atom-lost",
        "mass that lands exactly on an atom, or is clamped to an end, goes to neither neighbour",
        "where the lower and the upper neighbour are the same atom, give that atom all the mass",
        forms(_lose_mass, on=(slice(None), [0], [-1], [0, -1])),
    ),
    Fault(
        "projection-weights-swapped",
        "the nearer atom gets the smaller share of the mass",
        "give the lower atom `upper - b` of the mass, and the upper atom `b - lower`",
        replacing(
            _neighbours,
            *(partial(_swapped, on_an_atom=how) for how in ("stays", "moves down", "moves up")),
        ),
    ),
)
_MAX_PER_QUANTILE = Fault(
    "max-per-quantile",
    "each quantile takes its own maximum over the actions, which mixes their distributions",
    "pick one action by the mean of its quantiles, and take all the quantiles of that action",
    forms(
        targets.edited, name=["action_quantiles"], edit=[partial(np.max, axis=-2, keepdims=True)]
    ),
    early=True,
)
_DOUBLE_AS_PLAIN = targets.DOUBLE_AS_PLAIN.written(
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
    windows.CROSSES_EPISODE.written(forms(ends.leak, kind=ends.ENDS)),
)

REFERENCES = (
    Categorical(
        "categorical_targets", ("returns",), by_name(_DOUBLE_AS_PLAIN, *_AT_ENDS, *_OF_PROJECTION)
    ),
    Distributions("quantile_targets", ("returns",), by_name(_MAX_PER_QUANTILE, *_AT_ENDS)),
)
