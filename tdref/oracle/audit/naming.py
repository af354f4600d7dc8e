"""The evidence for naming a rollout's faults: which hypotheses fit, and not by luck."""

from collections.abc import Iterator, Sized
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from tdref.oracle.audit.excerpts import Excerpt
from tdref.oracle.audit.inquiry import Inquiry
from tdref.oracle.audit.recording import LAST_END
from tdref.oracle.audit.residuals import errors, varied
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.search import SearchResult, search, search_partial
from tdref.oracle.plan import Change, next_rows

# These change every row, so they need a γ and λ of their own.
_FORMULAS = ("decay-missing-gamma", "first-hop-missing-lambda")
LUCK = 1e-3  # What could happen by chance this often is no evidence.


def name_faults(inquiry: Inquiry, most: int) -> SearchResult:
    """Where the rows agree, those whose bootstrap was not saved may still show a fault."""
    evidence, faults = _Evidence(inquiry), inquiry.faults
    if inquiry.agrees:
        if (inquiry.survey(inquiry.baseline).checked == inquiry.recording.kept).all():
            return SearchResult()
        shown_elsewhere = {*_FORMULAS, "done-flag-off-by-one"} - {*inquiry.declared}
        faults, most = {k: v for k, v in faults.items() if k not in shown_elsewhere}, 0
    if found := search(faults, evidence.match, declared=inquiry.declared, most=most):
        return found
    found = search_partial(
        faults, lambda hypothesis: evidence.mend(hypothesis)[1], declared=inquiry.declared
    )
    mended = [evidence.mend(hypothesis)[0] for hypothesis in found.hypotheses]
    return replace(found, hypotheses=mended, explains_all=inquiry.agrees)


class _Evidence:
    def __init__(self, inquiry: Inquiry) -> None:
        self.inquiry, self.baseline, self._window = inquiry, inquiry.baseline, inquiry.window
        self._base = inquiry.screen(self.baseline)
        self._reach, self._shared = cache(self._rows_reached), cache(self._parameters)

    def match(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """The hypothesis with its parameters, if it explains every row."""
        inquiry, reached = self.inquiry, self._reached(hypothesis)
        formulas = [name for name in reached if name in _FORMULAS]
        if len(reached) > 1 or self._is_settled:
            # Its forms must spoil no right row, and between them touch every wrong one.
            others = [rows for name, rows in reached.items() if name not in formulas]
            if any(rows is None for rows in others) or not (formulas or np.any(others, 0).all()):
                return None
        hypothesis = hypothesis._replace(parameters=self._shared(*formulas))
        if len(reached) == 1 and not self._is_settled and inquiry.screen(hypothesis).wrong.any():
            hypothesis = inquiry.fit.solve(hypothesis, robust=False)
            hypothesis = (
                hypothesis
                if inquiry.screen(hypothesis).wrong.any()
                else inquiry.fit.tidy(hypothesis)
            )
        if inquiry.screen(hypothesis).wrong.any():
            return None
        limit = LUCK ** len(reached)  # There are far more pairs to try.
        fitting = (each for each in self._by_kind(hypothesis) if inquiry.holds(each))
        return next((each for each in fitting if self._explained(each)[1] < limit), None)

    def mend(self, hypothesis: Hypothesis) -> tuple[Hypothesis, Sized]:
        """The hypothesis with its parameters, and the rows it explains."""
        inquiry, baseline = self.inquiry, self.baseline
        if all(rows is not None for rows in self._reached(hypothesis).values()):
            for each in self._by_kind(hypothesis._replace(parameters=baseline.parameters)):
                rows, chance = self._explained(each)
                if chance < LUCK:
                    plain = inquiry.survey(baseline._replace(parameters=each.parameters))
                    own = inquiry.survey(each)
                    rest = own.errors[own.wrong], plain.errors[own.wrong]
                    # Where most rows stay wrong, such as in a result of all 0, a few fit anything.
                    if (
                        np.allclose(*rest, equal_nan=True)
                        and own.wrong.sum() < own.checked.sum() / 2
                    ):
                        return each, np.flatnonzero(rows)
        return hypothesis, ()

    def _reached(self, hypothesis: Hypothesis) -> dict[str, Any]:
        forms = zip(hypothesis.names, hypothesis.changes, strict=True)
        return {k: self._reach(form) for k, form in forms if k not in self.inquiry.declared}

    def _by_kind(self, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
        """The hypothesis under each reading of the ends of unknown kind."""
        whole, longest = self.inquiry.recording.episode_lengths
        if self.inquiry.recording.unkinded.any():
            yield varied(hypothesis, ends="terminated")
            if (whole == longest).all():  # No episode ends early.
                yield varied(hypothesis, ends="truncated")
        yield hypothesis

    def _parameters(self, *formulas: str) -> object:
        plainest = next(self.inquiry.hypotheses(*formulas))
        return (self.inquiry.fitted(plainest) if formulas else self.baseline).parameters

    @cached_property
    def _is_settled(self) -> bool:
        """Whether so many rows are ordinary that no fault at the others could move the fit."""
        recording = self.inquiry.recording
        ordinary = recording.kept & ~recording.ends & next_rows(recording.kept, False)
        return not recording.free or ordinary.sum() > max(100, 0.7 * recording.kept.sum())

    def _rows_reached(self, change: Change) -> np.ndarray | None:
        """Which wrong rows one form touches, unless it spoils a right one."""
        base, changes = self._base, (*self.baseline.changes, change)
        moves = errors(self._window, self.baseline._replace(changes=changes)) - base.errors
        touched = (np.abs(moves) > 1e-3 * base.allowed).any(0)
        spoiled = (np.abs(moves) > 4 * base.allowed).any(0) & base.checked & ~base.wrong
        return None if spoiled.any() else touched[base.wrong]

    def _explained(self, hypothesis: Hypothesis) -> tuple[np.ndarray, float]:
        """The rows that it predicts and the reference does not, and the chance of that."""
        inquiry, window = self.inquiry, self.inquiry.window
        plain = self.baseline._replace(parameters=hypothesis.parameters._replace(ends="unknown"))
        own = inquiry.screen(hypothesis)
        base = (
            self._base
            if plain == self.baseline and window is self._window
            else inquiry.screen(plain)
        )
        right = own.checked & ~own.wrong
        if own.checked.sum() <= len(inquiry.recording.free):
            return right, 1.0
        chance = np.fmin(own.allowed / np.abs(base.errors), 1).min(0)[right & base.wrong].prod()
        # Any result could be right where the bootstrap is unknown, but only with this bootstrap:
        gamma, _, gain, *_ = plain.parameters
        weight = gamma * (gain if next(iter(window.outputs)) == inquiry.recording.scaled else 1)
        used = np.where(window.rows["terminated"], 0, window.rows["next_values"])
        implied, slack = used + base.errors[0] / weight, base.allowed[0] / weight
        open_rows = right & ~base.checked & ~_is_innocent(window, implied, slack)
        chance *= coincidence(window, open_rows, implied, slack)
        return (right & base.wrong) | open_rows, chance


def _is_innocent(window: Excerpt, implied: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Where a right run may take just this bootstrap."""
    recording, rows = window.recording, window.rows
    may_be_terminal = window.unkinded.copy()
    may_be_terminal[-1] |= recording.held.isdisjoint(LAST_END)
    stand_ins = (
        (0, may_be_terminal),
        (rows["next_values"], ~window.unknown),
        (next_rows(rows["values"], np.nan), recording.may_have_fillers),
    )
    return np.any([(np.abs(implied - value) <= slack) & where for value, where in stand_ins], 0)


def coincidence(
    window: Excerpt, rows: np.ndarray, bootstraps: np.ndarray, slack: np.ndarray
) -> float:
    """The chance that the critic gives just these numbers for the states after these rows."""
    if not rows.any():
        return 1.0
    values, counted = window.rows["values"], window.counted
    others, moves = values[counted], np.abs(np.diff(values, axis=0))[counted[:-1]]
    span, chance = max(np.ptp(others), np.abs(others).max()), 1.0
    distinct = np.unique(np.column_stack([bootstraps[rows], slack[rows], values[rows]]), axis=0)
    for bootstrap, within, value in distinct[:32]:  # Equal columns count once.
        repeats = ((np.abs(others - bootstrap) <= within).sum() - 1) / others.size
        stalls = np.mean(moves <= within) if moves.size else 0
        share = max(repeats, stalls * (abs(bootstrap - value) <= within or stalls > 0.9))
        # A critic that often gives this number, or hardly varies, may well give it every time.
        chance *= 1 if share > 0.1 else max(share, within / max(span, within))
    return chance
