"""A learner with traces that follows a path of table entries, one entry for each step."""

from dataclasses import dataclass
from functools import cached_property

from proofs.core.terms import Function, Term, Value, Variable, define, operation, previous
from proofs.running import run
from proofs.theorems.backward import OfRow, backward
from proofs.theorems.notation import alpha, gamma, lam, r, t, terminated, truncated, x
from tdref.maths import control_steps as control
from tdref.maths.steps import lambda_return_step, td_error

LABELS = {"accumulating": "acc", "replacing": "rep", "clearing": "clr"}

table = Function("Q(#1)")
entry = Function("x_#1", values="natural")
# At an episode's end the true successor is not the entry that the next step visits.
next_entry = Function("x'_#1", values="natural")
state_of = Function("s(#1)", values="natural")
next_is_greedy = Function(r"\mathrm{greedy}_#1", values="flag")


@dataclass(frozen=True)
class Path:
    """Step t visits `visit(t)`. Without `has_ends`, all steps belong to one episode."""

    mark: str = "accumulating"
    visit: OfRow = entry
    state: OfRow = state_of
    start: Function = table
    has_ends: bool = False
    has_cuts: bool = False
    label: str = ""
    x: Variable = x  # Any entry.

    def visited(self, step: Value) -> Term:
        return operation("=", self.visit(step), self.x)

    def same_state(self, step: Value) -> Term:
        return operation("=", self.state(self.visit(step)), self.state(self.x))

    def shown(self, letter: str, label: str = "") -> str:
        raised = rf"^{{\mathrm{{{label or self.label}}}}}" if label or self.label else ""
        return f"{letter}{raised}_#2{self.start.shown.removeprefix('Q')}"

    @property
    def ends(self) -> tuple[Term | bool, Term | bool]:
        return (terminated(t), truncated(t)) if self.has_ends else (False, False)

    def _marked(self, trace: Value, step: Value) -> Term:
        if self.mark == "clearing":
            return run(control.clearing_mark, trace, self.visited(step), self.same_state(step))
        if self.mark == "dutch":
            return run(control.dutch_mark, trace, alpha, self.visited(step))
        marks = {"accumulating": control.accumulating_mark, "replacing": control.replacing_mark}
        return run(marks[self.mark], trace, self.visited(step))

    @cached_property
    def trace(self) -> Function:
        """E(x, t): the trace of entry x when step t updates the table."""
        carried = run(control.decayed, previous(self.x), gamma, lam, *self.ends)
        if self.has_cuts:
            carried = run(control.watkins_cut, carried, next_is_greedy(t))
        return Function(
            self.shown("E"), (self.x, t), self._marked(0, 0), self._marked(carried, t + 1)
        )

    def learned(self, bootstrap: Term) -> Function:
        """Q(x, t): the table after t steps. `bootstrap` reads the current one as `previous`."""
        delta = run(td_error, r(t), previous(self.visit(t)), bootstrap, gamma, self.ends[0])
        step = run(control.credited, previous(self.x), delta, self.trace(self.x, t), alpha)
        return Function(self.shown("Q"), (self.x, t), self.start(self.x), step)

    @cached_property
    def online(self) -> Function:
        """The table of Sarsa(λ)."""
        return self.learned(previous(next_entry(t) if self.has_ends else self.visit(t + 1)))

    def value(self, step: Value) -> Term:
        return self.start(self.visit(step))

    @cached_property
    def delta(self) -> Function:
        """The TD error by the starting table."""
        error = run(td_error, r(t), self.value(t), self.value(t + 1), gamma, False)
        return define("δ_#1", (t,), error)

    @cached_property
    def offline(self) -> Function:
        """The table after t steps whose errors all come from the starting table."""
        step = run(control.credited, previous(self.x), self.delta(t), self.trace(self.x, t), alpha)
        return Function(self.shown("Q", "off"), (self.x, t), self.start(self.x), step)

    @cached_property
    def lambda_return(self) -> Function:
        return lambda_return_from(self.value)


def lambda_return_from(value: OfRow) -> Function:
    return backward(
        "G^λ_{#1:#1+#2}",
        lambda later, cut: run(
            lambda_return_step, r(t), value(t + 1), later, gamma, lam, False, cut
        ),
        cut=False,
    )
