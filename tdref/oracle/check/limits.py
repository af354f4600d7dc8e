"""What a check did not cover, read from the cases that really ran."""

from collections.abc import Iterator

import numpy as np

from tdref.arguments import ARGUMENTS, COUNT, GRID, RATIO, SIZE
from tdref.oracle.case import Case
from tdref.oracle.check.drawing import varies
from tdref.oracle.check.fairness import CRITIC, ends, is_double, needs_no_critic
from tdref.oracle.check.schedule import TERMINATED, TRUNCATED, Scope
from tdref.oracle.diagnose.report import number
from tdref.oracle.families.base import Reference


def missed_ends(reference: Reference, scope: Scope) -> str | None:
    """The ends that matter to this reference and that the subject's cases leave out."""
    parameters, kinds = reference.parameters, ends(reference, scope)
    if "mask" in parameters:
        return None if scope.sees("mask") else "padding and gaps, since the subject takes no `mask`"
    if not parameters.keys() & {"terminated", "transitions"} or TRUNCATED in kinds:
        return None
    if TERMINATED not in kinds:
        return "episode ends, since the subject takes no flags"
    if needs_no_critic(reference, scope):
        return "episode ends by truncation, since the subject takes no `next_values`"
    # A time limit needs its own flag if anything crosses rows, as a next row's value does.
    if "n" in parameters:
        crosses = varies(reference, scope, "n") or scope.fixed.get("n", 1) > 1
    else:
        crosses = "lam" in parameters or "truncated" in parameters
    if crosses or ("next_values" in parameters and not scope.sees("next_values")):
        return "episode ends by truncation, since the subject takes `terminated` alone"
    return None


def limits(reference: Reference, scope: Scope, cases: list[Case]) -> Iterator[str]:
    if missed := missed_ends(reference, scope):
        yield missed
    yield from _sizes(reference, scope, cases)
    yield from _parameters(reference, scope, cases)

    rows = cases[0].rows
    if "mask" in rows:
        kept = (np.flatnonzero(case.rows["mask"][:, 0]) for case in cases)
        if gap := max(np.diff(tokens).max(initial=1) for tokens in kept) - 1:
            yield f"gaps of more than {gap:,} tokens, and its results at masked tokens"
        if scope.masks != "gaps":
            yield f'masks other than "{scope.masks}"'
        if "terminated" in reference.parameters and "terminated" not in rows:
            yield "packed sequences, since the subject takes no `terminated` or `cu_seqlens`"
        if "rewards" in rows and "values" in rows and not scope.sees(*CRITIC):
            yield "a critic other than 0, since the subject takes no `values`"
    if "groups" in rows and not scope.sees("groups"):
        yield "groups that are unsorted, uneven or of one, since the subject takes no `groups`"
    elif "group_size" in scope.stated:
        yield "uneven groups, since `group_size` says that there are none"
    if "groups" in rows and "group_size" not in scope.fixed:
        counts = (np.unique(case.rows["groups"], return_counts=True)[1] for case in cases)
        yield f"groups of more than {max(each.max() for each in counts):,}"
    if "ddof" in reference.parameters and cases[0].scalars.get("scale", True):
        yield "which ε it uses, from 0 to 1e-4"
        yield from ["a batch of equal values, or of one"] * ("groups" not in rows)
    if "values" in rows and "next_values" in scope.asked:
        yield "`next_values` that differ from the next row's `values` inside an episode"
    if "network" in reference.parameters:
        yield "a state that comes twice in a batch"
        if not any("target_q" in case.rows for case in cases):
            yield "tied action values"
    if is_double(reference):
        yield "which of several best actions it picks"
    for name in cases[0].terms():
        if "legal" in rows and name.startswith("next"):
            yield f"`{name}` beyond ±{max(abs(case.rows[name]).max() for case in cases):.0f}"
    largest = max(abs(case.raw(name)).max() for case in cases for name in case.terms())
    yield f"numbers beyond ±{largest:.2g}, NaN, and dtypes other than {scope.form.dtype}"


def _sizes(reference: Reference, scope: Scope, cases: list[Case]) -> Iterator[str]:
    steps, columns = np.max([case.shape for case in cases], 0)
    yield f"more than {steps:,} steps (see max_steps)"
    if "B" in scope.form.layout:
        rows = max(case.shape[0] * case.shape[1] for case in cases)
        yield f"more than {columns:,} columns, or {rows:,} rows in all"
    elif len(reference.layouts) > 1:
        yield f'batches, since layout is "{scope.form.layout}"'
    if "terminated" in cases[0].rows and "network" not in reference.parameters:
        # Each row's episode, counted from 0 in its column.
        episodes = [np.cumsum(dones, 0) - dones for dones in (case.raw("dones") for case in cases)]
        length = max(np.bincount(each[:, 0]).max() for each in episodes)
        if length < steps:
            yield f"episodes of more than {length:,} steps"
        if count := max(each.max() for each in episodes):
            yield f"more than {count + 1:,} episodes in a row"
        if "states" in cases[0].rows and "lam" in reference.parameters:
            first = (
                case.rows["states"][each == 0] for case, each in zip(cases, episodes, strict=True)
            )
            yield f"more than {max(len(set(states)) for states in first):,} traces alive at once"
    for axis in cases[0].sizes():
        sizes = [case.sizes()[axis] for case in cases]
        low, high = min(sizes), max(sizes)
        fewer = f"fewer than {low} or " if low > 1 else ""
        yield f"{fewer}more than {high:,} {axis}{'s' * (high > 1)}"


def _parameters(reference: Reference, scope: Scope, cases: list[Case]) -> Iterator[str]:
    if scope.fixed:
        yield f"other values of {' and '.join(scope.fixed)}"
    for name in reference.parameters:
        if name not in ARGUMENTS or name in scope.fixed:
            continue
        kind, default = ARGUMENTS[name].kind, reference.parameters[name].default
        if not varies(reference, scope, name):
            if name not in ("terminated", "truncated", "next_values", "ddof", "eps", "mask"):
                yield f"a given `{name}`" if default is None else f"{name} other than {default!r}"
        elif kind is GRID:
            yield f"unevenly spaced {name} (see fixed)"
        elif kind in (COUNT, SIZE, RATIO):
            low = min(np.min(case.raw(name)) for case in cases)
            high = max(np.max(case.raw(name)) for case in cases)
            below = f"below {number(low)} or " if low > kind.low else ""
            yield f"{name} {below}above {number(high)}"
    if numbers := [name for name in per_row(reference) if name not in scope.per_step]:
        yield f"{' or '.join(numbers)} for each step (see per_step)"


def per_row(reference: Reference) -> list[str]:
    """The parameters that the reference also takes as arrays."""
    names = reference.parameters.keys() & ARGUMENTS.keys()
    if "gamma" not in names or names & {"transitions", "network"}:
        return []
    return sorted(name for name in names if ARGUMENTS[name].per_row)
