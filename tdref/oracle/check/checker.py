"""`tdref.check`: reads its options, runs the check, and raises unless the function passes."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tdref.arrays import positive_integer
from tdref.engines.jit import sparingly
from tdref.oracle.check import options
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.field_search import CheckRequest
from tdref.oracle.check.report import Check
from tdref.oracle.check.subject import UserFunction
from tdref.oracle.check.trial import array_library_ready
from tdref.oracle.check.user_reference import FunctionPair, NamedFunction, is_user_function
from tdref.oracle.diagnose.report import CoverageWarning, require_pass
from tdref.oracle.families.drawing.scope import MASKS, Scope
from tdref.oracle.form import one_of
from tdref.oracle.literals import name_of
from tdref.oracle.references import describe


def check(
    subject: UserFunction,
    *,
    against: UserFunction | str,
    names: Mapping[str, str | None] | None = None,
    fixed: Mapping[str, object] | None = None,
    variant: str | Sequence[str] | None = None,
    returns: str | Sequence[str | None] | None = None,
    layout: str | None = None,
    array: str | None = None,
    dtype: object = "float32",
    device: object = None,
    seed: int = 0,
    max_steps: int | None = None,
    per_step: str | Sequence[str] = (),
    per_sequence: str | Sequence[str] = (),
    sizes: Mapping[str, int] | None = None,
    masks: str = "gaps",
    per_transition: bool | None = None,
) -> Check:
    """Compare a function with a reference on generated inputs, and explain any difference.

    Args:
        subject: The function to test. Its parameters are filled by name. It may ask for any
            parameter of the reference, and for other views of the same data, such as `dones` or
            `last_value`. Common synonyms are known. The fields that it reads from an object, such
            as `batch.reward` or `config["GAMMA"]`, are filled in the same way.
        against: A reference, such as `tdref.gae`, or its name, or a function of your own.
        names: What each other parameter receives, such as `{"rew_buf": "rewards"}`. None leaves
            a parameter at its default. A field has a dotted name, such as "batch.rew".
        fixed: Parameters of the reference that keep one value, such as `{"gamma": 0.99}`. Also
            `atoms` and `group_size`.
        variant: One or more names from the fault catalogue, for differences that you intend.
            The function must then show exactly those differences.
        returns: What the function's outputs are, in order: "advantages", "returns",
            "normalized_advantages", or None for one to ignore. By default, tdref finds out.
        layout: The axes of its arrays, with T for time and B for batch: "T", "TB", "BT", "TB1",
            "BT1" or "T1". By default, tdref finds out.
        array: "numpy", "list", "torch" or "jax". By default, tdref finds out.
        dtype: "float32", "float64", "float16" or "bfloat16".
        device: Where torch or JAX arrays are put.
        seed: Chooses the numbers in the cases.
        max_steps: The length of the longest case: by default 4,200, or 600 for a table and 1,100
            for a loss. Raise it to the length that you run, or lower it for a slow function.
        per_step: Which of "gamma", "lam" and "n" come as arrays, in the shape of `rewards`.
        per_sequence: Which of them come as one number for each column, like `last_value`.
        sizes: The sizes that are built into the function, such as `{"action": 4}`.
        masks: The masks that its trainer can produce: padding on the "left", on the "right" or
            on "both" sides, or also "gaps" inside a sequence.
        per_transition: Whether the function handles one transition in each call, so that tdref
            runs the loop. By default, tdref finds out.

    Returns:
        The report, if the function is right.

    Raises:
        Mismatch: If it is wrong. The exception's `report` holds the details.
        Inconclusive: If not everything could be compared. The report says what to do next.
        TypeError: If tdref cannot work out how to call the function.
    """
    __tracebackhide__ = True  # pytest then shows the report without tdref's own code.
    # The report's last line calls the function by the name that the caller has for it.
    caller = sys._getframe(1)
    caller_names = caller.f_globals | dict(caller.f_locals)
    tested = NamedFunction(subject, name_of(subject, caller_names))

    names = names or {}
    if callable(against) and is_user_function(against):
        standard = NamedFunction(against, name_of(against, caller_names))
        pair = FunctionPair(tested, standard, names, fixed)
        reference, names = pair.as_reference(), pair.names_for(tested)
    else:
        reference = describe(against)

    searchable = {
        "layout": layout,
        "array": array,
        "returns": returns,
        "per_transition": per_transition,
    }
    open_options = {option for option, value in searchable.items() if value is None}
    layout = reference.layouts[0] if layout is None else layout
    array = "numpy" if array is None else array
    one_of("masks", masks, MASKS)
    one_of("per_transition", per_transition, (None, True, False))
    one_of("layout", layout, reference.layouts)
    device_name = None if device is None else str(device)
    form = reference.form(layout, array, options.dtype_name(dtype), device_name)
    fixed = options.checked_fixed(fixed, reference)

    rates = [rate for rate in reference.per_step_names if rate not in fixed]
    per_step = options.checked_names("per_step", per_step, rates)
    other_rates = [rate for rate in rates if rate not in per_step]
    per_sequence = options.checked_names("per_sequence", per_sequence, other_rates)
    scope = Scope(
        asked=frozenset(),  # Known once the function's parameters have been matched.
        fixed=fixed,
        form=replace(form, per_sequence=(*form.per_sequence, *per_sequence)),
        seed=seed,
        max_steps=None if max_steps is None else positive_integer("max_steps", max_steps),
        per_step=tuple(per_step),
        sizes=options.checked_sizes(sizes, reference),
        masks=masks,
    )
    declared = options.checked_names("variant", variant or (), list(reference.faults))
    outputs = options.checked_returns(returns, reference)
    request = CheckRequest(
        tested, reference, names, scope, outputs, bool(per_transition), open_options
    )

    with (
        array_library_ready(form, reference),
        sparingly(),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # Extreme cases make even right code overflow and warn.
        context, report = request.run(declared)
    require_pass(report)
    _warn_of_untested_ends(report, context)
    return report


def _warn_of_untested_ends(report: Check, context: CheckContext) -> None:
    """Most bugs are at episode ends, so a pass that did not test them all gets a warning."""
    asked = context.scope.asked.union(report.reading.get("names", {}).values())
    if missed := context.with_scope(asked=asked).generator.missed_ends():
        message = f"{report.subject} passed, but the check did not cover {missed}"
        warnings.warn(message, CoverageWarning, stacklevel=3)
