"""Holds one reading of a rollout against hypotheses: on a small window first, then on every row."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import tdref
from tdref.oracle.audit import excerpts
from tdref.oracle.audit.fitting import Fitting
from tdref.oracle.audit.recording import Recording
from tdref.oracle.audit.residuals import Parameters, Residuals, errors, growth, judge
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.search import hypotheses


class Survey(NamedTuple):
    """The verdict on every row, as [time, column]."""

    errors: np.ndarray  # Of the output that is furthest off.
    wrong: np.ndarray
    checked: np.ndarray


class Inquiry:
    """A row that refutes a hypothesis joins the window, where it refutes the like at little cost."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.declared = recording, recording.saved.declared
        gain = 1 / recording.scale if "gain" in recording.up_to else 1.0
        self.start = Parameters(gain=gain)._replace(**recording.scalars)
        self._places = excerpts.telling_places(recording)
        self.window = excerpts.window(recording, self._places)
        self._surveys: list[tuple[Hypothesis, Survey]] = []  # The reference's and one rival's.

        # A run must show what it declares, so a rarer form that changes nothing does not count.
        self.faults = dict(recording.faults)
        plain = Hypothesis(parameters=self.start._replace(gamma=0.5, lam=0.5))
        for name in self.declared:
            base, (usual, *forms) = errors(self.window, plain), self.faults[name].forms
            moves = (errors(self.window, plain._replace(changes=(form,))) - base for form in forms)
            shown = [f for f, move in zip(forms, moves, strict=True) if self._is_visible(move)]
            self.faults[name] = self.faults[name].written([usual, *shown])

    def _is_visible(self, move: np.ndarray) -> bool:
        return bool((np.abs(move) > 1e-9 * self.start.gain * self.recording.scale).any())

    def hypotheses(self, *further: str) -> Iterator[Hypothesis]:
        """Every way to write the declared variants together with these faults."""
        return hypotheses(v for k, v in self.faults.items() if k in further or k in self.declared)

    def screen(self, hypothesis: Hypothesis) -> Residuals:
        return judge(self.window, hypothesis)

    @property
    def fit(self) -> Fitting:
        return Fitting(self.window, self.recording.free)

    def holds(self, hypothesis: Hypothesis) -> bool:
        """Whether it explains every row that can be checked."""
        if self.screen(hypothesis).wrong.any():
            return False
        if (wrong := self.survey(hypothesis).wrong).any():
            self._places += excerpts.spread(wrong, 2)
            self.window = excerpts.window(self.recording, self._places)
        return not wrong.any()

    def survey(self, hypothesis: Hypothesis) -> Survey:
        known = next((survey for each, survey in self._surveys if each == hypothesis), None)
        others = [pair for pair in self._surveys if pair[0] != hypothesis]
        self._surveys = [*others[-1:], (hypothesis, known or self._survey(hypothesis))]
        return self._surveys[-1][1]

    def _survey(self, hypothesis: Hypothesis) -> Survey:
        recording, largest = self.recording, 0.0
        survey = Survey(*(np.zeros(recording.shape, kind) for kind in (np.float32, bool, bool)))
        for block in excerpts.blocks(recording):
            found, own = judge(block, hypothesis), block.counted.any(1)
            worst = found.errors[0]
            if len(found.errors) > 1:
                worst = np.abs(found.errors / found.allowed).argmax(0).choose(found.errors)
            for whole, part in zip(survey, (worst, found.wrong, found.checked), strict=True):
                whole[block.times[own], block.columns] = part[own]
            largest = found.allowed[:, found.checked].max(initial=largest)
        if len(recording.scalars) == 2 and not survey.wrong.any():
            # Errors that each pass for rounding must not add up to more.
            small = np.where(survey.checked, survey.errors, 0)
            decay: Any = {k: recording.rows.get(k, v) for k, v in recording.scalars.items()}
            total = tdref.gae_from_td_errors(small, **decay, truncated=recording.ends, time_axis=0)
            bound = largest * max(2, growth(recording, hypothesis.parameters))
            survey.wrong[:] = survey.checked & (np.abs(total) > bound)
        return survey

    def fitted(self, hypothesis: Hypothesis) -> Hypothesis:
        """The hypothesis with the parameters that most rows agree on."""
        start = hypothesis._replace(parameters=self.start)
        hypothesis = self.fit.solve(start, robust=False)
        if self.recording.free and self.screen(hypothesis).wrong.any():
            hypothesis = self.fit.solve(start, robust=True)
        return self.fit.tidy(hypothesis)

    @cached_property
    def baseline(self) -> Hypothesis:
        """The reference, in the form of the declared variants that the rows are nearest to."""
        forms = list(self.hypotheses())
        best = self.fitted(forms[0])
        for _ in range(8):
            if len(forms) > 1:
                rivals = [hypothesis._replace(parameters=best.parameters) for hypothesis in forms]
                best = self.fitted(min(rivals, key=lambda each: self.screen(each).wrong.sum()))
            if self.screen(best).wrong.any() or self.holds(best):
                break
            best = self.fitted(best)
        return best

    @cached_property
    def agrees(self) -> bool:
        return self.holds(self.baseline)
