"""Finds the form that a subject is written for, by trying.

A form is ruled out only if the subject cannot run on it, and the plainest that is left is taken.
If results chose the form, a function that is wrong on arrays could pass on lists. They choose only
between readings that no crash tells apart, such as [time, batch] and [batch, time].
"""

import math
import re
import sys
from collections.abc import Iterator
from itertools import combinations, islice, product, takewhile
from typing import Any

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.output_names import Fit, best_fit, read_any_outputs
from tdref.oracle.check.subject import Subject
from tdref.oracle.check.trial import Problem, subject_frames
from tdref.oracle.families.drawing.outlines import ALL_ENDS
from tdref.oracle.families.drawing.scope import ANY_END_VIEWS
from tdref.oracle.form import LIBRARIES

_RIVAL_LAYOUTS = (("T",), ("TB", "BT"), ("TB1", "BT1"), ("T1",))
_PROBES = 3


def find_reading(first: CheckContext, free: set[str]) -> CheckContext | None:
    """Another reading of a subject that failed as it was first read, if one suits it better.

    `free` holds those of "layout", "array" and "returns" that the user left open.
    """
    search = Search(first.with_subject(first.subject.given(**first.subject.spare)), free)
    fit = search.running()
    found = fit.context if fit else search.nearest_to_running()
    return found if found and options_of(found, first) != options_of(first, first) else None


def options_of(reading: CheckContext, first: CheckContext) -> dict[str, Any]:
    """The options of `check` that tdref chose, other than their defaults."""
    subject, form, plain = reading.subject, reading.scope.form, first.scope.form
    names = {k: view for k, view in subject.views.items() if k != view and k not in subject.named}
    returns = reading.returns if len(reading.returns) > 1 else reading.returns[0]
    options = {
        "names": names,
        "layout": form.layout != plain.layout and form.layout,
        "array": form.array != plain.array and form.array,
        "returns": reading.returns != first.returns and returns,
    }
    return {option: value for option, value in options.items() if value}


def with_spare_views(first: CheckContext) -> CheckContext:
    """The subject with its optional parameters filled too, where that tests more and it runs."""
    scope, told = first.scope, first.generator.end_kinds()
    views = {
        name: view
        for name, view in first.subject.spare.items()
        if view not in scope.fixed and not (view in ANY_END_VIEWS and told == ALL_ENDS)
    }
    wider = first.with_subject(first.subject.given(**views))
    runs = views and not all(wider.attempt(case).crashed for case in probes(wider))
    return wider if runs else first


class Search:
    """Tries readings of a subject. `stuck` lists those under which it did not run."""

    def __init__(self, first: CheckContext, free: set[str]) -> None:
        self.first, self.free = first, free
        self.cases: dict[Any, list[Case]] = {}
        self.stuck: list[tuple[CheckContext, Problem]] = []

    def running(self) -> Fit | None:
        """The plainest reading under which the subject answers every probe, or else some."""
        partial = None
        for rivals in self._readings():
            fits = [fit for fit in map(self._fit, rivals) if fit]
            best = min(fits, key=lambda fit: (-fit.answered, fit.distance), default=None)
            if best and best.answered == len(self._probes(best.context)):
                return best
            partial = partial or best
        return partial

    def _readings(self) -> Iterator[list[CheckContext]]:
        """From the plainest on, those that only their results can tell apart."""
        first = self.first
        layout = first.scope.form.layout
        rivals = sorted(_RIVAL_LAYOUTS, key=lambda layouts: layout not in layouts)
        groups = rivals if "layout" in self.free else [(layout,)]
        for subject, layouts in product(_shapes(first), groups):
            if layouts[0] not in first.reference.layouts:
                continue
            start = len(self.stuck)
            for array, float_flags in product(self._libraries(), (False, True)):
                in_default = [problem for _, problem in self.stuck[start:][:2]]
                if array == first.scope.form.array or not any(
                    _would_hide(array, problem, subject) for problem in in_default
                ):
                    form = {"array": array, "float_flags": float_flags}
                    yield [
                        first.with_subject(rival).with_form(layout=layout, **form)
                        for rival, layout in product(_rivals(subject, first), layouts)
                    ]

    def nearest_to_running(self) -> CheckContext | None:
        """For a subject that runs on nothing, the form in which it gets furthest."""

        def lines_reached(reading: CheckContext) -> list[float]:
            arguments = reading.subject.arguments(self._probes(reading)[0])
            try:
                reading.subject.call(arguments)
            except (Exception, SystemExit) as error:
                frames = subject_frames(error)
                own = takewhile(lambda frame: frame.filename == frames[0].filename, frames)
                # At one line, an error of the library says less than one of the subject's own.
                is_own = not isinstance(error, AttributeError | TypeError)
                return [*(frame.lineno or 0 for frame in own), -1 + is_own]
            return [math.inf]

        as_named = [reading for reading, _ in self.stuck if reading.subject == self.first.subject]
        return max(as_named, key=lines_reached, default=None)

    def _libraries(self) -> Iterator[str]:
        form = self.first.scope.form
        yield form.array
        for library in LIBRARIES[LIBRARIES.index(form.array) + 1 :] if "array" in self.free else ():
            # Code that needs a library has imported it. JAX's float64 must be asked for.
            is_ready = library in sys.modules and (library, form.dtype) != ("jax", "float64")
            if library == "list" or is_ready:
                yield library

    def _fit(self, reading: CheckContext) -> Fit | None:
        rename = "returns" in self.free
        attempt = read_any_outputs if rename else CheckContext.attempt
        trials = [attempt(reading, case) for case in self._probes(reading)]
        self.stuck += [(reading, trial.problem) for trial in trials if trial.problem][:1]
        answered = [trial for trial in trials if not trial.problem]
        return best_fit(reading, answered, rename) if answered else None

    def _probes(self, reading: CheckContext) -> list[Case]:
        form = reading.scope.form
        key = reading.scope.asked, "B" in form.layout
        if key not in self.cases:
            self.cases[key] = probes(reading)
        return [case.with_form(form) for case in self.cases[key]]


def probes(reading: CheckContext) -> list[Case]:
    """A few cases whose axes differ in size, so that no wrong shape fits by broadcasting."""
    least, batched = min(4, reading.scope.max_steps or 4), "B" in reading.scope.form.layout
    telling = (
        case
        for case in reading.cases()
        if case.shape[0] >= least and (not batched or 1 != case.shape[1] != case.shape[0])
    )
    return list(islice(telling, _PROBES))


def _would_hide(array: str, problem: Problem, subject: Subject) -> bool:
    """Whether this library would run on past a crash that has nothing to do with libraries."""
    if array == "jax":  # It clamps an index that is out of range.
        return problem.label == "IndexError"
    # Code for one step asks `if done`, and any list is true.
    flags = {subject.parameter(view) for view in ("terminated", "truncated", "dones", "continues")}
    tested = re.findall(r"\b(?:if|not|or|and) (\w+)\b(?!\[)", problem.detail)
    return array == "list" and "truth value" in problem.detail and not flags.isdisjoint(tested)


def _shapes(first: CheckContext) -> Iterator[Subject]:
    """The subject as it is named, then with the same numbers in other shapes."""
    subject, asked, offered = first.subject, first.scope.asked, first.reference.offered_names
    is_singular = subject.parameter("next_critics") not in ("next_critics", "next_qs")
    others = {
        "values": ["values_with_last"] * ("next_values" not in asked),
        "next_values": ["last_value"],
        "last_value": ["next_values"] * ("last_value" not in subject.views),
        "dones": ["last_done"] * ("episode_starts" in asked),
        "gamma": ["discounts"] * (subject.parameter("gamma") == "discount"),
        "next_critics": ["next_critics_first", *["next_q1"] * is_singular],
        "temperature": ["temperature_array"],
        "next_quantiles": ["next_quantiles_first", "chosen_quantiles"],
        "next_probs": ["chosen_probs"],
    }
    changes = [
        (name, other)
        for name, view in subject.views.items()
        for other in others.get(view, ())
        if other in offered and other not in asked and name not in subject.named
    ]
    for size in range(len(changes) + 1):
        for chosen in combinations(changes, size):
            yield subject.given(**dict(chosen))


def _rivals(subject: Subject, first: CheckContext) -> Iterator[Subject]:
    """The subject, and the other readings that its own names leave open."""
    yield subject
    last, dones = subject.parameter("last_value"), subject.parameter("dones")
    # Beside `value`, a `next_value` may be one for each row. Beside `values`, it is one number.
    is_singular = last and last == f"next_{subject.parameter('values')}" and last[-1] != "s"
    if (
        last
        and is_singular
        and last not in subject.named
        and "next_values" not in first.scope.asked
    ):
        yield subject.given(**{last: "next_values"})
    if dones and dones not in subject.named and subject.views.get("next_done") == "last_done":
        yield subject.given(**{dones: "episode_starts"})
