"""Matches a user's function with its inputs, and learns which fields it reads from objects.

`tdref.check` fills parameters by name. A parameter with an unknown name, such as `traj_batch`, gets
an empty object. When the function reads a field of it, `FieldNeeded` is raised, and the matching
starts again with that field. That can happen at any time in a check, since a field may be read
only in a rare branch, such as at a time limit.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from tdref.oracle.check.binding import bind
from tdref.oracle.check.call_search import CallSearch, transition_loops
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.fields import FieldNeeded
from tdref.oracle.check.jax_compiler import JaxCompiler
from tdref.oracle.check.report import Check
from tdref.oracle.check.user_reference import NamedFunction
from tdref.oracle.check.verdict import run_check
from tdref.oracle.families.base import Reference
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import EPSILON

_MOST_FIELDS = 64  # Stops code that follows a chain of objects without end.


@dataclass(frozen=True)
class CheckRequest:
    """The options of one call of `tdref.check`, after they have been validated.

    Attributes:
        tested: The user's function.
        reference: What it is compared with.
        names: The inputs that the user chose for some parameters.
        scope: The settings that decide which test cases are generated.
        returns: The name of each of the function's outputs.
        per_transition: Whether the user said that it handles one transition in each call.
        open_options: The options, such as "layout", that tdref may choose itself.
        compiler: Keeps what JAX has compiled, when the matching starts again.
    """

    tested: NamedFunction
    reference: Reference
    names: Mapping[str, str | None]
    scope: Scope
    returns: tuple[str | None, ...]
    per_transition: bool
    open_options: Collection[str]
    compiler: JaxCompiler = field(default_factory=JaxCompiler)

    def run(self, declared: list[str]) -> tuple[CheckContext, Check]:
        """How the function was first called, and the report. `declared` are intended faults."""
        fields: list[str] = []
        for _ in range(_MOST_FIELDS):
            try:
                draft = self._context(fields, allow_unknown=True)
                if draft.subject.takes_objects:
                    CallSearch(draft, self.open_options).call_until_it_runs()
                context = self._context(fields, allow_unknown=False)
                return context, run_check(context, declared, self.open_options)
            except FieldNeeded as needed:
                fields.append(needed.dotted_name)
        raise TypeError(
            f"{self.tested.name} keeps reading new fields, such as `{fields[0]}`, so tdref cannot "
            "build its inputs. Wrap it in a lambda that builds them from arrays."
        )

    def _context(self, fields: list[str], allow_unknown: bool) -> CheckContext:
        subject = bind(
            *self.tested,
            self.reference,
            self.scope.fixed,
            self.names,
            fields=fields,
            allow_unknown=allow_unknown,
        )
        subject = replace(subject, compiler=self.compiler)
        asked = frozenset(subject.views.values())
        scope = replace(self.scope, asked=asked, may_be_none=subject.may_be_none)
        if "layout" in self.open_options:
            layout = self.reference.default_layout([*asked, *subject.optional_views.values()])
            scope = replace(scope, form=replace(scope.form, layout=layout))
        epsilon = EPSILON[scope.form.dtype]
        context = CheckContext(subject, self.reference, scope, self.returns, epsilon)
        return self._with_loop(context) if self.per_transition else context

    def _with_loop(self, context: CheckContext) -> CheckContext:
        loops = transition_loops(context)
        if not loops or self.scope.form.layout != "T":
            raise ValueError(
                'per_transition is True, but that needs layout="T", and a tabular method or a '
                "one-step target with no input that describes a whole rollout, such as "
                "`last_value`. Leave it out, or use `names` to pass an input for each step."
            )
        return context.with_subject(replace(context.subject, loop=loops[0]))
