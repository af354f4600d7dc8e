"""Recognises a batch that was flattened before it was saved, as for minibatches.

In a flat array, the next entry is often not the next step of the same environment. So a right
rollout looks wrong. If it is right in some two-dimensional shape, the verdict is inconclusive. It
cannot be a pass: one long rollout with a fault could give the same numbers.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tdref.oracle.audit.conversion import as_array, with_lists_padded
from tdref.oracle.audit.loading import OUTPUTS, SavedRollout
from tdref.oracle.audit.parsing import parse
from tdref.oracle.audit.report import Audit
from tdref.oracle.audit.reporting import build_report
from tdref.oracle.audit.verdict import Verdict, decide
from tdref.oracle.diagnose.doubt import Doubt

# A last row often cannot be checked. So a shape with fewer steps than this needs many environments,
# or else too few rows would be left to show a fault.
_FEW_STEPS, _MANY_ENVIRONMENTS = 4, 16
# Above this many rows, a shape is first tried on the last steps of one environment.
_LARGE_ROLLOUT, _TRIAL_STEPS = 2**16, 256


class _BatchShape(NamedTuple):
    steps: int
    environments: int
    time_axis: int

    def with_steps(self, steps: int) -> tuple[int, int]:
        return (steps, self.environments) if self.time_axis == 0 else (self.environments, steps)


def audit_unflattened(subject: str, saved: SavedRollout) -> Audit | None:
    """An inconclusive report if the arrays are flat, and are right in another shape. Else None."""
    saved = with_lists_padded(saved)
    output = next(name for name in OUTPUTS if name in saved.arrays)
    flat_shape = as_array(output, saved.arrays[output]).shape
    size = math.prod(flat_shape)
    if size not in flat_shape or "cu_seqlens" in saved.arrays:
        return None
    arrays = {name: as_array(name, value) for name, value in saved.arrays.items()}

    for batch in _possible_shapes(size):
        reshaped = saved.changed(**_reshaped(arrays, batch), time_axis=batch.time_axis)
        if size > _LARGE_ROLLOUT and not _agreeing_verdict(_one_environment(reshaped, batch)):
            continue
        if verdict := _agreeing_verdict(reshaped):
            report = build_report(subject, verdict)
            if report.verdict != "mismatch":
                report.doubts.insert(0, _flattened_doubt(batch))
                report.undetectable = []  # Only a pass lists these.
                report._flat_shape = flat_shape
                return report
    return None


def _possible_shapes(size: int) -> Iterator[_BatchShape]:
    """Every way to split the rows between environments, from the fewest environments up."""
    small = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
    for environments in sorted({*small, *(size // n for n in small)} - {1}):
        steps = size // environments
        if steps >= _FEW_STEPS or (steps > 1 and environments >= _MANY_ENVIRONMENTS):
            yield _BatchShape(steps, environments, time_axis=1)
            yield _BatchShape(steps, environments, time_axis=0)


def _reshaped(arrays: dict[str, np.ndarray], batch: _BatchShape) -> dict[str, np.ndarray]:
    """The arrays with an entry for each step, or with one extra step, in the batch's shape."""
    return {
        name: array.reshape(batch.with_steps(steps))
        for name, array in arrays.items()
        for steps in (batch.steps, batch.steps + 1)
        if array.size == steps * batch.environments
    }


def _one_environment(saved: SavedRollout, batch: _BatchShape) -> SavedRollout:
    """The last steps of the first environment."""
    first_step = max(0, batch.steps - _TRIAL_STEPS)
    arrays = {}
    for name, value in saved.arrays.items():
        array = as_array(name, value)
        if array.size >= batch.steps * batch.environments and array.ndim == 2:
            arrays[name] = np.moveaxis(array, batch.time_axis, 0)[first_step:, 0]
        elif array.size == batch.environments:
            arrays[name] = array.ravel()[:1]
    part = saved.changed(**arrays, time_axis=0)
    # A part of a normalised batch does not look normalised.
    return part.renamed(advantages="normalized_advantages")


def _agreeing_verdict(saved: SavedRollout) -> Verdict | None:
    try:
        verdict = decide(parse(saved), most_faults=0)
    except ValueError:  # An array such as `last_value` does not fit this shape.
        return None
    return verdict if verdict.agrees else None


def _flattened_doubt(batch: _BatchShape) -> Doubt:
    shape = batch.with_steps(batch.steps)
    return Doubt(
        "The arrays are flat. They do not fit as one sequence of steps, but no row is wrong if "
        f"they are {batch.environments:,} environments of {batch.steps:,} steps, flattened from "
        f"shape {shape}. If they really come from one environment, the results are wrong.",
        f"time_axis={batch.time_axis},  # And save the arrays in shape {shape}, before flattening.",
    )
