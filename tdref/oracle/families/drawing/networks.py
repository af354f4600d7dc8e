"""Generates test inputs for the loss of a Q-network: a batch of independent transitions.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). A case holds the action values of each transition's state and next
state. From those, `tdref.oracle.views` builds one-hot states and a linear network that returns
exactly these values.

The hooks of `CaseGenerator` are overridden here: an `Outline` is a case's shape and settings before
its numbers are drawn, `constrain` edits a case until it has only one right answer, and
`family_not_covered` lists for the report what was not tested. `scope.asked` holds the names of the
inputs that the user's function takes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.families.drawing.action_values import TIES_NOT_COVERED, with_equal_scores_at_ties
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.families.drawing.numbers import Numbers, Shape
from tdref.oracle.families.drawing.outlines import LONG_STEPS, Outline

_ARRAYS_OF_PARAMETER = {
    "network": ("next_q", "next_actions", "steps"),
    "target_network": ("next_target_q",),
    "states": (),  # The one-hot states need no random numbers.
    "next_states": (),
}
_CHANCE_OF_NONE = 0.5  # Code with an optional target network has two branches, so test both alike.


class NetworkCases(EpisodeCases):
    # The one-hot states grow with the square of the batch size, so the batches are smaller.
    default_max_steps = 1100
    highest_max_steps = 2100

    def steps_that_fit(self) -> int:
        return math.isqrt(super().steps_that_fit())

    def skips(self, outline: Outline) -> bool:
        """The transitions are independent, so one very large batch is enough."""
        return len(outline.ends) > LONG_STEPS and outline.style != "sparse"

    def arrays_of(self, parameter: str) -> Sequence[str]:
        return _ARRAYS_OF_PARAMETER.get(parameter, super().arrays_of(parameter))

    def draw(self, outline: Outline, turn: int, numbers: Numbers) -> Case:
        if self._omits_target_network(numbers.rng):
            # Draw as if the function did not take one, and then pass None for it.
            scope = replace(self.scope, asked=self.scope.asked - {"target_network"})
            case = EpisodeCases.draw(replace(self, scope=scope), outline, turn, numbers)
            case = case.with_scalars(target_network=None)
        else:
            case = super().draw(outline, turn, numbers)
        if "target_q" in case.rows:
            return case
        # If the gradient flows through a tie, `max` gives it to one action and `amax` shares it.
        return case.with_rows(next_q=numbers.without_ties(case.rows["next_q"]))

    def _omits_target_network(self, rng: np.random.Generator) -> bool:
        """An optional target network is None in some cases, if the function allows that."""
        if "target_network" not in self.reference.parameters or self.is_required("target_network"):
            return False
        if "target_network" in self.scope.may_be_none and rng.random() < _CHANCE_OF_NONE:
            return True
        return "target_network" not in self.scope.asked

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        if name == "steps" and not self.varies(name):
            return np.full(shape, self.scope.fixed.get(name, 1))
        return super().draw_array(name, shape, sizes, outline, numbers)

    def link_steps(self, case: Case) -> Case:
        return case  # A batch is not a trajectory.

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield "a state that comes twice in a batch"
        if not any("target_q" in case.rows for case in cases):
            yield "tied action values"


class DoubleNetworkCases(NetworkCases):
    """For Double DQN: the network picks the next action, and the target network scores it."""

    def constrain(self, case: Case) -> Case | None:
        return super().constrain(with_equal_scores_at_ties(case))

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        yield TIES_NOT_COVERED
