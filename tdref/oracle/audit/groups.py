"""Audits advantages that measure each response's score against its group."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tdref.arrays import is_tensor
from tdref.oracle.audit.inquiry import Survey
from tdref.oracle.audit.layout import FINEST, Layout, constant, numbers, one_each, padded
from tdref.oracle.audit.loading import GROUPS, Saved
from tdref.oracle.audit.reading import read
from tdref.oracle.audit.recording import Recording
from tdref.oracle.audit.report import Audit, BadRow
from tdref.oracle.audit.sequences import owners
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.diagnose.search import SearchResult, hypotheses, search
from tdref.oracle.diagnose.tolerance import wrong_entries
from tdref.oracle.families.base import Reference
from tdref.oracle.form import one_of
from tdref.oracle.references import REFERENCES

_IN_FLOAT64 = "scores = scores.double()  # Before the estimator."
_SUMMED = Doubt(
    "The advantages follow from the sums of `rewards`, and not from `scores`.",
    "scores=rewards.sum(-1),  # Only if you mean those, as with a KL penalty in the rewards.",
)
_UNSCALED = Doubt(
    "The scores are centred and not divided by their deviation, as in Dr. GRPO. If you meant "
    "RLOO, the run has baseline-includes-sample.",
    "scale=False,  # Or --no-scale. Only if you mean not to divide.",
)


class _Reading(NamedTuple):
    """The saved results, held against one estimator."""

    reference: Reference
    case: Case
    recording: Recording
    owner: np.ndarray  # Each row's sequence.
    epsilon: float
    stated: tuple[str, ...] = ()

    def compare(self, hypothesis: Hypothesis, output: str) -> tuple[np.ndarray, np.ndarray, float]:
        """The right result at each row, where the saved one is wrong, and the allowance."""
        saved, kept = self.recording.outputs[output].astype(float), self.recording.kept
        got = np.full(self.case.shape, np.nan)
        got[self.owner[kept][::-1], 0] = saved[kept][::-1]
        nearest = self.reference.nearest(hypothesis, self.case, got, self.epsilon, self.stated)
        assert nearest is not None
        right, allowed = nearest[0][self.owner, 0], nearest[1]
        return right, wrong_entries(right, saved, allowed, kept), allowed

    def wrong(self, hypothesis: Hypothesis) -> np.ndarray:
        return np.any([self.compare(hypothesis, name)[1] for name in self.recording.outputs], 0)

    def is_close(self, ddof: int) -> bool:
        """Whether it needs little of the room for rounding, which is wide where scores are near."""
        exact = self._replace(case=self.case.with_scalars(ddof=ddof), epsilon=0.0, stated=("ddof",))
        right = exact.compare(self.standard(), "advantages")[0]
        saved = self.recording.outputs["advantages"]
        is_flat = np.maximum(np.abs(right), np.abs(saved)) < 0.15
        is_close = is_flat | np.isclose(saved, right, rtol=1e-2, atol=1e-3, equal_nan=True)
        return bool(is_close[self.recording.kept].all())

    def standard(self) -> Hypothesis:
        declared = self.recording.saved.declared
        forms = hypotheses(v for k, v in self.reference.faults.items() if k in declared)
        return min(forms, key=lambda hypothesis: self.wrong(hypothesis).sum())

    def faults(self) -> SearchResult:
        def match(hypothesis: Hypothesis) -> Hypothesis | None:
            return None if self.wrong(hypothesis).any() else hypothesis

        return search(self.reference.faults, match, declared=self.recording.saved.declared)


def examine_groups(subject: str, saved: Saved) -> Audit:
    """GRPO or RLOO, whichever fits. Advantages are one for each sequence, or for each token."""
    recording, owner, ids, sources = _read(saved)
    grpo, rloo = REFERENCES["grpo_advantages"], REFERENCES["rloo_advantages"]
    scale = bool(constant("scale", saved.arrays["scale"])) if "scale" in saved.arrays else None
    options = [(grpo, scale)] if scale is not None else [(grpo, True), (rloo, True), (grpo, False)]
    for name in saved.declared:
        one_of("variant", name, dict.fromkeys(k for each, _ in options for k in each.faults))
    cases = [{"scores": scores[:, None], "groups": ids[:, None]} for scores in sources]
    readings = [
        _Reading(each, Case(rows, {"scale": scaled, "ddof": 1, "eps": 1e-6}), recording, owner, e)
        for e in sorted({FINEST, recording.epsilon})
        for rows in cases
        for each, scaled in options
        if each.faults.keys() >= {*saved.declared}
    ]
    counts = [each.wrong(each.standard()).sum() for each in readings]
    reading, found = readings[np.argmin(counts)], SearchResult()
    if min(counts):
        named = [(each, found) for each in readings if (found := each.faults())]
        reading, found = min(
            named, key=lambda pair: len(pair[1].hypotheses[0].names), default=(reading, found)
        )

    standard = reading.standard()
    wrong, sizes = reading.wrong(standard), np.bincount(ids)
    compared = {name: reading.compare(standard, name) for name in recording.outputs}
    name = max(compared, key=lambda name: compared[name][1].any())
    (right, own, allowed), got = compared[name], recording.outputs[name]
    is_unmasked = owner.size > ids.size and recording.kept.all() and "mask" not in saved.arrays
    if is_unmasked and got.any() and own.any() and not got[own].any():
        raise saved.lacks("mask")
    report = Audit(
        subject=subject,
        reference=reading.reference.name,
        compared=int(recording.kept.sum()),
        declared=[*saved.declared],
        faults=found.names,
        trusted=[f"that the run has {name} on purpose" for name in saved.declared],
        unread=[*recording.saved.unread],
        _recording=recording,
        _survey=Survey(got - right, wrong, recording.kept),
    )
    report.not_covered = ["a group of one"] * bool(sizes.min() > 1)
    report.not_covered += ["a group whose scores differ"] * (not (wrong.any() or got.any()))
    if wrong.any():
        at = divmod(int(own.argmax()), recording.shape[1])
        score, size = reading.case.rows["scores"][owner[at], 0], sizes[ids[owner[at]]]
        inputs = {"score": float(score), "group_size": int(size)}
        index, expected = recording.layout.index(*at), float(right[at])
        report.first_bad_row = BadRow(name, index, float(got[at]), expected, allowed, inputs)
    else:
        report.doubts = [*_doubts(reading, sizes, scale)]
        report.doubts += [_SUMMED] * (reading.case.rows is not cases[0])
    return report


def _doubts(reading: _Reading, sizes: np.ndarray, scale: bool | None) -> Iterator[Doubt]:
    if reading.epsilon > FINEST:
        yield Doubt("The advantages agree only to half precision.", _IN_FLOAT64)
    elif not (reading.is_close(ddof=1) or reading.is_close(ddof=0)):
        reason = "Some advantages are over 1% off, but so could rounding be, with scores so close."
        yield Doubt(reason, _IN_FLOAT64)
    if scale is None and not reading.case.scalars["scale"]:
        yield _UNSCALED
    if sizes.max() == 1 and sizes.size > 3:
        reason = "Every response is alone in its group, so no score is measured against another."
        yield Doubt(reason, "groups=prompt_ids,  # Shared by the responses to one prompt.")


def _read(saved: Saved) -> tuple[Recording, np.ndarray, np.ndarray, list[np.ndarray]]:
    """The results as rows, each row's sequence, each sequence's group, and its scores by source."""
    given = {"time_axis": -1} | saved.changed(**padded(saved.arrays)).arrays
    if "advantages" not in given:
        raise saved.lacks("advantages")
    paid = {k: numbers(k, given[k]) for k in ("scores", "rewards") if k in given}
    if not paid:
        raise saved.lacks("scores", "rewards")
    shape = numbers("advantages", given["advantages"]).shape
    if (ids := given.get("groups")) is not saved.arrays.get("groups"):
        raise ValueError("groups holds lists of uneven lengths; expected one flat list of ids")
    ids = None if ids is None else np.asarray(ids.cpu() if is_tensor(ids) else ids)
    bounds = numbers("cu_seqlens", given["cu_seqlens"]) if "cu_seqlens" in given else None

    # The tokens are those of the largest array. Any other may have one number for each sequence.
    mask = numbers("mask", given["mask"]) if "mask" in given else np.ones(shape, bool)
    if len(paid) > 1 and paid["rewards"].shape != mask.shape:
        del paid["rewards"]
    tokens = max([np.broadcast_to(0, shape), mask, *paid.values()], key=np.size).shape
    if ids is None:  # With no mask, the axes may be [prompt, response].
        size = constant("group_size", given["group_size"])
        is_flat = "mask" not in given and tokens == shape
        is_flat &= paid["scores"].size == mask.size if "scores" in paid else shape[-1:] == (size,)
    else:
        is_flat = np.prod(tokens) == ids.size
    layout = Layout.of("advantages", tokens, constant("time_axis", given["time_axis"]))
    owner = np.arange(np.prod(tokens)).reshape(tokens)
    if bounds is not None or not (is_flat or len(tokens) < 2):
        owner = layout.restore(owners(layout, layout.rows("advantages", owner).shape, bounds))
    count = owner.max() + 1 if bounds is None else bounds.size - 1

    sources = []
    for name, array in paid.items():
        if array.size != count and array.shape == tokens:
            if mask.shape == tokens:
                array = np.where(np.isfinite(array) | (mask != 0), array, 0)
            array = np.bincount(owner[owner >= 0], array[owner >= 0], count)
        sources.append(one_each(name, array, count).astype(float))
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds a number that is not finite, which spoils its group")
    if ids is None:
        if size < 1 or size % 1 or count % size:
            raise ValueError(f"group_size is {size}; expected a divisor of {count:,} sequences")
        ids = np.arange(count) // size
    if ids.dtype == object and None in ids:
        raise ValueError("groups holds None; expected a number or a string for each sequence")
    ids = np.unique(one_each("groups", ids, count), return_inverse=True)[1]

    results: dict[str, Any] = {k: given[k] for k in ("advantages", "returns") if k in given}
    if np.prod(shape) == count < owner.size:
        owner, mask = np.arange(count).reshape(shape), np.ones(shape, bool)
    used = {*results, *paid, "scale", "mask", "cu_seqlens", "time_axis"}
    used.add(next(name for name in GROUPS if name in given))
    mask = mask * (owner >= 0) if mask.shape == owner.shape else mask
    results |= {"rewards": np.zeros(shape), "mask": mask, "time_axis": given["time_axis"]}
    unread = (*saved.unread, *sorted(given.keys() - used))
    recording = read(saved._replace(arrays=results, unread=unread))
    return recording, recording.layout.rows("advantages", owner), ids, sources
