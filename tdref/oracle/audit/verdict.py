"""Decides whether a rollout agrees under some fair reading, and if not, what it shows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tdref.oracle.audit import normalization
from tdref.oracle.audit.inquiry import Inquiry
from tdref.oracle.audit.layout import FINEST
from tdref.oracle.audit.loading import FLAGS, Saved, mapping_of
from tdref.oracle.audit.naming import name_faults
from tdref.oracle.audit.reading import read
from tdref.oracle.audit.recording import Recording
from tdref.oracle.audit.residuals import noise_floor
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.diagnose.search import SearchResult
from tdref.oracle.families.sums import as_plain_returns, from_next_values
from tdref.oracle.plan import next_rows

BOTH_FLAGS = "terminated=terminated, truncated=truncated,  # As each row's own step returned them."
ALREADY_BOOTSTRAPPED = (
    "If the rewards already hold the bootstrap, as in Stable-Baselines3, pass "
    f"{mapping_of('bootstrapped_rewards', 'rewards')}."
)
_PADDED = Doubt(
    "The results that are 0 agree only if they are padding, and there is no mask.",
    "mask=mask,  # True for the rows that count.",
)
_TWO_MEANINGS = Doubt(
    "`dones` fits two readings. If it was stored before the step and so marks an episode's first "
    f"row, as in CleanRL, the rows agree: pass {mapping_of('episode_starts', 'dones')}. If it is "
    "the flag that the row's own step returned, the run has done-flag-off-by-one.",
    BOTH_FLAGS,
)


class Verdict(NamedTuple):
    inquiry: Inquiry
    agrees: bool
    found: SearchResult = SearchResult()
    scaling: str | None = None  # How its advantages were normalised.

    @property
    def standard(self) -> Hypothesis:
        """What the rows are held against: the reference, with the run's own parameters."""
        baseline = self.inquiry.baseline
        return (
            baseline._replace(parameters=self.found.hypotheses[0].parameters)
            if self.found
            else baseline
        )


def decide(recording: Recording, most: int = 2) -> Verdict:
    """The verdict at the finest precision that gives one, with at most `most` faults named."""
    verdict = _decide(replace(recording, epsilon=FINEST), most)
    inquiry, finest = verdict.inquiry, verdict.inquiry.recording
    if verdict.agrees or verdict.scaling or (verdict.found and verdict.found.explains_all):
        return verdict
    if recording.epsilon > FINEST:
        # Rounding would not leave many rows exact under another γ or λ.
        is_exact = finest.kept.sum() > 32 and Inquiry(replace(finest, scalars={})).agrees
        return verdict if is_exact else _decide(recording, most)
    if floor := noise_floor(inquiry.window, inquiry.baseline):
        return _decide(replace(recording, floor=floor), most)
    return verdict


def _decide(recording: Recording, most: int) -> Verdict:
    inquiries = []
    for reading in _styles(recording):
        inquiries.append(inquiry := Inquiry(reading))
        if inquiry.agrees:
            return _once_agreed(inquiry)
    rivals = [*map(Inquiry, _other_flags(inquiries[0]))]
    for rival in rivals:
        if rival.agrees and (verdict := _once_agreed(rival)).agrees:
            return verdict

    verdict = Verdict(inquiries[0], False)
    for inquiry in inquiries if most else ():
        found = name_faults(inquiry, most)
        if found and found.explains_all:
            others = (name_faults(rival, 1) for rival in rivals)
            more = [
                hypothesis for each in others if each.explains_all for hypothesis in each.hypotheses
            ]
            return Verdict(inquiry, False, replace(found, hypotheses=[*found.hypotheses, *more]))
        # Columns that were scaled back may be off for that reason, and so mislead in part.
        if found and not verdict.found and inquiry.recording.outputs is recording.outputs:
            verdict = Verdict(inquiry, False, found)
    return verdict


def _once_agreed(inquiry: Inquiry) -> Verdict:
    recording, (*_, gain, offset, _) = inquiry.recording, inquiry.baseline.parameters
    scaling = None
    if "gain" in recording.up_to:
        scaling = normalization.method(recording, gain, offset)
        is_unstated = scaling is None and recording.scaled == "advantages"
        if is_unstated or scaling == normalization.BY_VARIANCE:
            return Verdict(Inquiry(replace(recording, up_to=())), False, scaling=scaling)
    found = name_faults(inquiry, 0)
    return Verdict(inquiry, not found, found, scaling)


def _styles(recording: Recording) -> Iterator[Recording]:
    """Advantages may be normalised, and a critic's target need not be them plus the values."""
    for scaled in normalization.scalings(recording):
        yield scaled
        if recording.returns_style:  # It was stated.
            continue
        if "returns" in recording.outputs and len(recording.outputs) > 1:
            note = "`returns` holds the plain discounted returns, not advantages plus values."
            yield replace(scaled, returns_style=as_plain_returns, notes=(*scaled.notes, note))
        if "returns" in recording.outputs and "next_values" in recording.held:
            note = "`returns` holds λ-returns from `next_values` alone, as with two critics."
            yield replace(scaled, returns_style=from_next_values, notes=(*scaled.notes, note))


def _other_flags(inquiry: Inquiry) -> Iterator[Recording]:
    """What else the flags may mean, or which flags may be missing. None of these can pass."""
    recording = inquiry.recording
    flags, rows, saved = recording.held & {*FLAGS, "mask"}, recording.rows, recording.saved

    def reread(other: Saved, doubt: Doubt) -> Iterator[Recording]:
        precision: dict[str, Any] = {"epsilon": recording.epsilon, "floor": recording.floor}
        return _styles(replace(read(other), doubts=(doubt,), **precision))

    if flags - {"mask"} == {"dones"}:
        yield from reread(saved.renamed(dones="episode_starts"), _TWO_MEANINGS)
    elif flags <= {"terminated"}:
        filled = next(iter(recording.outputs.values())) != 0
        if not flags and filled.any() and not filled[[0, -1]].all():
            yield from reread(saved.changed(mask=recording.layout.restore(filled)), _PADDED)
        wrong = inquiry.survey(inquiry.baseline).wrong
        resets = wrong & (rows["next_values"] != next_rows(rows["values"], 0))
        reason = "Some rows agree only if they end an episode, and no flag says so."
        for flag, ends in (("truncated", resets), ("terminated", wrong))[: 2 - len(flags)]:
            if ends.any() and ends.mean() <= 0.5:
                yield replace(
                    recording, rows=rows | {flag: ends}, doubts=(Doubt(reason, BOTH_FLAGS),)
                )
