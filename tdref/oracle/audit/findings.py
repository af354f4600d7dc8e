"""Turns a verdict into its report: which rows are wrong, and what the first one holds."""

import numpy as np

import tdref
from tdref.oracle.audit import doubts, excerpts
from tdref.oracle.audit.hints import hints
from tdref.oracle.audit.inquiry import Survey
from tdref.oracle.audit.loading import NAMES
from tdref.oracle.audit.normalization import BY_VARIANCE
from tdref.oracle.audit.recording import Recording
from tdref.oracle.audit.report import Audit, BadRow
from tdref.oracle.audit.residuals import judge
from tdref.oracle.audit.sequences import lost_rewards
from tdref.oracle.audit.verdict import Verdict
from tdref.oracle.diagnose.pattern import shared_by_wrong_rows
from tdref.oracle.diagnose.report import number
from tdref.oracle.plan import next_rows

_FILLERS = (
    "No row after an episode's end has a reward, as under next-step autoreset. Such rows are no "
    "real steps, and the loss must leave them out (autoreset-filler-row)."
)


def report_of(subject: str, verdict: Verdict) -> Audit:
    inquiry, recording = verdict.inquiry, verdict.inquiry.recording
    survey, scalars, saved = _survey(verdict), _known_scalars(verdict), recording.saved
    *_, gain, offset, _ = verdict.standard.parameters
    report = Audit(
        subject=subject,
        reference=recording.reference.name,
        compared=int(np.count_nonzero(survey.checked)),
        declared=[*saved.declared],
        faults=[BY_VARIANCE] if verdict.scaling == BY_VARIANCE else verdict.found.names,
        trusted=[*doubts.trusted(recording)],
        notes=[*recording.notes, *[_FILLERS] * doubts.has_fillers(recording)],
        not_covered=[*doubts.not_covered(recording)],
        gamma=scalars.get("gamma"),
        lam=scalars.get("lam"),
        gain=gain,
        offset=offset,
        recovered=[name for name in scalars if name in recording.free],
        unread=[*saved.unread],
        _recording=recording,
        _survey=survey,
    )
    if verdict.agrees:
        report.doubts = [*doubts.doubts(inquiry)]
        report.notes += saved.lookalikes(*NAMES)
        if verdict.scaling and verdict.scaling != "as computed":
            numbers = f"{number(gain, 4)} times the true ones, plus {number(offset, 4)}"
            report.notes.append(f"The advantages are {verdict.scaling}: {numbers}.")
    else:
        report.first_bad_row = _first_bad_row(verdict, survey, bool(scalars))
        report.hints = [*hints(verdict)]
        if not verdict.found or survey.wrong.size <= 10**6:  # Beside a name it is not worth much.
            report.pattern = _pattern(recording, survey)
    if verdict.found and (rest := inquiry.survey(verdict.found.hypotheses[0])).wrong.any():
        first = list(recording.layout.index(*excerpts.spread(rest.wrong, 1)[0]))
        remains = f"That leaves {rest.wrong.sum():,} wrong rows unexplained, the first at {first}."
        report.hints.insert(0, " ".join(filter(None, [remains, _pattern(recording, rest)])))
    if recording.is_tokens and (lost := lost_rewards(recording)).any():
        report.faults.append("reward-on-masked-token")
        report._survey = survey._replace(wrong=survey.wrong | lost)
        place = excerpts.spread(lost, 1)[0]
        index, reward = recording.layout.index(*place), float(recording.rows["rewards"][place])
        report.first_bad_row = report.first_bad_row or BadRow(
            "rewards", index, reward, 0, 0, {"mask": 0}
        )
    if report.passed:
        report.undetectable = [*doubts.invisible_faults(inquiry)]
    return report


def _pattern(recording: Recording, survey: Survey) -> str | None:
    rows = survey.wrong, recording.rows["terminated"], recording.rows["truncated"]
    pattern = shared_by_wrong_rows([rows])
    if pattern and not recording.held & {"terminated", "truncated"}:
        return pattern.replace("terminated", "at an episode's end")
    return pattern


def _known_scalars(verdict: Verdict) -> dict[str, float]:
    """γ and λ, where they were given, or where the rows and every hypothesis determine them."""
    inquiry = verdict.inquiry
    hypotheses = verdict.found.hypotheses or [inquiry.baseline]
    names = {*inquiry.recording.scalars, *inquiry.fit.uncertainty(hypotheses[0])}
    names -= inquiry.recording.rows.keys()
    found = {k: [getattr(each.parameters, k) for each in hypotheses] for k in ("gamma", "lam")}
    return {name: each[0] for name, each in found.items() if name in names and np.ptp(each) < 1e-3}


def _survey(verdict: Verdict) -> Survey:
    """Every row against the reference."""
    inquiry, recording = verdict.inquiry, verdict.inquiry.recording
    errors, wrong, checked = inquiry.survey(verdict.standard)
    if verdict.agrees:
        return Survey(errors, wrong, checked)
    # A row that failed to inherit the next row's error is right itself.
    gamma, lam, *_ = verdict.standard.parameters
    ends = recording.ends | ~next_rows(wrong, False)
    total = tdref.gae_from_td_errors(errors, gamma=gamma, lam=lam, truncated=ends, time_axis=0)
    finite = np.logical_and.reduce([np.isfinite(each) for each in recording.outputs.values()])
    cancels = np.abs(total) < 1e-3 * np.abs(errors)
    right = wrong & ~ends & np.where(np.isfinite(errors), cancels, finite)
    errors, wrong = np.where(right, 0, errors), wrong & ~right
    if verdict.found:  # An unverifiable row that the fault predicts is off by an unknown amount.
        own = inquiry.survey(verdict.found.hypotheses[0])
        shown = own.checked & ~own.wrong & ~checked
        errors, wrong, checked = np.where(shown, np.nan, errors), wrong | shown, checked | shown
    return Survey(errors, wrong, checked)


def _first_bad_row(verdict: Verdict, survey: Survey, has_scalars: bool) -> BadRow:
    recording = verdict.inquiry.recording
    t, column = place = divmod(int(survey.wrong.argmax()), recording.shape[1])
    window = excerpts.window(recording, [place])
    at = tuple(np.argwhere(window.counted & (window.times == t) & (window.columns == column))[0])
    found = judge(window, verdict.standard)
    errors, allowed = found.errors[:, at[0], at[1]], found.allowed[:, at[0], at[1]]
    which = int(np.argmax(~(np.abs(errors) <= allowed)))
    name = list(recording.outputs)[which]
    got = float(recording.outputs[name][place])
    expected = float(got - errors[which])
    is_known = has_scalars and found.checked[at] and np.isfinite(expected)

    held, has_kinds = recording.held, bool(recording.held & {"terminated", "truncated"})
    follows = "values" in held and not (recording.ends[place] or recording.is_tokens)
    has_next = (follows or "next_values" in held) and not recording.unknown[place]
    shown = {
        "td_error" if "td_errors" in held else "reward": "rewards",
        "value": "values" in held and "td_errors" not in held and "values",
        "next_value": has_next and "td_errors" not in held and "next_values",
        "terminated" if has_kinds else "done": "terminated",
        "truncated": has_kinds and "truncated",
    }
    inputs = {label: window.rows[row][at].item() for label, row in shown.items() if row}
    index, output = recording.layout.index(t, column), name.removeprefix("normalized_")
    return BadRow(output, index, got, expected if is_known else None, float(allowed[which]), inputs)
