"""Fills in an audit's report from its verdict: which rows are wrong, and what the first holds.

A row is one timestep of one environment or sequence. A row counts as wrong where an error arises.
Earlier rows that only inherit the error through the backward sum do not.
"""

import numpy as np

import tdref
from tdref.oracle.audit import excerpts, remarks, residuals
from tdref.oracle.audit.context import RowResults
from tdref.oracle.audit.doubts import NAMES_THAT_MUST_BE_READ, find_doubts
from tdref.oracle.audit.excerpts import Position
from tdref.oracle.audit.hints import find_hints
from tdref.oracle.audit.loading import NAMES
from tdref.oracle.audit.report import Audit, BadRow
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.audit.scaling import BY_VARIANCE, NOT_SCALED
from tdref.oracle.audit.sequences import scores_on_masked_tokens
from tdref.oracle.audit.verdict import Verdict
from tdref.oracle.diagnose.fit import RATES
from tdref.oracle.diagnose.pattern import shared_by_wrong_rows
from tdref.oracle.diagnose.report import number
from tdref.oracle.plan import next_rows

# In a larger rollout, the pattern of the wrong rows takes too long for what it adds to a name.
_MOST_ROWS_FOR_PATTERN = 10**6
_SAME_RATE = 1e-3  # Hypotheses agree on γ or λ if they differ by less.
_CANCELLED_SHARE = 1e-3  # Two errors cancel if less than this share remains.


def build_report(subject: str, verdict: Verdict) -> Audit:
    context, rollout = verdict.context, verdict.context.rollout
    results, rates = _row_results(verdict), _known_rates(verdict)
    report = Audit(
        subject=subject,
        reference=rollout.reference.name,
        compared=int(np.count_nonzero(results.checked)),
        declared=list(rollout.saved.declared),
        faults=[BY_VARIANCE] if verdict.scaling == BY_VARIANCE else verdict.found.names,
        trusted=list(remarks.assumptions(rollout)),
        notes=list(rollout.notes),
        not_covered=remarks.situations_not_covered(rollout),
        gamma=rates.get("gamma"),
        lam=rates.get("lam"),
        gain=verdict.expected.parameters.gain,
        offset=verdict.expected.parameters.offset,
        recovered=[name for name in rates if name in rollout.free_parameters],
        unread=list(rollout.saved.unread),
        _rollout=rollout,
        _results=results,
    )
    if verdict.agrees:
        _add_doubts_and_notes(report, verdict)
    else:
        report.first_bad_row = _first_wrong_row(verdict, results, knows_rates=bool(rates))
        report.hints = [*_unexplained_rest(verdict), *find_hints(verdict)]
        if not verdict.found or results.wrong.size <= _MOST_ROWS_FOR_PATTERN:
            report.pattern = _pattern(rollout, results.wrong)
    if rollout.is_tokens:
        _add_lost_scores(report, rollout)
    if report.passed:
        report.undetectable = list(remarks.undetectable_faults(context))
    return report


def _add_doubts_and_notes(report: Audit, verdict: Verdict) -> None:
    report.doubts = list(find_doubts(verdict.context))
    redundant_names = [name for name in NAMES if name not in NAMES_THAT_MUST_BE_READ]
    report.notes += verdict.context.rollout.saved.mapping_advice(*redundant_names)
    if verdict.scaling not in (None, NOT_SCALED):
        report.notes.append(
            f"The advantages are {verdict.scaling}: they are {number(report.gain, 4)} times the "
            f"true ones, plus {number(report.offset, 4)}."
        )


def _add_lost_scores(report: Audit, rollout: ParsedRollout) -> None:
    """A score on a masked token is a fault, even though the sums skip it correctly."""
    lost = scores_on_masked_tokens(rollout)
    if not lost.any():
        return
    report.faults.append("reward-on-masked-token")
    report._results = report._results._replace(wrong=report._results.wrong | lost)
    if report.first_bad_row is None:
        position = excerpts.first_position(lost)
        report.first_bad_row = BadRow(
            output="rewards",
            index=rollout.layout.saved_index(*position),
            got=float(rollout.inputs["rewards"][position]),
            expected=0,
            allowance=0,
            inputs={"mask": 0},
        )


def _unexplained_rest(verdict: Verdict) -> list[str]:
    """A hint about the rows that are still wrong under the named fault, if there are any."""
    if not verdict.found:
        return []
    rollout = verdict.context.rollout
    wrong = verdict.context.row_results(verdict.found.hypotheses[0]).wrong
    if not wrong.any():
        return []
    first = list(rollout.layout.saved_index(*excerpts.first_position(wrong)))
    hint = (
        f"That leaves {wrong.sum():,} wrong rows unexplained, the first at {first}. "
        "Fix this fault, then audit again."
    )
    if pattern := _pattern(rollout, wrong):
        hint += f" Among those rows: {pattern}"
    return [hint]


def _pattern(rollout: ParsedRollout, wrong: np.ndarray) -> str | None:
    flags = rollout.inputs["terminated"], rollout.inputs["truncated"]
    pattern = shared_by_wrong_rows([(wrong, *flags)])
    if pattern and not _saved_kind_of_end(rollout):
        return pattern.replace("terminated", "at an episode's end")
    return pattern


def _saved_kind_of_end(rollout: ParsedRollout) -> bool:
    return not rollout.names.isdisjoint(("terminated", "truncated"))


def _known_rates(verdict: Verdict) -> dict[str, float]:
    """γ and λ, if they were given, or if the rows determine them under every explanation."""
    context, rollout = verdict.context, verdict.context.rollout
    hypotheses = verdict.found.hypotheses or [context.baseline]
    known = {*rollout.rates, *context.fit.standard_errors(hypotheses[0])}
    rates = {}
    for name in RATES:
        values = [getattr(hypothesis.parameters, name) for hypothesis in hypotheses]
        varies_by_row = name in rollout.inputs
        if name in known and not varies_by_row and np.ptp(values) < _SAME_RATE:
            rates[name] = values[0]
    return rates


def _row_results(verdict: Verdict) -> RowResults:
    """How every row compares with what the run should have computed."""
    results = verdict.context.row_results(verdict.expected)
    if verdict.agrees:
        return results
    is_right = _right_before_damaged_row(verdict, results)
    errors, wrong = np.where(is_right, 0, results.errors), results.wrong & ~is_right
    if not verdict.found:
        return RowResults(errors, wrong, results.checked)
    # A row with an unsaved bootstrap is wrong if the fault predicts it, but by an unknown amount.
    faulty = verdict.context.row_results(verdict.found.hypotheses[0])
    exposed = faulty.checked & ~faulty.wrong & ~results.checked
    return RowResults(np.where(exposed, np.nan, errors), wrong | exposed, results.checked | exposed)


def _right_before_damaged_row(verdict: Verdict, results: RowResults) -> np.ndarray:
    """The rows that seem wrong only because the next row was changed after the sum was made.

    Such a row did not inherit the next row's error, so the two errors cancel.
    """
    rollout, parameters = verdict.context.rollout, verdict.expected.parameters
    stops = rollout.ends | ~next_rows(results.wrong, False)
    total = tdref.gae_from_td_errors(
        results.errors, gamma=parameters.gamma, lam=parameters.lam, truncated=stops, time_axis=0
    )
    cancels = np.abs(total) < _CANCELLED_SHARE * np.abs(results.errors)
    # If the next row is NaN, nothing can cancel. Then it is enough that this row is a number.
    is_finite = np.logical_and.reduce([np.isfinite(each) for each in rollout.outputs.values()])
    return results.wrong & ~stops & np.where(np.isfinite(results.errors), cancels, is_finite)


def _first_wrong_row(verdict: Verdict, results: RowResults, knows_rates: bool) -> BadRow:
    rollout = verdict.context.rollout
    t, column = position = excerpts.first_position(results.wrong)
    excerpt = excerpts.around(rollout, [position])
    i, j = np.argwhere(excerpt.counted & (excerpt.times == t) & (excerpt.columns == column))[0]
    found = residuals.residuals(excerpt, verdict.expected)
    errors, allowed = found.errors[:, i, j], found.allowed[:, i, j]
    which = int(np.argmax(~(np.abs(errors) <= allowed)))  # The first output that is wrong.

    name = list(rollout.outputs)[which]
    got = float(rollout.outputs[name][position])
    expected = float(got - errors[which])
    knows_expected = knows_rates and found.checked[i, j] and np.isfinite(expected)
    shown = _inputs_to_show(rollout, position)
    return BadRow(
        output=name.removeprefix("normalized_"),
        index=rollout.layout.saved_index(t, column),
        got=got,
        expected=expected if knows_expected else None,
        allowance=float(allowed[which]),
        inputs={label: excerpt.inputs[key][i, j].item() for label, key in shown.items()},
    )


def _inputs_to_show(rollout: ParsedRollout, position: Position) -> dict[str, str]:
    """A label for each input of a row that comes from the saved arrays, and is no placeholder."""
    names = rollout.names
    if "td_errors" in names:
        shown = {"td_error": "rewards"}
    else:
        shown = {"reward": "rewards"}
        if "values" in names:
            shown["value"] = "values"
        next_row_serves = "values" in names and not (rollout.ends[position] or rollout.is_tokens)
        if (next_row_serves or "next_values" in names) and not rollout.missing_bootstrap[position]:
            shown["next_value"] = "next_values"
    if _saved_kind_of_end(rollout):
        return shown | {"terminated": "terminated", "truncated": "truncated"}
    return shown | {"done": "terminated"}
