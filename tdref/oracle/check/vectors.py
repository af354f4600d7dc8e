"""Test vectors: the short cases of `tdref.check` as JSON, for testing code in any language.

Each vector has the inputs, the expected outputs as floats and as exact fractions, and the largest
error that rounding can explain in float32 and in float64.

A case is one input that `tdref.check` generates, and the reference is the function of tdref that
gives its expected outputs.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tdref.engines.jit import sparingly
from tdref.oracle.case import Case
from tdref.oracle.check.options import checked_fixed
from tdref.oracle.diagnose import tolerance
from tdref.oracle.families.base import Reference
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import EPSILON
from tdref.oracle.references import describe

VERSION = 1


def vectors(
    against: object, *, fixed: Mapping[str, object] | None = None, seed: int = 0
) -> dict[str, Any]:
    """Test vectors for a reference function, ready for `json.dump`."""
    reference = describe(against)
    asked = frozenset(reference.parameters).difference(reference.on_request)
    scope = Scope(asked, checked_fixed(fixed, reference), seed=seed)
    with sparingly():  # The cases are too few to be worth compiling a loop for.
        cases = list(reference.generator(scope).cases())
    return {
        "format": "tdref-vectors",
        "version": VERSION,
        "reference": reference.name,
        "cases": [_vector(reference, case) for case in cases if case.shape[0] <= MEDIUM_STEPS],
    }


def _vector(reference: Reference, case: Case) -> dict[str, Any]:
    exact = reference.exact(_in_fractions(case))
    expected = {name: np.asarray(output, float) for name, output in exact.items()}
    growth = max(1, reference.error_growth(case, has_fault=False))
    size = reference.rounded_size(case, tolerance.magnitude(case))
    return {
        "inputs": {name: _as_json(value) for name, value in reference.inputs(case).items()},
        "expected": {name: output.tolist() for name, output in expected.items()},
        "exact": {name: np.asarray(output).astype(str).tolist() for name, output in exact.items()},
        "tolerance": {
            dtype: max(
                tolerance.allowance(EPSILON[dtype], growth, size, output)
                for output in expected.values()
            )
            for dtype in ("float32", "float64")
        },
    }


def _in_fractions(case: Case) -> Case:
    floats = [name for name, array in (case.rows | case.tables).items() if array.dtype.kind == "f"]
    to_fractions = np.vectorize(Fraction, otypes=[object])
    scalars = {
        name: Fraction(value) if isinstance(value, float) else value
        for name, value in case.scalars.items()
    }
    exact = case.with_arrays(**{name: to_fractions(case.raw(name)) for name in floats})
    return replace(exact, scalars=scalars)


def _as_json(value: object) -> object:
    if isinstance(value, list):  # The transitions of a tabular method.
        return [transition._asdict() for transition in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
