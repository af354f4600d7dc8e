"""Explains the targets of a critic V(s) that the script scales and shifts before it trains on them.

Monte Carlo returns may simply be standardised, since they read no value. A target that bootstraps
does read values. If the critic learns (y − μ) / σ, its outputs must be turned back into σ·V + μ
before they enter y. The statistics μ and σ may change with each update. So within one update,

    target = a·(the part of y from rewards) + b·(from values) + c·(from a value of 1) + d,

and a regression finds a, b, c and d. They show which statistics normalised the target, and which
undid the normalisation of the values. The script is right if those are the same.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.bootstraps import constant_values
from tdref.oracle.watch.judge.comparisons import (
    Matches,
    ScaledComparison,
    TrainedRows,
    targets_of_known_steps,
)
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.explanations import Explanation, explain
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formulas import (
    RewardChange,
    TargetFormula,
    guessed_formulas,
    monte_carlo_formulas,
)
from tdref.oracle.watch.judge.steps import Flags, Steps
from tdref.oracle.watch.planted import Floats

FEWEST_ROWS_TO_NORMALISE = 8  # With fewer, a fitted scale and shift would match almost anything.
_FEWEST_ROWS_FOR_FOUR_WEIGHTS = 16
_FEWEST_ROUNDS = 3  # The statistics of one round are used in the next, and the first has none.
_SAME_STATISTIC = 2e-3  # Relative to σ. It allows for the ε that scripts add to σ.
_LOOSENESS = 8  # Normalising adds roundings, and magnifies the earlier ones.
_MOST_FORMULAS = 12


def explain_as_normalised(findings: Findings, loss: CriticLoss) -> Explanation | None:
    rows = loss.rows
    if not loss.has_known_state_values or np.bincount(rows.rounds).max() < FEWEST_ROWS_TO_NORMALISE:
        return None
    return _explain_as_monte_carlo(findings, loss) or _explain_with_bootstrap(findings, loss)


def _explain_as_monte_carlo(findings: Findings, loss: CriticLoss) -> Explanation | None:
    steps, known, rows = findings.steps, findings.hyperparameters, loss.rows
    explanation = explain(
        partial(ScaledComparison, steps, "returns"),
        replace(rows, updates=rows.rounds),
        [replace(formula, normalisation="targets") for formula in monte_carlo_formulas(known)],
        known,
        most_faults=1,
        is_quick=True,
    )
    if not (explanation and explanation.explains_all):
        return None
    time_limits = rows.steps[(steps.only_truncated & ~steps.abandoned)[rows.steps]]
    if len(time_limits):
        example = f"{steps.describe(time_limits[0])}\n  is trained on its reward alone"
        findings.add_fault("truncation-as-termination", loss.records, example)
        findings.report.hints.append(
            "A critic that learns standardised returns is in the wrong units for a bootstrap. "
            "Train it on the returns as they are, and standardise only the advantages."
        )
    return explanation


class _Normalisation(NamedTuple):
    """A mean and a standard deviation for each update, in the units of the planted rewards."""

    means: Floats
    deviations: Floats

    def equal(self, other: "_Normalisation") -> Flags:
        allowed = _SAME_STATISTIC * self.deviations
        same_means = abs(self.means - other.means) <= allowed
        return same_means & (abs(self.deviations - other.deviations) <= allowed)

    def at(self, updates: Flags | slice) -> "_Normalisation":
        return _Normalisation(self.means[updates], self.deviations[updates])


class NormalisedComparison:
    """Compares targets with a formula, with the weights a, b, c and d fitted to each update."""

    def __init__(self, steps: Steps, formula: TargetFormula, rows: TrainedRows) -> None:
        self.rows = rows

        def with_values(value: float) -> TargetFormula:
            arguments = partial(constant_values, value)
            return replace(formula, bootstrap=replace(formula.bootstrap, arguments=arguments))

        no_rewards = RewardChange(scale=0)
        parts = [
            with_values(0),
            replace(formula, reward=no_rewards),
            replace(with_values(1), reward=no_rewards),
        ]
        self._parts = [targets_of_known_steps(steps, part, rows) for part in parts]
        self.expected_targets = self._parts[0]
        self.updates, self.group_of_row = np.unique(rows.updates, return_inverse=True)

    def weights(self, hypothesis: Hypothesis) -> Floats:
        """a, b, c and d, as [update, 4]."""
        columns = self._columns(hypothesis)
        groups = [self.group_of_row == group for group in range(len(self.updates))]
        fits = [np.linalg.lstsq(columns[rows], self.rows.values[rows], None)[0] for rows in groups]
        return np.array(fits)

    def matches(self, hypothesis: Hypothesis) -> Matches:
        return Matches(self.rows.steps, self.expected_under(hypothesis, matched_by=hypothesis))

    def expected_under(self, hypothesis: Hypothesis, matched_by: Hypothesis) -> Floats:
        return (self._columns(hypothesis) * self.weights(matched_by)[self.group_of_row]).sum(axis=1)

    def wrong(self, hypothesis: Hypothesis) -> Flags:
        errors = self.matches(hypothesis).expected - self.rows.values
        return abs(errors) > _LOOSENESS * self.rows.tolerance

    def chance_of_match(self, hypothesis: Hypothesis) -> float:
        return 0.0

    def _columns(self, hypothesis: Hypothesis) -> Floats:
        parts = [part(hypothesis)[0] for part in self._parts]
        return np.stack([*parts, np.ones(len(self.rows))], axis=1)


def _explain_with_bootstrap(findings: Findings, loss: CriticLoss) -> Explanation | None:
    steps, known, rows = findings.steps, findings.hyperparameters, loss.rows
    if not steps.are_on_policy(rows.states, rows.rounds):
        return None
    formulas = list(guessed_formulas(loss.bootstraps[:1], known, is_on_policy=True))
    formulas = [formula for formula in formulas if formula.n == 1][:_MOST_FORMULAS]
    # The statistics may change with each round, or with each minibatch.
    for updates in (rows.rounds, rows.updates):
        if np.bincount(updates)[updates].min() < _FEWEST_ROWS_FOR_FOUR_WEIGHTS:
            continue
        grouped = replace(rows, updates=updates)
        explanation = _first_that_explains(findings, grouped, formulas)
        if explanation and isinstance(explanation.comparison, NormalisedComparison):
            return _judge_statistics(findings, loss, explanation, explanation.comparison)
    return None


def _first_that_explains(
    findings: Findings, rows: TrainedRows, formulas: list[TargetFormula]
) -> Explanation | None:
    explanation = explain(
        partial(NormalisedComparison, findings.steps),
        rows,
        formulas,
        findings.hyperparameters,
        most_faults=1,
        samples_whole_updates=True,
        is_quick=True,
    )
    return explanation if explanation and explanation.explains_all else None


def _judge_statistics(
    findings: Findings, loss: CriticLoss, explanation: Explanation, comparison: NormalisedComparison
) -> Explanation | None:
    a, b, c, d = comparison.weights(explanation.hypothesis).T
    if not ((a > _SAME_STATISTIC).all() and (b > _SAME_STATISTIC).all()):
        return None
    normalising, undoing = _Normalisation(-d / a, 1 / a), _Normalisation(c / a, b / a)
    rounds = np.zeros(len(a), int)
    rounds[comparison.group_of_row] = comparison.rows.rounds
    begins_round = np.diff(rounds) > 0
    latest = normalising.at(slice(-1)).at(begins_round)  # Of the round before.
    findings.baseline_scales[comparison.rows.steps] = b[comparison.group_of_row]

    formula = replace(explanation.formula, normalisation="values")
    if np.allclose([b - 1, c, d], 0, atol=_SAME_STATISTIC):  # Only the rewards are rescaled.
        formula = replace(explanation.formula, reward=RewardChange(own="rescaled"))
    elif normalising.equal(undoing).all():
        pass
    elif begins_round.sum() + 1 < _FEWEST_ROUNDS:
        findings.need_more_training(
            "The critic's targets are normalised. Too few rounds were seen."
        )
    elif undoing.at(slice(1, None)).at(begins_round).equal(latest).all():
        pass
    elif (
        undoing.equal(undoing.at(slice(1))).all()
        and not normalising.equal(latest.at(slice(1))).all()
    ):
        formula = replace(formula, normalisation="targets")
        findings.add_difference(
            "The critic is trained on normalised targets, but its outputs enter the next targets "
            "with that normalisation not undone. So rewards and values are in different units.",
            "train the critic on the returns as they are, and normalise only the advantages",
            loss.records,
            f"in the last update, the targets\n  are divided by {number(1 / a[-1], 3)}",
        )
    else:
        return None
    return replace(explanation, formula=formula)
