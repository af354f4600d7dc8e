"""Generates test inputs that are rollouts, with episodes that terminate or are truncated.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). A function can only be expected to handle an episode end that its inputs
show. So the ends that are drawn depend on which inputs it takes, and the report says which ends
were left out.

The hooks of `CaseGenerator` are overridden here: an `Outline` is a case's shape and settings before
its numbers are drawn, `constrain` edits a case until it has only one right answer, and
`family_not_covered` lists for the report what was not tested. `scope.sees(...)` says whether the
user's function can read one of the named inputs. A *view* is such an input, which may be computed
from others, as `dones` is from the two flags.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from numpy.typing import NDArray

from tdref.oracle.case import FLAGS, SUCCESSORS, Case
from tdref.oracle.families.drawing import coverage
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.outlines import ALL_ENDS, GOES_ON, TERMINATED, TRUNCATED, Outline
from tdref.oracle.families.drawing.scope import ANY_END_VIEWS, TERMINATION_VIEWS

# The inputs from which a function can read a value to bootstrap from.
_BOOTSTRAP_VIEWS = ("next_values", "last_value", "values_with_last", "td_errors")


def flags_of(outline: Outline) -> dict[str, NDArray]:
    return {
        "terminated": (outline.ends & TERMINATED) > 0,
        "truncated": (outline.ends & TRUNCATED) > 0,
    }


class EpisodeCases(CaseGenerator):
    reported_separately = ("terminated", "truncated", "next_values")

    def end_kinds(self) -> tuple[int, ...]:
        if self.scope.sees(*ANY_END_VIEWS) and not self._never_bootstraps():
            return ALL_ENDS
        if self.scope.sees(*TERMINATION_VIEWS, *ANY_END_VIEWS):
            return (GOES_ON, TERMINATED)
        return (GOES_ON,)

    def _never_bootstraps(self) -> bool:
        """Whether `next_values` is optional, as for Monte Carlo returns, and is not taken."""
        parameter = self.reference.parameters.get("next_values")
        is_optional = parameter is not None and parameter.default is None
        return is_optional and not self.scope.sees(*_BOOTSTRAP_VIEWS)

    def end_flags(self, outline: Outline) -> dict[str, NDArray]:
        return flags_of(outline)

    def needed_arrays(self) -> list[str]:
        names = [name for name in super().needed_arrays() if name not in FLAGS]
        if "next_values" in self.reference.parameters:
            names.append("next_values")
        if "next_q" in names:
            names.append("actions")  # A replay buffer stores them.
        # A scripted critic must also know each step's own state, not only the next one.
        return names + [own for own, successor in SUCCESSORS.items() if successor in names]

    def constrain(self, case: Case) -> Case | None:
        constrained = super().constrain(case)
        if constrained is None:
            return None
        if self.must_end_last_episode(constrained):
            terminated = constrained.rows["terminated"].copy()
            terminated[-1] |= ~constrained.rows["truncated"][-1]
            constrained = constrained.with_rows(terminated=terminated)
        constrained = replace(constrained, discounts_at_truncation=self._has_discounts_and_flags())
        return self.link_steps(constrained)

    def _has_discounts_and_flags(self) -> bool:
        """A function that gets time limits from another input expects γ in `discounts` there."""
        other_views = self.scope.asked.intersection(ANY_END_VIEWS) - {"discounts"}
        return "discounts" in self.scope.asked and bool(other_views)

    def must_end_last_episode(self, case: Case) -> bool:
        """A function that has nothing to bootstrap from can only be meant for whole episodes."""
        if "values" not in case.rows or "next_values" not in case.rows:
            return False
        sees_no_ends = self.end_kinds() == (GOES_ON,)
        return self._never_bootstraps() or (sees_no_ends and not self.scope.sees(*_BOOTSTRAP_VIEWS))

    def link_steps(self, case: Case) -> Case:
        """Inside an episode, make each step's next state the following step's own state."""
        return case.coherent()

    def missed_ends(self) -> str | None:
        kinds = self.end_kinds()
        if TRUNCATED in kinds:
            return None
        if TERMINATED not in kinds:
            return "episode ends, since the function takes no flags"
        if self._never_bootstraps():
            return "episode ends by truncation, since the function takes no `next_values`"
        if self.reads_following_steps():
            return "episode ends by truncation, since the function takes `terminated` alone"
        return None

    def reads_following_steps(self) -> bool:
        """Whether a step's result depends on later steps. If not, time limits need no flag."""
        parameters = self.reference.parameters
        if "next_values" in parameters and not self.scope.sees("next_values"):
            return True  # The function must take its next value from the following step.
        if "n" in parameters:
            return self.varies("n") or self.scope.fixed.get("n", 1) > 1
        return "lam" in parameters or "truncated" in parameters

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from coverage.beyond_episodes(cases)
        yield from one_critic_only(cases, self.scope.asked)


def one_critic_only(cases: Sequence[Case], asked: frozenset[str]) -> Iterator[str]:
    if "values" in cases[0].rows and "next_values" in asked:
        yield "`next_values` that differ from the next row's `values` inside an episode"
