"""Lets `tdref.check` compare a function with another function of the user's, not one of tdref's.

tdref cannot generate inputs for an unknown function. So it picks the built-in reference whose
inputs fill most of that function's parameters, called the host. The check then uses the host's
test cases and rounding tolerance, but takes the expected results from the user's function.

A reference describes one of tdref's own functions, such as `tdref.gae`. A view is the input that a
parameter receives, such as "dones".
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.check.binding import bind
from tdref.oracle.check.call_search import CallSearch
from tdref.oracle.check.context import NORMALIZED, CheckContext
from tdref.oracle.check.fields import first_name
from tdref.oracle.check.options import checked_fixed
from tdref.oracle.check.output_names import CallScore
from tdref.oracle.check.subject import Subject, UserFunction, parameters_of
from tdref.oracle.check.trial import array_library_ready
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import EPSILON
from tdref.oracle.plan import Plan
from tdref.oracle.references import REFERENCES
from tdref.oracle.signals import Misuse

_LEAST_DEVIATION = 1e-30  # Avoids a division by 0.


class NamedFunction(NamedTuple):
    function: UserFunction
    name: str  # What messages call it.


def is_user_function(function: UserFunction) -> bool:
    """Whether the function is not one of tdref's references, even if it has the name of one."""
    built_in = REFERENCES.get(getattr(function, "__name__", ""))
    return built_in is None or function is not built_in.function


@dataclass(frozen=True)
class FunctionPair:
    """The function to test, and the user's function that it must agree with (the standard).

    The options `names` and `fixed` of `tdref.check` apply to both.
    """

    tested: NamedFunction
    standard: NamedFunction
    names: Mapping[str, str | None]
    fixed: Mapping[str, object] | None

    def names_for(self, function: NamedFunction) -> dict[str, str | None]:
        """`names`, without the parameters that only the other function has."""
        of_either = {*parameters_of(*self.tested), *parameters_of(*self.standard)}
        of_the_other = of_either.difference(parameters_of(*function))
        return {
            key: view for key, view in self.names.items() if first_name(key) not in of_the_other
        }

    def as_reference(self) -> Reference:
        """A reference that computes the standard's results, on the cases of the best host."""
        scores, crashes, binding_errors = [], [], {}
        for host in REFERENCES.values():
            try:
                search = self._search_on(host)
            except (TypeError, ValueError) as error:
                binding_errors[host.name] = str(error)
                continue
            with array_library_ready(search.initial.scope.form, host), np.errstate(all="ignore"):
                if score := search.first_that_runs():
                    scores.append(score)
            crashes += [problem.detail for _, problem in search.failures]
        if not scores:
            # Of all the hosts' errors, that of the most common one is the likeliest to help.
            reason = crashes[0] if crashes else binding_errors.get("gae")
            raise ValueError(
                f"against is {self.standard.name}, which is not one of tdref's functions, and "
                f"cannot be called on the inputs of any of them: {reason}"
            )
        return _reference_from(min(scores, key=_host_rank).context)

    def _search_on(self, host: Reference) -> CallSearch:
        """A search for how to call the standard. Raises unless the host can fill both functions."""
        fixed = checked_fixed(self.fixed, host)
        standard = self._bind(self.standard, host, fixed)
        self._bind(self.tested, host, fixed)
        form = host.form(host.default_layout(standard.views.values()), "numpy", "float32", None)
        scope = Scope(frozenset(standard.views.values()), fixed, form)
        context = CheckContext(standard, host, scope, host.outputs, EPSILON["float32"])
        return CallSearch(context, open_options={"layout", "array", "returns"})

    def _bind(self, which: NamedFunction, host: Reference, fixed: Mapping[str, object]) -> Subject:
        bound = bind(*which, host, fixed, self.names_for(which), guess_only_array=False)
        return bound.with_views(bound.optional_views)


def _host_rank(score: CallScore) -> tuple[int, bool, int, int]:
    """The best host fills the most parameters, then gives the same results, then the same names."""
    views, host = score.context.subject.views, score.context.reference
    differs = score.distance.wrong_share > 0
    synonyms_used = sum(parameter != view for parameter, view in views.items())
    derived_inputs = len(set(views.values()) - host.parameters.keys())
    return -len(views), differs, synonyms_used, derived_inputs


def _reference_from(standard: CheckContext) -> Reference:
    """A copy of the context's reference, whose results come from the context's function."""
    host = standard.reference
    outputs = tuple(standard.reference_output_for(name) for name in standard.returns if name)

    class UserReference(type(host)):  # type: ignore[misc]
        derived = ()
        title = standard.subject.name
        # The host's versions of these two depend on the host's formula.
        nearest = Reference.nearest
        notes = Reference.notes
        # The loss of a batch cannot be put together from the losses of its sequences.
        layouts = (standard.scope.form.layout,) if host.is_loss else host.layouts
        default_layout = Reference.default_layout

        def expected(self, case: Case) -> Outputs:
            return dict(zip(outputs, _run_standard(standard, case), strict=True))

        def evaluate(self, plan: Plan) -> Outputs:
            return self.expected(plan.case)

        def error_growth(self, case: Case, has_fault: bool) -> float:
            return host.error_growth(case, has_fault) / _normalizing_divisor(standard, case)

    settings = {field.name: getattr(host, field.name) for field in fields(host)}
    return UserReference(**settings | {"outputs": outputs, "faults": {}})


def _normalizing_divisor(standard: CheckContext, case: Case) -> float:
    """Dividing advantages by a standard deviation below 1 enlarges their rounding errors too."""
    if NORMALIZED not in standard.returns:
        return 1.0
    host = standard.reference
    advantages = host.expected(case)[standard.reference_output_for(NORMALIZED)]
    counted = host.compared(case)
    deviation = (advantages if counted is None else advantages[counted]).std()
    return np.clip(deviation, _LEAST_DEVIATION, 1)


def _run_standard(standard: CheckContext, case: Case) -> list[NDArray[np.float64]]:
    """The standard's outputs on a case, called with the layout and library that it needs."""
    form, columns = standard.scope.form, case.shape[1]
    if "B" not in form.layout and columns > 1:  # It takes one sequence at a time.
        results = [_run_standard(standard, case.with_columns([each])) for each in range(columns)]
        return [np.hstack(output) for output in zip(*results, strict=True)]

    dtype = "float64" if case.form.dtype == "float64" else "float32"
    form = replace(form, dtype=dtype, per_sequence=case.form.per_sequence)
    # The case lacks the optional arrays that the tested function does not take.
    in_case, subject = case.names(), standard.subject
    views = {parameter: view for parameter, view in subject.views.items() if view in in_case}
    standard = replace(standard, subject=replace(subject, views=views))
    with form.active():
        trial = standard.run_case(case.with_form(form))
    if trial.problem:
        raise Misuse(
            f"the reference {subject.name} fails on one of the test cases, so there is nothing to "
            "compare with. Fix it, or avoid such cases with `fixed`.\n"
            f"{trial.problem.detail}\nThe case is {case!r:.600}"
        )
    return list(trial.outputs.values())
