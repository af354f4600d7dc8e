"""After a mismatch, looks for a way in which tdref may have misunderstood the user's function.

The function (the subject) may be right with another layout, another meaning for one parameter, a
flipped sign, or another reference. Each such alternative is run, and the one that leaves the fewest
faults becomes a hint, such as 'It would pass with layout="BT".' A hint never changes the verdict.

A case is one generated input, and a trial is one call of the function on a case. A context holds
one way to call the function and to compare its outputs. A view is the input that a parameter
receives, such as "dones". A layout names the axes of its arrays: "BT" is [batch, time].
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tdref.arguments import ARGUMENTS, CHOICE
from tdref.oracle.case import Case
from tdref.oracle.check.call_search import (
    chosen_options,
    find_way_to_call,
    may_take_one_transition,
    transition_loops,
)
from tdref.oracle.check.context import CheckContext, typical_case
from tdref.oracle.check.fault_search import (
    find_faults,
    matching_hypothesis,
    most_informative_first,
)
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import readings
from tdref.oracle.families.drawing.scope import ANY_END_VIEWS, TERMINATION_VIEWS
from tdref.oracle.references import REFERENCES

_SCREENING_CASES = 2  # So few failed cases rule out most alternatives, before all cases are run.
_SHORT_CASE_STEPS = 3  # A wrong layout already fails on cases as short as this.


class Alternative(NamedTuple):
    condition: str  # The end of the sentence "It would pass ...".
    context: CheckContext


def best_alternative_hint(
    context: CheckContext, failed: list[Trial], declared: Sequence[str], most_faults: int
) -> str | None:
    """A hint for the alternative with the fewest faults, if it has at most `most_faults`."""
    informative = most_informative_first(failed) or failed
    failed_cases = [trial.case for trial in informative[:_SCREENING_CASES]]
    hint = None
    for condition, other in _alternatives(context, failed, with_other_references=most_faults > 0):
        if not other.reference.faults.keys() >= set(declared):
            continue
        cases = _screening_cases(context, other, failed_cases)
        screening_trials = [other.run_case(case) for case in cases]
        if _remaining_faults(other, screening_trials, declared, most_faults) is None:
            continue
        # Another reference is suggested only if the subject passes against it.
        allowed_faults = most_faults if other.reference is context.reference else 0
        faults = _remaining_faults(other, other.run_all_cases(), declared, allowed_faults)
        if faults is None:
            continue
        hint = readings.would_pass(condition, faults)
        if not faults:
            break
        most_faults = len(faults) - 1
    return hint


def _remaining_faults(
    context: CheckContext, trials: list[Trial], declared: Sequence[str], most: int
) -> list[str] | None:
    """The faults that explain the trials: [] if they are right, None if nothing explains them."""
    if not trials or any(trial.problem for trial in trials):
        return None
    trials = most_informative_first(trials)
    if matching_hypothesis(context, trials, declared):
        return []
    found = find_faults(context, trials, declared, most)
    if len(trials) <= _SCREENING_CASES:  # Too few to tell faults apart, but enough to refute them.
        return [] if found else None
    return found.names or None


def _screening_cases(context: CheckContext, other: CheckContext, failed: list[Case]) -> list[Case]:
    """The failed cases, adapted to the alternative. If they cannot be, one of its own cases."""
    scope, other_scope = context.scope, other.scope
    same_groups = scope.fixed.get("group_size") == other_scope.fixed.get("group_size")
    if not (
        other.reference is context.reference and scope.sizes == other_scope.sizes and same_groups
    ):
        return [typical_case(list(other.cases()))]

    adapted = []
    for case in failed:
        if "B" not in other_scope.form.layout:
            case = case.with_columns([0])
        fixed = {name: value for name, value in other_scope.fixed.items() if name in case.scalars}
        if valid := other.constrain(case.with_form(other_scope.form).with_scalars(**fixed)):
            adapted.append(valid)
    return adapted


def _alternatives(
    context: CheckContext, failed: list[Trial], with_other_references: bool
) -> Iterator[Alternative]:
    yield from _changed_outputs(context)
    yield from _other_library_or_outputs(context)
    yield from _other_layouts(context, failed)
    # Code that is right in its own training may depend on one group size or one kind of padding.
    for condition, scope in context.generator.narrower_scopes():
        yield Alternative(condition, replace(context, scope=scope))
    if with_other_references:
        yield from _similar_references(context)
    yield from _without_time_limits(context)
    yield from _other_inputs(context)
    yield from _one_transition_at_a_time(context)
    yield from _other_reference_options(context)


def _changed_outputs(context: CheckContext) -> Iterator[Alternative]:
    if not context.reference.is_tabular:
        condition = readings.LOSS_NEGATED if context.reference.is_loss else readings.SIGN_FLIPPED
        yield Alternative(condition, replace(context, negate_outputs=True))
    if context.reference.has_output_per_step:
        reversed_in_time = replace(context, reverse_outputs=True)
        yield Alternative("with its output reversed in time", reversed_in_time)


def _other_library_or_outputs(context: CheckContext) -> Iterator[Alternative]:
    """What tdref would have chosen, had the user not set `array` or `returns`."""
    if found := find_way_to_call(context, open_options={"array", "returns"}):
        before = chosen_options(context, context)
        changes = [
            f"{option}={json.dumps(value)}"
            for option, value in chosen_options(found, context).items()
            if value != before.get(option)
        ]
        yield Alternative(f"with {', '.join(changes)}", found)


def _other_layouts(context: CheckContext, failed: list[Trial]) -> Iterator[Alternative]:
    """Only if a tiny case fails: another layout would merely hide a fault on long or wide input."""
    shapes = (trial.case.shape for trial in failed)
    fails_on_tiny_case = any(
        steps <= _SHORT_CASE_STEPS and columns == 1 for steps, columns in shapes
    )
    if not fails_on_tiny_case or context.scope.sees("time_axis"):
        return
    batched_first = sorted(context.reference.layouts, key=lambda layout: "B" not in layout)
    for layout in batched_first:
        if layout != context.scope.form.layout:
            yield Alternative(f'with layout="{layout}"', context.with_form(layout=layout))


def _similar_references(context: CheckContext) -> Iterator[Alternative]:
    """References with the same inputs and outputs, such as Sarsa for Q-learning."""
    reference = context.reference
    for other in REFERENCES.values():
        if (
            other is not reference
            and type(other) is type(reference)
            and other.pinnable == reference.pinnable
            and other.outputs == reference.outputs
            and context.scope.asked.issubset(other.offered_names)
        ):
            yield Alternative(f"with against=tdref.{other.name}", replace(context, reference=other))


def _other_inputs(context: CheckContext) -> Iterator[Alternative]:
    """A parameter may hold something other than its name says, or two may be swapped."""
    parameter_for = {view: name for name, view in reversed(context.subject.views.items())}
    available = set(context.reference.offered_names) - context.scope.asked
    if "next_values" in context.scope.asked:  # Then it can bootstrap at time limits by itself.
        available.discard("bootstrapped_rewards")

    for view, actual, meaning in readings.misnamings(parameter_for):
        if actual in available:
            names = {parameter_for[view]: actual}
            condition = (
                f"with names={json.dumps(names)}. Use that only if, in your training, "
                f"`{parameter_for[view]}` holds {meaning}"
            )
            yield Alternative(condition, _with_views(context, names))
    for one, other in readings.swapped_pairs(parameter_for):
        first, second = parameter_for[one], parameter_for[other]
        swapped = _with_views(context, {first: other, second: one})
        yield Alternative(readings.if_swapped(first, second), swapped)


def _without_time_limits(context: CheckContext) -> Iterator[Alternative]:
    """A one-step method needs only one flag, which its caller may set at terminations alone."""
    flags = context.scope.asked.intersection((*ANY_END_VIEWS, *TERMINATION_VIEWS))
    if len(flags) != 1:
        return
    (view,) = flags
    parameter = context.subject.parameter_for(view)
    if parameter is None or view not in readings.WITHOUT_TIME_LIMITS:
        return
    names = {parameter: readings.WITHOUT_TIME_LIMITS[view]}
    other = context.with_subject(context.subject.with_views(names))
    if other.generator.missed_ends() is None:  # Otherwise it must know of time limits too.
        condition = (
            f"with names={json.dumps(names)}. Use that only if, in your training, `{parameter}` "
            "marks terminations alone, and never a time limit"
        )
        yield Alternative(condition, other)


def _one_transition_at_a_time(context: CheckContext) -> Iterator[Alternative]:
    """`np.max(next_q)` runs on a batch, where it is wrong, and is right for one transition."""
    if context.subject.loop is None and may_take_one_transition(context):
        condition = "with per_transition=True. Use that only if it never gets a batch"
        for loop in transition_loops(context):
            looping = context.with_subject(replace(context.subject, loop=loop))
            yield Alternative(condition, looping.with_form(layout="T"))


def _with_views(context: CheckContext, views: Mapping[str, str]) -> CheckContext:
    """Pass other inputs to some parameters. The cases keep every kind of end that they had."""
    changed = replace(context, subject=context.subject.with_views(views))
    return changed.with_scope(asked=context.scope.asked.union(views.values()))


def _other_reference_options(context: CheckContext) -> Iterator[Alternative]:
    """Other values for an option of the reference, such as the kind of eligibility trace."""
    # If the subject takes the option, it is wrong for one value, and fixing that would hide it.
    for option in sorted(set(context.reference.pinnable) - context.scope.asked):
        if ARGUMENTS[option].kind is not CHOICE:
            continue
        for value in ARGUMENTS[option].samples:
            setting = f'fixed={{"{option}": {value!r}}}'.replace("'", '"')
            reason = f"it always computes as if `{option}` were {value}"
            if option == "trace":
                reason = f"it uses {value} traces"
            with_value = context.with_scope(fixed={**context.scope.fixed, option: value})
            yield Alternative(f"with {setting}: {reason}", with_value)
