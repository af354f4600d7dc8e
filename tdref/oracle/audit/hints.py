"""Hints for a mismatch, whose cause may lie in how the rollout was saved or audited.

The rollout is audited again under other *readings*: with an array that means something else, two
arrays swapped, another time axis, and so on. The first reading under which it is right, or has
only a known fault, becomes a hint. The verdict stays a mismatch.
"""

from collections.abc import Iterator
from string import Template
from typing import NamedTuple

from tdref.oracle.audit.advice import IF_ALREADY_BOOTSTRAPPED
from tdref.oracle.audit.conversion import as_array
from tdref.oracle.audit.loading import GROUPS, SavedRollout, names_option
from tdref.oracle.audit.parsing import parse
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.audit.scaling import BY_VARIANCE
from tdref.oracle.audit.verdict import Verdict, decide
from tdref.oracle.diagnose import readings
from tdref.oracle.diagnose.fit import RATES
from tdref.oracle.diagnose.report import number

# Inverting a flag can make most rows episode ends that cannot be checked. That is no agreement.
_LEAST_CHECKED_SHARE = 0.5


class _OtherReading(NamedTuple):
    condition: str  # Ends "It would pass ...". $gamma, $lam, $gain and $offset get fitted numbers.
    saved: SavedRollout
    most_faults: int = 0  # How many known faults may remain under it.


def find_hints(verdict: Verdict) -> Iterator[str]:
    rollout, found = verdict.context.rollout, verdict.found
    yield from found.cannot_tell_which("this rollout")
    if "truncation-as-termination" in found.names and "rewards" in rollout.names:
        yield IF_ALREADY_BOOTSTRAPPED
    # If only rows with an unsaved bootstrap are wrong, almost any reading would seem to fit.
    if verdict.scaling == BY_VARIANCE or verdict.context.agrees:
        return
    for reading in _other_readings(verdict):
        if hint := _hint_if_better(reading):
            yield hint
            return
    if not found:
        yield from _arrays_that_may_be_missing(rollout)


def _hint_if_better(reading: _OtherReading) -> str | None:
    try:
        verdict = decide(parse(reading.saved), reading.most_faults)
    except ValueError:  # The shapes rule this reading out.
        return None
    if not (verdict.agrees or (verdict.is_explained and verdict.found.names)):
        return None
    checked = verdict.context.row_results(verdict.expected).checked
    if checked.sum() < _LEAST_CHECKED_SHARE * verdict.context.rollout.kept.sum():
        return None
    fitted = {
        name: number(round(getattr(verdict.expected.parameters, name), 6))
        for name in (*RATES, "gain", "offset")
    }
    return readings.would_pass(Template(reading.condition).substitute(fitted), verdict.found.names)


def _other_readings(verdict: Verdict) -> Iterator[_OtherReading]:
    """The readings to try, likeliest first. Once a fault has a name, fewer are worth trying."""
    rollout, found = verdict.context.rollout, verdict.found
    yield from _other_meanings_of_flag(rollout)
    if len(found.names) != 1:  # Swapped flags look like two faults.
        yield from _swaps(rollout.saved, rollout.flag_names)
    if rollout.saved.declared:
        yield _OtherReading(readings.WITHOUT_VARIANT, rollout.saved._replace(declared=()))
    if not found or "decay-missing-gamma" in found.names:  # That fault looks like another λ.
        yield from _other_rates(rollout)
    if not found:
        yield from _other_outputs(rollout)
        for axis, length in enumerate(rollout.layout.shape):
            if axis != rollout.layout.time_axis and length > 1:
                moved = rollout.saved.changed(time_axis=axis)
                yield _OtherReading(f"with time_axis={axis}", moved, most_faults=1)


def _other_meanings_of_flag(rollout: ParsedRollout) -> Iterator[_OtherReading]:
    flags = rollout.flag_names | (rollout.names & {"mask"})
    if len(flags) != 1:
        return
    for name, actual, meaning in readings.misnamings(flags):
        if actual != "episode_starts":  # The verdict has already tried that one.
            condition = f"if `{name}` holds {meaning}. If so, pass {names_option(actual, name)}"
            yield _OtherReading(condition, rollout.saved.renamed(**{name: actual}))


def _swaps(saved: SavedRollout, names: frozenset[str]) -> Iterator[_OtherReading]:
    for one, other in readings.swapped_pairs(names):
        swapped = saved.renamed(**{one: other, other: one})
        yield _OtherReading(readings.if_swapped(one, other), swapped)


def _other_rates(rollout: ParsedRollout) -> Iterator[_OtherReading]:
    given = [
        f"the saved `{name}`"
        if name in rollout.inputs
        else f"{name} = {number(rollout.rates[name])}"
        for name in RATES
        if name in rollout.saved.arrays
    ]
    if given:
        condition = (
            f"with gamma = $gamma and lam = $lam, in place of {' and '.join(given)}. "
            "Check which numbers your code really uses"
        )
        yield _OtherReading(condition, rollout.saved.changed(gamma=None, lam=None))


def _other_outputs(rollout: ParsedRollout) -> Iterator[_OtherReading]:
    """Readings in which a saved result is not what its name says."""
    saved, outputs = rollout.saved, list(rollout.outputs)
    yield from _swaps(saved, frozenset(outputs))
    if len(outputs) == 1 and "values" in rollout.names:
        name, actual = outputs[0], "advantages" if outputs == ["returns"] else "returns"
        condition = f"if its `{name}` were `{actual}`. If so, pass {names_option(actual, name)}"
        yield _OtherReading(condition, saved.renamed(**{name: actual}))
    if (name := rollout.scaled_output) in outputs:
        flipped = saved.changed(**{name: -as_array(name, saved.arrays[name])})
        yield _OtherReading(readings.SIGN_FLIPPED, flipped)
    if "advantages" in outputs and "normalized_advantages" not in outputs:
        condition = (
            "under the name `normalized_advantages`: its advantages are $gain times the right "
            "ones, plus $offset. Use that name only for a slice of a batch that was normalised as "
            "a whole. Otherwise, check how your code scales the advantages"
        )
        if "mask" in rollout.names:
            condition += ", and that padding does not count in their mean"
        yield _OtherReading(condition, saved.renamed(advantages="normalized_advantages"))
    if len(outputs) > 1:
        for name in reversed(outputs):
            condition = f"without `{name}`, so the fault is in how that array is computed"
            yield _OtherReading(condition, saved.changed(**{name: None}))


def _arrays_that_may_be_missing(rollout: ParsedRollout) -> Iterator[str]:
    if rollout.is_tokens and rollout.names.isdisjoint(("values", "td_errors")):
        yield (
            "No `values` were saved, so the critic was taken to be 0. If the run has a critic, "
            "save `values`. If it uses GRPO or RLOO, save `groups`."
        )
        yield from rollout.saved.mapping_advice(*GROUPS)
    yield from rollout.saved.mapping_advice("truncated", "next_values", "mask")
