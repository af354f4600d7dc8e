"""Finds the known formula, with known faults, that gives a critic's targets exactly."""

from functools import partial

from tdref.oracle.watch.judge.bootstraps import Bootstrap
from tdref.oracle.watch.judge.comparisons import ExactComparison, TrainedRows
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.explanations import Explanation, explain
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formula_fitting import fitted_formulas
from tdref.oracle.watch.judge.formulas import TargetFormula, guessed_formulas
from tdref.oracle.watch.judge.wrong_bootstraps import wrong_bootstraps


def fit_formulas(findings: Findings, loss: CriticLoss, rows: TrainedRows) -> list[TargetFormula]:
    """The formulas that fit most of `rows`. Those with a wrong bootstrap are the last resort."""
    steps = findings.steps
    is_on_policy = steps.are_on_policy(rows.states, rows.rounds)
    targets = rows.value_of_each_step(len(steps))

    def fit(bootstraps: list[Bootstrap]) -> list[TargetFormula]:
        known, tolerance = findings.hyperparameters, rows.tolerance
        return list(fitted_formulas(bootstraps, known, steps, targets, tolerance, is_on_policy))

    trained = findings.critic_records.keys()
    wrong_ones = wrong_bootstraps(loss.critic, loss.bootstraps, trained, steps.info)
    return fit(loss.bootstraps) or fit(list(wrong_ones))


def candidate_formulas(
    findings: Findings, loss: CriticLoss, rows: TrainedRows
) -> list[TargetFormula]:
    """The fitted formulas, or else those that the script's own numbers make."""
    is_on_policy = findings.steps.are_on_policy(rows.states, rows.rounds)
    guesses = guessed_formulas(loss.bootstraps, findings.hyperparameters, is_on_policy)
    return fit_formulas(findings, loss, rows) or list(guesses)


def explain_exactly(
    findings: Findings, loss: CriticLoss, rows: TrainedRows, formulas: list[TargetFormula]
) -> Explanation | None:
    """The best explanation. It may leave some rows wrong."""
    compare = partial(ExactComparison, findings.steps, loss.critic)
    return explain(compare, rows, formulas, findings.hyperparameters)
