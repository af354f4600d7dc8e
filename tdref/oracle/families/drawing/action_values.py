"""Generates test inputs for targets that take a maximum or a mean of the next action values.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). Two things need care here. Where the best actions tie, a right function
may pick any of them. And code often hides illegal actions under a large negative number, which is
right only while the real values stay above that number.

The hooks of `CaseGenerator` are overridden here: an `Outline` is a case's shape and settings before
its numbers are drawn, `constrain` edits a case until it has only one right answer, and
`family_not_covered` lists for the report what was not tested. `scope.asked` holds the names of the
inputs that the user's function takes.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import ARGUMENTS, TERM
from tdref.oracle.case import Case
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.families.drawing.numbers import UNIFORMLY_LARGE, Numbers, Shape
from tdref.oracle.families.drawing.outlines import Outline

TIES_NOT_COVERED = "which of several best actions it picks"

# With legal actions, values stay within ±2¹² = ±4,096. Code that fills illegal actions with −100
# or −1,000 then fails. Code that fills them with −10,000, or adds that to them, passes.
_EXPONENT_BESIDE_ILLEGAL_ACTIONS = 12
_EXPONENT_OF_NORMAL_DRAWS = 7  # These have no bound, so they need more room.


def with_equal_scores_at_ties(case: Case) -> Case:
    """For Double Q-learning: give tied best actions one value in the target estimate too."""
    rows = {}
    for scorer, picker, legal in (
        ("target_q", "q_values", "legal_now"),
        ("next_target_q", "next_q", "legal"),
    ):
        picking = np.where(case.rows.get(legal, True), case.rows[picker], -np.inf)
        is_best = picking == picking.max(-1, keepdims=True)
        score_of_first = np.take_along_axis(case.rows[scorer], picking.argmax(-1)[..., None], -1)
        rows[scorer] = np.where(is_best, score_of_first, case.rows[scorer])
    return case.with_rows(**rows)


class ActionValueCases(EpisodeCases):
    # Whether one estimate picks the next action and another one scores it.
    is_double: ClassVar[bool] = False

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        """Beside illegal actions, rewards and action values get a smaller largest size."""
        if "legal" not in self.scope.asked or ARGUMENTS[name].kind is not TERM:
            return super().draw_array(name, shape, sizes, outline, numbers)
        exponent = numbers.largest_exponent
        if outline.style in UNIFORMLY_LARGE:
            # The rewards too, or their rounding error would hide a wrong action value.
            exponent = min(exponent, _EXPONENT_BESIDE_ILLEGAL_ACTIONS)
        elif "action" in ARGUMENTS[name].axes:
            exponent = min(exponent, _EXPONENT_OF_NORMAL_DRAWS)
        return self.scope.form.representable(numbers.rewards_or_values(shape, exponent))

    def constrain(self, case: Case) -> Case | None:
        if "legal" in case.rows:
            has_legal_action = case.rows["legal"].any(-1) & case.rows["legal_now"].any(-1)
            if not has_legal_action.all():
                return None
        if self.is_double:
            case = with_equal_scores_at_ties(case)
        return super().constrain(case)

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        if self.is_double:
            yield TIES_NOT_COVERED
        if "legal" in cases[0].rows:
            lowest = min(map(_lowest_value_beside_illegal_action, cases))
            for name in cases[0].terms():
                if name.startswith("next"):
                    yield f"`{name}` beyond ±{abs(lowest):.0f}"


class DoubleActionValueCases(ActionValueCases):
    is_double = True


def _lowest_value_beside_illegal_action(case: Case) -> float:
    """Code that fills illegal actions with a number above this one is wrong on the case."""
    rows = case.rows
    if abs(rows["rewards"]).max() > 2**_EXPONENT_BESIDE_ILLEGAL_ACTIONS:
        return 0.0  # The error would be lost in the rounding error of the rewards.
    best_legal = np.where(rows["legal"], rows["next_q"], -np.inf).max(-1)
    is_read = ~rows["legal"].all(-1) & ~rows["terminated"]
    return float(best_legal.min(initial=0.0, where=is_read))
