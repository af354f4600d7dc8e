"""The oracle's short cases with exact expected values, as data for any language."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check import drawing
from tdref.oracle.check.schedule import MEDIUM, Scope
from tdref.oracle.check.subject import checked_fixed
from tdref.oracle.diagnose import tolerance
from tdref.oracle.families.base import Reference
from tdref.oracle.form import EPSILON
from tdref.oracle.references import describe

VERSION = 1


def vectors(
    against: Any, *, fixed: Mapping[str, Any] | None = None, seed: int = 0
) -> dict[str, Any]:
    """Test vectors for a reference function, ready for `json.dump`."""
    reference = describe(against)
    asked = frozenset(reference.parameters).difference(reference.on_request)
    scope = Scope(asked, checked_fixed(fixed, reference), seed=seed)
    cases = [case for case in drawing.cases(reference, scope) if case.shape[0] <= MEDIUM]
    return {
        "format": "tdref-vectors",
        "version": VERSION,
        "reference": reference.name,
        "cases": [_vector(reference, case) for case in cases],
    }


def _vector(reference: Reference, case: Case) -> dict[str, Any]:
    exact = reference.exact(_in_fractions(case))
    expected = {name: np.asarray(output, float) for name, output in exact.items()}
    growth = max(1, reference.error_growth(case, varied=False))
    size = reference.rounded_size(case, tolerance.magnitude(case))
    return {
        "inputs": {name: _plain(value) for name, value in reference.inputs(case).items()},
        "expected": {name: output.tolist() for name, output in expected.items()},
        "exact": {name: np.asarray(output).astype(str).tolist() for name, output in exact.items()},
        "tolerance": {
            dtype: max(
                tolerance.allowance(EPSILON[dtype], growth, size, x) for x in expected.values()
            )
            for dtype in ("float32", "float64")
        },
    }


def _in_fractions(case: Case) -> Case:
    floats = [name for name, array in (case.rows | case.tables).items() if array.dtype.kind == "f"]
    to_fractions = np.vectorize(Fraction, otypes=[object])
    scalars = {k: Fraction(v) if isinstance(v, float) else v for k, v in case.scalars.items()}
    exact = case.with_arrays(**{name: to_fractions(case.raw(name)) for name in floats})
    return replace(exact, scalars=scalars)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [transition._asdict() for transition in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
