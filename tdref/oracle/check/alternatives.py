"""Other ways to read a failing subject. If one passes, the fault may lie in how it was called."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tdref.arguments import ARGUMENTS, CHOICE
from tdref.oracle.case import Case
from tdref.oracle.check import fault_search
from tdref.oracle.check.call_search import find_reading, options_of
from tdref.oracle.check.context import CheckContext, richest
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.readings import would_pass
from tdref.oracle.references import REFERENCES

# A parameter, the view that it may stand for, and what the code that calls it must then pass.
_MISTAKEN_FOR = (
    ("dones", "episode_starts", "the flag of the step before each row"),
    ("episode_starts", "dones", "the flag that each row's own step returned"),
    ("dones", "continues", "1 where the episode goes on"),
    ("continues", "dones", "1 where an episode ends"),
    ("values", "values_with_last", "one more value than rewards"),
    ("next_values", "last_value", "only the value that follows the last row"),
    ("last_value", "next_values", "a next value for every row"),
    ("rewards", "bootstrapped_rewards", "rewards with γ·V′ added at each time limit"),
)
_SWAPPED = (
    ("terminated", "truncated"),
    ("values", "next_values"),
    ("gamma", "lam"),
    ("next_q", "next_target_q"),
    ("rho_max", "c_max"),
)


def best_rereading(
    context: CheckContext, failing: list[Trial], declared: Sequence[str], most_faults: int
) -> str | None:
    """A hint at the first reading with the fewest faults, if those are at most `most_faults`."""
    samples = [trial.case for trial in (fault_search.most_telling_first(failing) or failing)[:2]]
    best = None
    for condition, other in _alternatives(context, failing, other_references=most_faults > 0):
        if not other.reference.faults.keys() >= set(declared):
            continue
        # Two cases that failed rule out most readings before all the cases are run.
        same = other.reference is context.reference
        is_alike = same and _shapes(other) == _shapes(context)
        cases = _adapted(samples, other) if is_alike else [richest(list(other.cases()))]
        sampled = [other.attempt(case) for case in cases]
        if sampled and _faults(other, sampled, declared, most_faults) is not None:
            faults = _faults(other, other.run(), declared, most_faults * same)
            if faults == []:
                return would_pass(condition, faults)
            if faults:
                best, most_faults = would_pass(condition, faults), len(faults) - 1
    return best


def _shapes(context: CheckContext) -> object:
    return context.scope.sizes, context.scope.fixed.get("group_size")


def _faults(
    context: CheckContext, trials: list[Trial], declared: Sequence[str], most: int
) -> list[str] | None:
    if not trials or any(trial.problem for trial in trials):
        return None
    trials = fault_search.most_telling_first(trials)
    if fault_search.matching(context, trials, declared):
        return []
    found = fault_search.faults(context, trials, declared, most)
    if len(trials) <= 2:  # Too few to tell variants apart, but enough to rule them out.
        return [] if found else None
    return found.names or None


def _adapted(cases: list[Case], other: CheckContext) -> Iterator[Case]:
    form = other.scope.form
    for case in cases:
        case = case.with_columns(slice(None if "B" in form.layout else 1)).with_form(form)
        pinned = {name: value for name, value in other.scope.fixed.items() if name in case.scalars}
        settled = other.settle(case.with_scalars(**pinned))
        if settled is not None:
            yield settled


def _alternatives(
    context: CheckContext, failing: list[Trial], other_references: bool
) -> Iterator[tuple[str, CheckContext]]:
    reference, scope, subject = context.reference, context.scope, context.subject
    if "table" not in reference.outputs:
        yield "with its sign flipped: δ is target − estimate", replace(context, sign=-1)
    if reference.outputs[0] not in ("table", "loss"):
        yield "with its output reversed in time", replace(context, time_step=-1)
    if form := find_reading(context, {"array", "returns"}):
        before = options_of(context, context)
        options = (item for item in options_of(form, context).items() if item not in before.items())
        yield "with " + ", ".join(f"{name}={json.dumps(value)}" for name, value in options), form
    # A wrong layout shows at once. A fault in long or wide input would only hide in another.
    fails_early = any(trial.case.shape[0] <= 3 and trial.case.shape[1] == 1 for trial in failing)
    layouts = sorted(reference.layouts, key=lambda layout: "B" not in layout)  # Keep a batch.
    for layout in layouts if fails_early and not scope.sees("time_axis") else ():
        if layout != scope.form.layout:
            yield f'with layout="{layout}"', context.with_form(layout=layout)

    for condition, narrower in context.generator.narrower_scopes():
        yield condition, replace(context, scope=narrower)

    # Sarsa for Q-learning, say.
    for sibling in REFERENCES.values() if other_references else ():
        alike = type(sibling) is type(reference) and sibling.pinnable == reference.pinnable
        if (
            alike
            and sibling.outputs == reference.outputs
            and sibling is not reference
            and scope.asked <= set(sibling.offered_names)
        ):
            yield f"with against=tdref.{sibling.name}", replace(context, reference=sibling)

    def given(**views: str) -> CheckContext:
        renamed = subject.given(**views)
        asked = scope.asked | set(views.values())
        return replace(context, subject=renamed, scope=replace(scope, asked=asked))

    unasked = set(reference.offered_names) - scope.asked
    if "next_values" in scope.asked:  # Then it need not be right by way of its rewards.
        unasked.discard("bootstrapped_rewards")
    for view, other, meaning in _MISTAKEN_FOR:
        if (name := subject.parameter(view)) and other in unasked:
            condition = f"if its `{name}` were given `{other}`, which is right only if your code"
            yield f"{condition} passes it {meaning}", given(**{name: other})
    for one, other in _SWAPPED:
        if (name := subject.parameter(one)) and (second := subject.parameter(other)):
            yield f"with `{name}` and `{second}` swapped", given(**{name: other, second: one})

    # A subject that takes the option has a fault in one of its values, which pinning would hide.
    for name in sorted(set(reference.pinnable) - scope.asked):
        for value in ARGUMENTS[name].samples if ARGUMENTS[name].kind is CHOICE else ():
            pinned = replace(scope, fixed={**scope.fixed, name: value})
            kind = f"it uses {value} traces" if name == "trace" else "if that is what you meant"
            condition = f'with fixed={{"{name}": {value!r}}}: {kind}'.replace("'", '"')
            yield condition, replace(context, scope=pinned)
