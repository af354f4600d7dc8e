"""`tdref.check`: test a function against a reference."""

import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tdref.arrays import positive_integer
from tdref.engines.jit import sparingly
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.findings import Check
from tdref.oracle.check.subject import bind, checked_fixed
from tdref.oracle.check.trial import ready
from tdref.oracle.check.user_reference import Pair, is_own
from tdref.oracle.check.verdict import examine
from tdref.oracle.diagnose.report import CoverageWarning, require_pass
from tdref.oracle.families.base import Reference
from tdref.oracle.families.drawing.scope import MASKS, Scope
from tdref.oracle.form import EPSILON, one_of
from tdref.oracle.literals import name_of
from tdref.oracle.references import describe


def check(
    subject: Callable[..., Any],
    *,
    against: Callable[..., Any] | str,
    names: Mapping[str, str | None] | None = None,
    fixed: Mapping[str, Any] | None = None,
    variant: str | Sequence[str] | None = None,
    returns: str | Sequence[str | None] | None = None,
    layout: str | None = None,
    array: str | None = None,
    dtype: Any = "float32",
    device: Any = None,
    seed: int = 0,
    max_steps: int | None = None,
    per_step: str | Sequence[str] = (),
    per_sequence: str | Sequence[str] = (),
    sizes: Mapping[str, int] | None = None,
    masks: str = "gaps",
) -> Check:
    """Test `subject` against a reference function, and explain any difference.

    Args:
        subject: The function to test. Its parameters are filled by name, from those of the
            reference and from other views of the same case, such as `dones`. Common synonyms
            are known.
        against: A reference, such as `tdref.gae`, or its name, or a function of your own.
        names: The view that fills each other parameter, such as `{"rew_buf": "rewards"}`.
            None leaves a parameter at its default.
        fixed: Scalar parameters of the reference to pin, such as `{"gamma": 0.99}`. Also
            `atoms` and `group_size`.
        variant: One or more named conventions that the subject follows. It is held to them.
        returns: What the subject's outputs are, in order: "advantages", "returns",
            "normalized_advantages", or None for one to ignore. Found by trying, unless given.
        layout: The axes of its arrays: "T", "TB", "BT", "TB1", "BT1" or "T1". Found likewise.
        array: "numpy", "list", "torch" or "jax". Found likewise.
        dtype: "float32", "float64", "float16" or "bfloat16".
        device: Where torch or JAX arrays are put.
        seed: Chooses the numbers in the cases.
        max_steps: The length of the longest case: by default 4,200, or 600 for a table and 1,100
            for a loss. Raise it to the length that you run, or lower it for a slow subject.
        per_step: Which of "gamma" and "lam" come as arrays, in the shape of `rewards`.
        per_sequence: Which of them come as one number for each column, like `last_value`.
        sizes: The sizes that the subject has built in, such as `{"action": 4}`.
        masks: The masks that its trainer can produce: padding on the "left", on the "right" or
            on "both" sides, or also "gaps" inside a sequence.

    Returns:
        The report, if the subject is right.

    Raises:
        Mismatch: If it is not. The exception's `report` holds the details.
        Inconclusive: If not everything could be compared. The report says what would settle it.
    """
    __tracebackhide__ = True
    caller = sys._getframe(1)
    namespace = caller.f_globals | dict(caller.f_locals)
    name = name_of(subject, namespace)
    if is_own(against):
        pair = Pair((subject, name), (against, name_of(against, namespace)), names or {}, fixed)
        reference, names = pair.reference(), pair.names_of(subject, name)
    else:
        reference = describe(against)
    options = {"layout": layout, "array": array, "returns": returns}
    free = {option for option, value in options.items() if value is None}
    layout = reference.layouts[0] if layout is None else layout
    array = "numpy" if array is None else array
    one_of("masks", masks, MASKS)
    one_of("layout", layout, reference.layouts)
    dtype = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
    form = reference.form(layout, array, dtype, None if device is None else str(device))
    fixed = checked_fixed(fixed, reference)
    bound = bind(subject, name, reference, fixed, names)
    rates = [name for name in reference.per_step_names if name not in fixed]
    stepwise = _names("per_step", per_step, rates)
    by_column = _names("per_sequence", per_sequence, [r for r in rates if r not in stepwise])
    scope = Scope(
        frozenset(bound.views.values()),
        fixed,
        replace(form, per_sequence=(*form.per_sequence, *by_column)),
        seed,
        None if max_steps is None else positive_integer("max_steps", max_steps),
        bound.may_be_none,
        tuple(stepwise),
        _sizes(sizes or {}, reference),
        masks,
    )
    declared = _names("variant", variant or (), list(reference.faults))
    context = CheckContext(
        bound, reference, scope, _outputs(returns, reference), EPSILON[form.dtype]
    )

    with ready(form, reference), sparingly(), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Edge cases make right subjects overflow and warn.
        report = examine(context, declared, free)
    require_pass(report)
    asked = scope.asked | {*report.reading.get("names", {}).values()}
    if missed := reference.generator(replace(scope, asked=asked)).missed_ends():
        warnings.warn(f"{name} passed, but not covered: {missed}", CoverageWarning, stacklevel=2)
    return report


def _names(argument: str, given: Any, choices: Sequence[str | None]) -> list[Any]:
    names = [given] if isinstance(given, str) else list(given)
    if names and not choices:
        raise ValueError(f"{argument} is {given!r}, but there is nothing that it can name here")
    for name in names:
        one_of(argument, name, choices)
    return names


def _sizes(sizes: Mapping[str, int], reference: Reference) -> dict[str, int]:
    axes = _names("a key of sizes", sizes, list(reference.sample_case().sizes()) if sizes else [])
    checked = {axis: positive_integer(f"sizes[{axis!r}]", sizes[axis]) for axis in axes}
    if math.prod(checked.values()) > 10**5 or checked.get("action", 1) > 10**4:
        raise ValueError(f"sizes is {sizes}; the limit is 10,000 actions, and 10⁵ entries in all")
    return checked


def _outputs(returns: Any, reference: Reference) -> tuple[str | None, ...]:
    if returns is None:
        return reference.outputs
    names = _names(
        "returns", returns, [*dict.fromkeys(reference.outputs + reference.derived), None]
    )
    named = [name for name in names if name is not None]
    if not named or len(set(named)) < len(named):
        raise ValueError(f"returns is {returns!r}; expected at least one name, and each only once")
    return tuple(names)
