"""Other ways to read a failing rollout. If one agrees, the fault may lie in how it was audited."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tdref.oracle.audit.layout import numbers
from tdref.oracle.audit.loading import FLAGS, GROUPS, Saved, mapping_of
from tdref.oracle.audit.normalization import BY_VARIANCE
from tdref.oracle.audit.reading import read
from tdref.oracle.audit.recording import Recording
from tdref.oracle.audit.verdict import ALREADY_BOOTSTRAPPED, Verdict, decide
from tdref.oracle.diagnose.readings import would_pass
from tdref.oracle.diagnose.report import number

_MOST_FLAT = 2**18  # Each shape that a flat batch may have had is read in full.
_MEANINGS = (
    ("episode_starts", "marks the last row of an episode", "dones"),
    ("dones", "is 1 where the episode goes on", "continues"),
    ("mask", "is 0 where an episode ends", "continues"),
)


def hints(verdict: Verdict) -> Iterator[str]:
    recording, found = verdict.inquiry.recording, verdict.found
    if len(options := dict.fromkeys(" + ".join(each.names) for each in found.hypotheses[:4])) > 1:
        yield f"It behaves as {' or '.join(options)}: this rollout cannot tell which."
    if "truncation-as-termination" in found.names and "rewards" in recording.held:
        yield ALREADY_BOOTSTRAPPED
    # Where only unverifiable rows are wrong, any reading would excuse them.
    if verdict.scaling == BY_VARIANCE or verdict.inquiry.agrees:
        return
    for condition, saved, most in _rereadings(verdict):
        with suppress(ValueError):  # The shapes may rule a reading out.
            other = decide(read(saved), most)
            if other.agrees or (other.found.names and other.found.explains_all):
                fitted = other.standard.parameters._asdict()
                for name in ("gamma", "lam", "gain", "offset"):
                    condition = condition.replace(f"<{name}>", number(round(fitted[name], 6)))
                yield would_pass(condition, other.found.names)
                return
    if not found:
        if recording.is_tokens and not recording.held & {"values", "td_errors"}:
            yield "Its critic was taken to be 0. If it has one, save `values`. GRPO needs `groups`."
            yield from recording.saved.lookalikes(*GROUPS)
        yield from recording.saved.lookalikes("truncated", "next_values", "mask")


def _rereadings(verdict: Verdict) -> Iterator[tuple[str, Saved, int]]:
    """Each is a condition, which may quote fitted numbers, a reading, and the most faults."""
    recording = verdict.inquiry.recording
    saved, flags = recording.saved, recording.held & {*FLAGS, "mask"}
    for name, meaning, other in _MEANINGS:
        if flags == {name}:
            condition = f"if its `{name}` {meaning}: pass {mapping_of(other, name)}"
            yield condition, saved.renamed(**{name: other}), 0
    if flags >= {"terminated", "truncated"} and len(verdict.found.names) != 1:
        swapped = saved.renamed(terminated="truncated", truncated="terminated")
        yield "with `terminated` and `truncated` swapped", swapped, 0
    if saved.declared:
        yield "without `variant`", saved._replace(declared=()), 0
    if verdict.found and "decay-missing-gamma" not in verdict.found.names:
        return
    if given := [name for name in ("gamma", "lam") if name in saved.arrays]:
        stated = " and ".join(
            f"its `{k}`" if k in recording.rows else f"{k} = {number(recording.scalars[k])}"
            for k in given
        )
        condition = (
            f"with gamma = <gamma> and lam = <lam>, in place of {stated}, if you meant those"
        )
        yield condition, saved.changed(gamma=None, lam=None), 0
    if not verdict.found:
        yield from ((*each, 0) for each in (*_other_outputs(recording), *_unflattened(recording)))
        for axis, length in enumerate(recording.layout.shape):
            if axis != recording.layout.time_axis and length > 1:
                yield f"with time_axis={axis}", saved.changed(time_axis=axis), 1


def _other_outputs(recording: Recording) -> Iterator[tuple[str, Saved]]:
    saved, names = recording.saved, [*recording.outputs]
    swapped = saved.renamed(advantages="returns", returns="advantages")
    if len(names) > 1:
        yield "with `advantages` and `returns` swapped", swapped
    elif "values" in recording.held:
        yield (
            f"if its `{names[0]}` were `{'advantages' if 'returns' in names else 'returns'}`",
            swapped,
        )
    if recording.scaled in names:
        flipped = {recording.scaled: -numbers("advantages", saved.arrays[recording.scaled])}
        yield (
            "with the sign of its advantages flipped: δ is target − estimate",
            saved.changed(**flipped),
        )
    if names[0] == "advantages" and "normalized_advantages" not in names:
        condition = (
            "as `normalized_advantages`: its advantages are <gain> times the right ones, plus "
            "<offset>. Name them so only if they are a slice of a batch that was normalised whole"
            + ". Padding that is counted in the mean gives this too"
            * ("mask" in recording.held)
        )
        yield condition, saved.renamed(advantages="normalized_advantages")
    for name in names[::-1] if len(names) > 1 else ():
        yield f"without `{name}`, so the fault lies there", saved.changed(**{name: None})


def _unflattened(recording: Recording) -> Iterator[tuple[str, Saved]]:
    """The shapes that a batch may have had before it was flattened, as for minibatches."""
    saved, (size, columns) = recording.saved, recording.shape
    if columns > 1 or size > _MOST_FLAT:
        return
    arrays = {name: numbers(name, value) for name, value in saved.arrays.items()}
    for width in (np.flatnonzero(size % np.arange(2, size // 4 + 1) == 0) + 2).tolist():
        for shape, axis in (((width, size // width), 1), ((size // width, width), 0)):
            shaped = {k: flat.reshape(shape) for k, flat in arrays.items() if flat.size == size}
            condition = f"with its flat arrays reshaped to {shape}, and time_axis={axis}"
            yield condition, saved.changed(**shaped, time_axis=axis)
