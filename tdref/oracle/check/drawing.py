"""Draws the cases of a check, from the reference's parameters and the table of arguments."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, product
from typing import Any

import numpy as np

from tdref.arguments import ARGUMENTS, CHOICE, OBJECT, OPTIONS
from tdref.oracle.case import FLAGS, SUCCESSORS, Case
from tdref.oracle.check import paths, schedule
from tdref.oracle.check.fairness import ends, has_flags, is_stable, settle
from tdref.oracle.check.numbers import Numbers
from tdref.oracle.check.schedule import LONG, MEDIUM, TERMINATED, TOUR, TRUNCATED, Draft, Scope
from tdref.oracle.check.sequences import PACKING, in_whole_groups
from tdref.oracle.families.base import Reference
from tdref.oracle.views import VIEWS

# The arrays that an object is made from.
_PARTS = {
    "transitions": ("rewards", "states", "actions", "next_states", "next_actions"),
    "network": ("next_q", "next_actions", "steps"),
    "target_network": ("next_target_q",),
}
_TRIES, _MOST_ENTRIES = 4, 2**23  # Large pinned sizes shorten the cases, so that they fit.


def sample(reference: Reference) -> Case:
    """A case with everything that the reference can take."""
    return next(cases(reference, Scope(frozenset(reference.parameters))))


def offers(reference: Reference) -> list[str]:
    """The names that a subject may ask for."""
    names = [*_parameters(reference), *sample(reference).names()]
    if "mask" in names:  # A sequence of tokens is no rollout of an environment.
        names = [name for name in names if name not in VIEWS.keys() - PACKING]
    if "lam" in names and "values" in names and reference.outputs == ("advantages",):
        names.append("critic_lam")
    return list(dict.fromkeys(names))


def varies(reference: Reference, scope: Scope, name: str) -> bool:
    """An optional parameter keeps its default unless the subject asks for it."""
    if name in scope.fixed or name in scope.asked:
        return name not in scope.fixed
    return reference.parameters[name].default is reference.parameters[name].empty


def longest(reference: Reference, max_steps: int | None) -> int:
    """The length of the longest case."""
    usual, most = schedule.MAX_STEPS, 2**20
    if "transitions" in reference.parameters:
        usual = TOUR
    elif "network" in reference.parameters:  # Its one-hot states grow with the square.
        usual, most = 1100, 2100
    if max_steps is not None and max_steps > most:
        raise ValueError(f"max_steps is {max_steps:,}; {reference.name} allows at most {most:,}")
    return max_steps or usual


def cases(reference: Reference, scope: Scope) -> Iterator[Case]:
    """Smallest first, and the same on every run."""
    rng, steps = np.random.default_rng(scope.seed), longest(reference, scope.max_steps)
    room = _MOST_ENTRIES // math.prod((scope.pinned_sizes | {"state": 1}).values())
    steps = min(steps, math.isqrt(room) if "network" in reference.parameters else room) or 1
    has_axes = any(_axes(name) or name == "states" for name in _arrays(reference, scope))
    drafts = schedule.drafts(ends(reference, scope), steps, has_axes, scope, rng)
    if "groups" in reference.parameters:
        drafts = iter(sorted([*drafts, *schedule.group_drafts()], key=lambda d: len(d.ends) > 4))
    for turn, draft in enumerate(drafts):
        if "network" in reference.parameters and len(draft.ends) > LONG and draft.style != "sparse":
            continue  # The rows of a batch are independent, so one large batch will do.
        draft = draft._replace(ends=in_whole_groups(draft.ends[:steps], scope))
        for each in _each_choice(reference, scope) if len(draft.ends) >= MEDIUM else [scope]:
            tries = (_case(reference, each, draft, turn, rng) for _ in range(_TRIES))
            fair = (case for case in map(partial(settle, reference, scope), tries) if case)
            yield from islice(
                (c for c in fair if paths.is_scripted(draft, c) or is_stable(reference, c)), 1
            )


def _each_choice(reference: Reference, scope: Scope) -> Iterator[Scope]:
    """An option such as `trace` picks another formula, so each value meets every longer draft."""
    options = [name for name in _parameters(reference) if ARGUMENTS[name].kind is CHOICE]
    free = [name for name in options if varies(reference, scope, name)]
    for values in product(*(ARGUMENTS[name].samples for name in free)):
        yield replace(scope, fixed={**scope.fixed, **dict(zip(free, values, strict=True))})


def _parameters(reference: Reference) -> list[str]:
    return [name for name in reference.parameters if name not in OPTIONS]


def _axes(name: str) -> list[str]:
    return [axis for axis in ARGUMENTS[name].axes if axis != "row"]


def _arrays(reference: Reference, scope: Scope) -> list[str]:
    """The arrays that a case holds, other than its flags."""
    names: list[str] = []
    for name in _parameters(reference):
        usual = name == "next_values" and "mask" not in reference.parameters
        if usual or varies(reference, scope, name) or np.ndim(scope.fixed.get(name, 0)):
            names += _PARTS.get(name, [name] if ARGUMENTS[name].axes else [])
    if "next_q" in names:
        names.append("actions")  # A buffer stores them.
    # A critic that looks values up needs those of each state.
    if "action_values" not in names and "mask" not in reference.parameters:
        names += [now for now, successor in SUCCESSORS.items() if successor in names]
    unheld = {*FLAGS, *(("states", "next_states") if "network" in reference.parameters else ())}
    order = ["rewards", *(name for pair in SUCCESSORS.items() for name in pair), *names]
    return sorted(set(names) - unheld, key=order.index)


def _case(
    reference: Reference, scope: Scope, draft: Draft, turn: int, rng: np.random.Generator
) -> Case:
    parameters, numbers = reference.parameters, Numbers(draft.style, scope, rng)
    scalars = {
        name: _scalar(reference, scope, name, draft, rng)
        for name in _parameters(reference)
        if not ARGUMENTS[name].axes and ARGUMENTS[name].kind is not OBJECT
    }
    if "critic_lam" in scope.asked:
        scalars["critic_lam"] = _scalar(reference, scope, "critic_lam", draft, rng)
    if "target_network" in parameters and parameters["target_network"].default is None:
        absent = "target_network" in scope.may_be_none and rng.random() < 0.5
        if absent or "target_network" not in scope.asked:
            scalars["target_network"] = None
            scope = replace(scope, asked=scope.asked - {"target_network"})

    names, shape = _arrays(reference, scope), draft.ends.shape
    axes = dict.fromkeys(axis for name in names for axis in _axes(name) if axis != "state")
    sizes = {"state": draft.states, "action": draft.widths[0]}
    sizes |= dict(zip(axes, cycle(draft.widths))) | scope.pinned_sizes
    sizes |= reference.sizes(scope.asked)
    rows, tables = {}, {}
    if is_flagged := has_flags(reference, scope):
        rows = {"terminated": draft.ends & TERMINATED > 0, "truncated": draft.ends & TRUNCATED > 0}
    for name in names:
        trailing = tuple(sizes[axis] for axis in _axes(name))
        if name == "mask":
            gaps = rng.random(shape) < 0.3 * scope.sees("mask") if is_flagged else draft.ends > 0
            rows[name] = numbers.mask(gaps)
        elif name == "steps" and not varies(reference, scope, name):
            rows[name] = np.full(shape, scope.fixed.get(name, 1))
        elif "transitions" in parameters and name == next(iter(parameters)):
            pair = (2,) if "coins" in parameters else ()
            tables[name] = numbers.array(name, (*pair, *(trailing or [sizes["state"]])), sizes)
        elif "row" in ARGUMENTS[name].axes:
            rows[name] = numbers.array(name, (*shape, *trailing), sizes)
        else:
            tables[name] = numbers.array(name, trailing, sizes)
    for name in (*scope.per_step, *scope.form.per_sequence):
        if name in scalars:
            rows[name] = numbers.around(scalars.pop(name), shape)

    plays = "case" in scope.asked and draft.style in ("eighths", "normal")
    case = Case(rows, scalars, tables, scope.form, integer_rewards=plays and turn % 3 == 2)
    if "transitions" in parameters:
        case = paths.walked(case, draft, turn, numbers)
    if draft.style == "unit":
        case = case.with_terms(np.zeros_like)
        case.raw(case.terms()[0])[-1] = 1
    if "network" in parameters and "target_q" not in rows:
        # At a tie, `max` passes a gradient to one action and `amax` shares it.
        case = case.with_rows(next_q=numbers.untied(case.rows["next_q"]))
    return case


def _scalar(
    reference: Reference, scope: Scope, name: str, draft: Draft, rng: np.random.Generator
) -> Any:
    if not varies(reference, scope, name):
        return scope.fixed.get(name, reference.parameters[name].default)
    if name in Draft._fields:
        return getattr(draft, name)
    samples = ARGUMENTS[name].samples
    drawn = samples[rng.integers(len(samples))]
    # These sizes come once, so a weight of 0 must not hide a term there.
    return samples[0] if draft.style in ("large", "small", "tiny") else drawn
