"""The user's own function as the reference. One of tdref's lends it cases and a tolerance."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.call_search import Search
from tdref.oracle.check.context import NORMALIZED, CheckContext
from tdref.oracle.check.output_names import Fit
from tdref.oracle.check.subject import Subject, bind, checked_fixed, parameters_of
from tdref.oracle.check.trial import ready
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import EPSILON
from tdref.oracle.plan import Plan
from tdref.oracle.references import REFERENCES
from tdref.oracle.signals import Misuse


def is_own(against: Any) -> bool:
    """Whether this is a function, and none of tdref's."""
    namesake = REFERENCES.get(getattr(against, "__name__", ""))
    return callable(against) and (namesake is None or against is not namesake.function)


@dataclass(frozen=True)
class Pair:
    """A subject and the user's reference, each with its name. `names` serves them both."""

    subject: tuple[Any, str]
    standard: tuple[Any, str]
    names: Mapping[str, str | None]
    fixed: Mapping[str, Any] | None

    def names_of(self, function: Any, name: str) -> dict[str, str | None]:
        """The part of `names` that is not the other function's alone."""
        both = (parameters_of(*each) for each in (self.subject, self.standard))
        others = {key for parameters in both for key in parameters}
        others -= parameters_of(function, name).keys()
        return {key: view for key, view in self.names.items() if key not in others}

    def reference(self) -> Reference:
        """The user's function, on the cases of the reference that fills most of its parameters."""
        failures: dict[bool, str] = {}
        fits = list(self._fits(failures))
        if not fits:
            raise ValueError(
                f"against is {self.standard[1]}, which is not one of tdref's functions, and cannot "
                f"be called on their cases: {failures.get(True) or failures.get(False)}"
            )

        def rank(fit: Fit) -> tuple[int, ...]:
            views, host = fit.context.subject.views, fit.context.reference
            renamed = sum(key != view for key, view in views.items())
            foreign = len(set(views.values()) - host.parameters.keys())
            return -len(views), fit.distance[0] > 0, renamed, foreign

        return _lent_to(min(fits, key=rank).context)

    def _fits(self, failures: dict[bool, str]) -> Iterator[Fit]:
        for host in REFERENCES.values():
            try:
                fixed = checked_fixed(self.fixed, host)
                bound = self._bound(self.standard, host, fixed)
                self._bound(self.subject, host, fixed)
            except (TypeError, ValueError) as error:
                if host.name == "gae":
                    failures[False] = str(error)
                continue
            form = host.form(host.layouts[0], "numpy", "float32", None)
            scope = Scope(frozenset(bound.views.values()), fixed, form)
            first = CheckContext(bound, host, scope, host.outputs, EPSILON["float32"])
            search = Search(first, {"layout", "array", "returns"})
            with ready(form, host), np.errstate(all="ignore"):
                fit = search.running()
            if fit:
                yield fit
            for _, problem in search.stuck[:1]:
                failures.setdefault(True, problem.detail)

    def _bound(self, which: tuple[Any, str], host: Reference, fixed: Mapping[str, Any]) -> Subject:
        bound = bind(*which, host, fixed, self.names_of(*which), by_name_alone=True)
        return bound.given(**bound.spare)


def _lent_to(standard: CheckContext) -> Reference:
    """A reference of the same family as the context's, whose results are its subject's."""
    host = standard.reference
    outputs = tuple(standard.source_of(name) for name in standard.returns if name)

    class Own(type(host)):  # type: ignore[misc]
        derived = ()
        title = standard.subject.name
        nearest, notes = Reference.nearest, Reference.notes  # A family's own read its formula.

        def expected(self, case: Case) -> Outputs:
            return dict(zip(outputs, _results(standard, case), strict=True))

        def evaluate(self, plan: Plan) -> Outputs:
            return self.expected(plan.case)

        def error_growth(self, case: Case, varied: bool) -> float:
            growth = host.error_growth(case, varied)
            if NORMALIZED not in standard.returns:
                return growth
            # Normalising divides the rounding errors by the deviation too.
            raw, counted = host.expected(case)[standard.source_of(NORMALIZED)], host.compared(case)
            return growth / np.clip((raw if counted is None else raw[counted]).std(), 1e-30, 1)

    lent = {field.name: getattr(host, field.name) for field in fields(host)}
    return Own(**lent | {"outputs": outputs, "faults": {}})


def _results(standard: CheckContext, case: Case) -> list[np.ndarray]:
    form = standard.scope.form
    if "B" not in form.layout and case.shape[1] > 1:
        columns = (_results(standard, case.with_columns([b])) for b in range(case.shape[1]))
        return [np.hstack(parts) for parts in zip(*columns, strict=True)]

    dtype = "float64" if case.form.dtype == "float64" else "float32"
    form = replace(form, dtype=dtype, per_sequence=case.form.per_sequence)
    # An optional array that the subject does not take is not in the case.
    held, subject = case.names(), standard.subject
    views = {name: view for name, view in subject.views.items() if view in held}
    with form.active():
        trial = replace(standard, subject=replace(subject, views=views)).attempt(
            case.with_form(form)
        )
    if trial.problem:
        raise Misuse(f"the reference {subject.name} fails on {case!r:.600}\n{trial.problem.detail}")
    return list(trial.outputs.values())
