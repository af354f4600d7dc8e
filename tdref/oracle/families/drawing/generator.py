"""Generates the test inputs on which `tdref.check` compares a user's function with tdref's own.

tdref's own function is the *reference*, and one set of inputs is a *case*. A case holds `rows`
(arrays that are [time, batch]), `tables` (other arrays) and `scalars`. It is made in three stages:

1. An *outline* gives its shape, its episode ends, γ, λ and the style of its numbers.
2. Each argument of the reference is drawn at random, by its entry in `tdref.arguments`.
3. `constrain` edits or rejects the case, so that it has only one right answer. For example,
   a function that is not given the flags gets no episode ends that it could not know of.

The `Scope` says which inputs the user's function takes (`asked`), and which parameters the user
keeps at one value (`fixed`).

`CaseGenerator` works for any reference. Each *family* of related references has a subclass that
adds its own rules, and that tells the report what its cases do not cover.
"""

import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, product
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import ARGUMENTS, CHOICE, OBJECT, OPTIONS
from tdref.oracle.case import SUCCESSORS, Case, Input
from tdref.oracle.families.drawing import coverage
from tdref.oracle.families.drawing.numbers import Numbers, Shape
from tdref.oracle.families.drawing.outlines import (
    EVERY_N_UP_TO,
    GOES_ON,
    MAX_STEPS,
    MEDIUM_STEPS,
    Outline,
    Outliner,
)
from tdref.oracle.families.drawing.scope import CRITIC_VIEWS, Scope

_TRIES = 4  # An outline is skipped if this many cases drawn from it are all rejected.
_MOST_ENTRIES = 2**23  # In one array. If the user pins large sizes, cases are shortened to fit.
# Some environments return whole rewards as `int`. So does one in this many ordinary cases, if the
# user's code plays them as an environment.
_INTEGER_REWARDS_EVERY = 3
# Arrays are drawn and shown in this order, and any others after them.
_FIRST_ARRAYS = ("rewards", *(name for pair in SUCCESSORS.items() for name in pair))


class DescribedFunction(Protocol):
    """What a generator needs from `tdref.oracle.families.base.Reference`."""

    layouts: ClassVar[tuple[str, ...]]

    @property
    def name(self) -> str: ...
    @property
    def outputs(self) -> tuple[str, ...]: ...
    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]: ...
    @property
    def per_step_names(self) -> list[str]: ...
    def expected(self, case: Case) -> dict[str, NDArray]: ...
    def error_growth(self, case: Case, has_fault: bool) -> float: ...


def further_axes(name: str) -> list[str]:
    """The axes of an argument other than time and batch, such as "action"."""
    return [axis for axis in ARGUMENTS[name].axes if axis != "row"]


@dataclass(frozen=True)
class CaseGenerator:
    """The test cases of one check. The same scope always gives the same cases."""

    reference: DescribedFunction
    scope: Scope

    default_max_steps: ClassVar[int] = MAX_STEPS
    highest_max_steps: ClassVar[int] = 2**20
    # Optional parameters for which the family says in its own words what is not covered.
    reported_separately: ClassVar[tuple[str, ...]] = ()

    # What the function under test is given.

    def is_required(self, name: str) -> bool:
        parameter = self.reference.parameters.get(name)
        return parameter is not None and parameter.default is parameter.empty

    def varies(self, name: str) -> bool:
        """An optional parameter keeps its default, unless the function under test takes it."""
        if name in self.scope.fixed:
            return False
        return name in self.scope.asked or self.is_required(name)

    def end_kinds(self) -> tuple[int, ...]:
        """The kinds of episode end that may occur in the cases."""
        return (GOES_ON,)

    def reads_following_steps(self) -> bool:
        """Whether a step's result may depend on other steps."""
        return True

    @property
    def normalized_source(self) -> str:
        """The output of the reference that a function's normalised advantages are made from."""
        return "advantages" if self.scope.sees(*CRITIC_VIEWS) else self.reference.outputs[-1]

    @property
    def takes_column_as_group(self) -> bool:
        """Whether each column of a case is one group, because the function gets no group ids."""
        return False

    @property
    def _parameter_names(self) -> list[str]:
        return [name for name in self.reference.parameters if name not in OPTIONS]

    # Which cases run.

    def cases(self) -> Iterator[Case]:
        rng = np.random.default_rng(self.scope.seed)
        max_steps, names = self.max_steps(), self.array_names()
        has_further_axes = any(further_axes(name) or ARGUMENTS[name].into for name in names)
        outliner = Outliner(self.end_kinds(), max_steps, has_further_axes, self.scope, rng)
        for turn, outline in enumerate(self._all_outlines(outliner)):
            if self.skips(outline):
                continue
            outline = self.adapt_outline(outline._replace(ends=outline.ends[:max_steps]))
            for generator in self._for_each_choice(outline):
                case = self._first_usable_case(generator, outline, turn, rng)
                if case is not None:
                    yield case

    def max_steps(self) -> int:
        """The length of the longest case."""
        wanted = self.scope.max_steps or self.default_max_steps
        if wanted > self.highest_max_steps:
            raise ValueError(
                f"max_steps is {wanted:,}; {self.reference.name} allows at most "
                f"{self.highest_max_steps:,}"
            )
        return max(1, min(wanted, self.steps_that_fit()))

    def steps_that_fit(self) -> int:
        sizes_per_step = self.scope.pinned_sizes | {"state": 1}  # A table is stored only once.
        return _MOST_ENTRIES // math.prod(sizes_per_step.values())

    def standard_outlines(self, outliner: Outliner) -> Iterator[Outline]:
        return outliner.standard()

    def skips(self, outline: Outline) -> bool:
        return False

    def adapt_outline(self, outline: Outline) -> Outline:
        return outline

    def _all_outlines(self, outliner: Outliner) -> Iterator[Outline]:
        yield from self.standard_outlines(outliner)
        yield from outliner.across_ranges()
        if self.varies("n"):
            yield from outliner.across_n()

    def _for_each_choice(self, outline: Outline) -> Iterator["CaseGenerator"]:
        """An option such as `trace` selects a formula, so all but short outlines try each value."""
        if len(outline.ends) < MEDIUM_STEPS:
            yield self
            return
        options = [
            name
            for name in self._parameter_names
            if ARGUMENTS[name].kind is CHOICE and self.varies(name)
        ]
        for values in product(*(ARGUMENTS[name].samples for name in options)):
            fixed = {**self.scope.fixed, **dict(zip(options, values, strict=True))}
            yield replace(self, scope=replace(self.scope, fixed=fixed))

    def _first_usable_case(
        self, generator: "CaseGenerator", outline: Outline, turn: int, rng: np.random.Generator
    ) -> Case | None:
        numbers = Numbers(outline.style, self.scope.form, rng, outline.whole_range)
        for _ in range(_TRIES):
            case = self.constrain(generator.draw(outline, turn, numbers))
            if case is not None and self.is_stable(case, outline):
                return case
        return None

    # Drawing one case.

    def draw(self, outline: Outline, turn: int, numbers: Numbers) -> Case:
        """A case that is not yet constrained. `turn` is the outline's position in the list."""
        scalars = self._draw_scalars(outline, numbers)
        names = self.array_names()
        sizes = self._axis_sizes(outline, names)
        rows, tables = self.end_flags(outline), {}
        for name in names:
            trailing = tuple(sizes[axis] for axis in further_axes(name))
            if self.is_per_step(name):
                shape = (*outline.ends.shape, *trailing)
                rows[name] = self.draw_array(name, shape, sizes, outline, numbers)
            else:
                tables[name] = self.draw_array(name, trailing, sizes, outline, numbers)
        for name in (*self.scope.per_step, *self.scope.form.per_sequence):
            if name in scalars:
                rows[name] = numbers.per_step(name, scalars.pop(name), outline.ends.shape)

        integer_rewards = (
            self.scope.is_pipeline
            and outline.style in ("eighths", "normal")
            and (turn + 1) % _INTEGER_REWARDS_EVERY == 0
        )
        case = Case(rows, scalars, tables, self.scope.form, integer_rewards)
        case = self.arrange(case, outline, turn, numbers)
        if outline.style == "single one":
            case = case.with_terms(np.zeros_like)
            case.raw(case.terms()[0])[-1] = 1
        return case

    def array_names(self) -> list[str]:
        """The arrays to draw. The flags of `end_flags` come from the outline instead."""
        names = self.needed_arrays()
        order = [*_FIRST_ARRAYS, *names]
        return sorted(set(names), key=order.index)

    def needed_arrays(self) -> list[str]:
        names: list[str] = []
        for name in self._parameter_names:
            is_fixed_array = np.ndim(self.scope.fixed.get(name, 0)) > 0
            if self.varies(name) or is_fixed_array:
                names += self.arrays_of(name)
        return names

    def arrays_of(self, parameter: str) -> Sequence[str]:
        """The arrays from which one parameter of the reference is made."""
        return [parameter] if ARGUMENTS[parameter].axes else []

    def is_per_step(self, name: str) -> bool:
        return "row" in ARGUMENTS[name].axes

    def end_flags(self, outline: Outline) -> dict[str, NDArray]:
        """`terminated` and `truncated`, if the cases have episodes."""
        return {}

    def implied_sizes(self) -> dict[str, int]:
        """The axes whose size follows from what the function takes."""
        return {}

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        if name in self.scope.fixed:
            return self.scope.form.representable(np.array(self.scope.fixed[name]))
        return numbers.array(name, shape, sizes)

    def arrange(self, case: Case, outline: Outline, turn: int, numbers: Numbers) -> Case:
        """Relate the arrays to one another, after each was drawn independently."""
        return case

    def _draw_scalars(self, outline: Outline, numbers: Numbers) -> dict[str, Input]:
        names = [
            name
            for name in self._parameter_names
            if not ARGUMENTS[name].axes and ARGUMENTS[name].kind is not OBJECT
        ]
        if "critic_lam" in self.scope.asked:  # The function may take it. No reference does.
            names.append("critic_lam")
        scalars = {}
        for name in names:
            if not self.varies(name):
                scalars[name] = self.scope.fixed.get(name, self.reference.parameters[name].default)
            elif name in outline.scalars:
                scalars[name] = outline.scalars[name]
            else:
                scalars[name] = numbers.scalar(name)
        return scalars

    def _axis_sizes(self, outline: Outline, names: list[str]) -> dict[str, int]:
        axes = dict.fromkeys(axis for name in names for axis in further_axes(name))
        axes.pop("state", None)
        sizes = {"state": outline.states, "action": outline.widths[0]}
        sizes |= dict(zip(axes, cycle(outline.widths)))
        return sizes | self.scope.pinned_sizes | self.implied_sizes()

    # Keeping to cases that have one right answer.

    def constrain(self, case: Case) -> Case | None:
        """The case, edited so that every right function gives one result. None if it cannot be.

        This is also applied to each smaller case that is tried while a failure is shrunk.
        """
        rows = {}
        for name in self.scope.form.per_sequence:
            rows[name] = np.broadcast_to(case.rows[name][-1], case.rows[name].shape).copy()
        if case.integer_rewards and "rewards" in case.rows:
            rows["rewards"] = np.rint(case.rows["rewards"])
        return case.with_rows(**rows)

    def is_stable(self, case: Case, outline: Outline) -> bool:
        """False if rounding errors could change a right function's result by much."""
        return True

    def simplified(self, case: Case) -> Case | None:
        """The family's own way to make a failing case simpler, if it has one."""
        return None

    def complexity(self, case: Case) -> int:
        """A number that `simplified` lowers."""
        return 0

    # What the cases leave out.

    def narrower_scopes(self) -> Iterator[tuple[str, Scope]]:
        """Scopes with fewer cases, which may be all that a failing function is written for.

        Each comes with words that complete the sentence "It would pass ...".
        """
        return iter(())

    def with_usual_sizes(self, sizes: dict[str, int]) -> Iterator[tuple[str, Scope]]:
        """For `narrower_scopes`: these sizes, unless the user has already given some."""
        if not self.scope.sizes:
            condition = f"with sizes={json.dumps(sizes)}, if it never gets other sizes"
            yield condition, replace(self.scope, sizes=sizes)

    def missed_ends(self) -> str | None:
        """The episode ends that matter to the reference and that no case has, and why."""
        return None

    def not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        """The situations that none of these cases is in."""
        if missed := self.missed_ends():
            yield missed
        form = self.scope.form
        yield from coverage.beyond_shapes(cases, form.layout, len(self.reference.layouts) > 1)
        yield from coverage.beyond_axis_sizes(cases)
        yield from self._parameters_not_covered(cases)
        yield from self.family_not_covered(cases)
        yield coverage.beyond_numbers(cases, form.dtype)

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        return iter(())

    def _parameters_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        if self.scope.fixed:
            yield f"other values of {' and '.join(self.scope.fixed)}"
        for name in self._parameter_names:
            if self.varies(name):
                yield from coverage.beyond_range(cases, name)
            elif name not in (*self.scope.fixed, *self.reported_separately):
                default = self.reference.parameters[name].default
                yield f"a given `{name}`" if default is None else f"{name} other than {default!r}"
        if self.varies("n"):
            yield f"most values of n above {EVERY_N_UP_TO}"
        constant = [
            name for name in self.reference.per_step_names if name not in self.scope.per_step
        ]
        if constant:
            yield f"{' or '.join(constant)} for each step (see per_step)"
