"""Generates test inputs for tabular methods: a table, and a path of transitions to learn from.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). Uniformly random paths rarely revisit a state or follow the greedy
action, and most mistakes in eligibility traces need one of those. So the random path is rearranged
here. A case is dropped if rounding could change its result by much.

The hooks of `CaseGenerator` are overridden here. An `Outline` is a case's shape and settings before
its numbers are drawn. `simplified` and `complexity` help to shrink a failing case, and
`family_not_covered` lists for the report what was not tested. `scope.sees(...)` says whether the
user's function can read one of the named inputs.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.families.drawing import coverage
from tdref.oracle.families.drawing.action_values import TIES_NOT_COVERED
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.families.drawing.numbers import Numbers, Shape
from tdref.oracle.families.drawing.outlines import ALL_ENDS, TOUR_STEPS, Outline
from tdref.oracle.families.drawing.scope import TERMINATION_VIEWS
from tdref.oracle.form import EPSILON

# A case is dropped if learning magnifies a small change of its inputs by more than this.
MOST_AMPLIFICATION = 8
_SMALLEST_NUDGE = 2.0**-12  # Relative to the largest input, and far above float32's rounding.
_CHANCE_OF_TWO_STATES = 0.5  # That a path keeps to two states, and so comes back to them often.
_CHANCE_OF_GREEDY = 0.5  # That an action is the greedy one. Watkins's traces survive only those.
_MOST_EXACT_STEPS = 3  # So few updates with whole numbers and halves are rounded in no dtype.
_SCRIPTED_STATES, _SCRIPTED_ACTIONS = 4, 3  # The size of the table of a `ScriptedPath`.


class ScriptedPath(NamedTuple):
    """Three steps that show a mistake, and that chance would too often miss."""

    action_values: tuple[float, ...]  # The same in every state.
    states: tuple[int, ...]
    action: int  # The same at every step.
    rewards: tuple[float, ...]


_SCRIPTED_PATHS = (
    None,  # Keep the random path.
    # The action is the second of two best ones.
    ScriptedPath(action_values=(1, 8, 8), states=(0, 1, 2, 3), action=2, rewards=(1, 2, 1)),
    # The action is greedy until its own update lowers its value.
    ScriptedPath(action_values=(4, 3, 1), states=(0, 1, 1, 2), action=0, rewards=(1, -8, 8)),
)


class TableCases(EpisodeCases):
    default_max_steps = TOUR_STEPS
    has_two_tables: ClassVar[bool] = False

    @property
    def table_name(self) -> str:
        """The reference's first parameter: `q`, or `values` for state values."""
        return next(iter(self.reference.parameters))

    def end_kinds(self) -> tuple[int, ...]:
        return ALL_ENDS if self.scope.sees("transitions") else super().end_kinds()

    def arrays_of(self, parameter: str) -> Sequence[str]:
        if parameter == "transitions":
            return ("rewards", "states", "actions", "next_states", "next_actions")
        return super().arrays_of(parameter)

    def is_per_step(self, name: str) -> bool:
        return name != self.table_name and super().is_per_step(name)

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        if name == self.table_name:
            shape = shape or (sizes["state"],)
            shape = (2, *shape) if self.has_two_tables else shape
        return super().draw_array(name, shape, sizes, outline, numbers)

    def arrange(self, case: Case, outline: Outline, turn: int, numbers: Numbers) -> Case:
        """Replace the uniformly random path with one that is more likely to show a mistake."""
        table = case.tables[self.table_name]
        if _has_exact_ties(outline) and self.has_two_tables:
            # With equal tables and no second visit, either of two tied actions gives one result.
            return case.with_arrays(**_straight_path(case), **{self.table_name: table[[0, 0]]})
        script = _SCRIPTED_PATHS[turn % len(_SCRIPTED_PATHS)]
        if (
            _has_exact_ties(outline)
            and table.shape == (_SCRIPTED_STATES, _SCRIPTED_ACTIONS)
            and script
        ):
            return self._with_scripted_path(case, script)
        return self._with_likely_path(case, outline, numbers)

    def _with_scripted_path(self, case: Case, script: ScriptedPath) -> Case:
        steps = case.shape[0]
        states, actions = np.array(script.states)[:, None], np.full((steps, 1), script.action)
        table = np.tile(np.array(script.action_values, float), (_SCRIPTED_STATES, 1))
        return case.with_arrays(
            states=states[:steps],
            next_states=states[1 : steps + 1],
            actions=actions,
            next_actions=actions,
            rewards=np.array(script.rewards, float)[:steps, None],
            **{self.table_name: table},
        )

    def _with_likely_path(self, case: Case, outline: Outline, numbers: Numbers) -> Case:
        """A "tour" visits each state once, a "loop" stays in one, and others may keep to two."""
        rng, rows, table = numbers.rng, dict(case.rows), case.tables[self.table_name]
        is_tour_or_loop = outline.style in ("tour", "loop")
        if outline.style == "tour":
            rows |= _straight_path(case)
        elif outline.style == "loop":
            rows |= {name: np.zeros(case.shape, int) for name in ("states", "next_states")}
        elif rng.random() < _CHANCE_OF_TWO_STATES:
            two_states = rng.choice(case.sizes()["state"], 2)
            rows |= {name: rng.choice(two_states, case.shape) for name in ("states", "next_states")}
        if is_tour_or_loop and table.ndim > 1:
            table = numbers.without_ties(table)

        if table.ndim == 2:  # One table of action values.
            greedy_chance = 1 if is_tour_or_loop else _CHANCE_OF_GREEDY
            for actions, states in (("actions", "states"), ("next_actions", "next_states")):
                is_greedy = rng.random(case.shape) < greedy_chance
                rows[actions] = np.where(is_greedy, table[rows[states]].argmax(-1), rows[actions])
        return case.with_arrays(**rows, **{self.table_name: table})

    def must_end_last_episode(self, case: Case) -> bool:
        """In mid-episode, a right n-step learner may wait for more steps, or may update at once."""
        sees_ends = self.scope.sees(*TERMINATION_VIEWS, "dones", "transitions")
        return case.scalars.get("n", 1) > 1 and sees_ends

    def is_stable(self, case: Case, outline: Outline) -> bool:
        """Nudge the inputs both ways. A near tie flips, and a diverging run magnifies the nudge."""
        if _has_exact_ties(outline):
            return True
        inputs = {name: case.raw(name) for name in case.terms()}
        largest = max(abs(array).max() for array in inputs.values())
        size = max(_SMALLEST_NUDGE, EPSILON[case.form.dtype]) * largest
        rng = np.random.default_rng(0)
        nudges = {name: rng.uniform(-size, size, array.shape) for name, array in inputs.items()}
        tables = []
        for sign in (-1, 1):
            nudged = {name: inputs[name] + sign * nudges[name] for name in inputs}
            tables.append(self.reference.expected(case.with_arrays(**nudged))["table"])
        return abs(tables[1] - tables[0]).max() <= 2 * size * MOST_AMPLIFICATION

    def simplified(self, case: Case) -> Case | None:
        # If all values differ, a straight path shows every fault that needs no second visit.
        table = case.tables[self.table_name]
        distinct = np.arange(table.size, dtype=float).reshape(table.shape)
        return case.with_arrays(**_straight_path(case), **{self.table_name: distinct})

    def complexity(self, case: Case) -> int:
        """How many states differ from those of the straight path."""
        straight = _straight_path(case)
        return sum(int((case.rows[name] != states).sum()) for name, states in straight.items())

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        if self.has_two_tables:
            yield TIES_NOT_COVERED


class TwoTableCases(TableCases):
    """Double Q-learning has two tables, and `coins` say which one each step updates."""

    has_two_tables = True


class TraceCases(TableCases):
    """For the methods with eligibility traces."""

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        most_states = max(map(_states_in_first_episode, cases))
        yield f"more than {most_states:,} traces alive at once"


def _has_exact_ties(outline: Outline) -> bool:
    """Whether nothing is rounded, so that a tie stays a tie."""
    return outline.style == "ties" and len(outline.ends) <= _MOST_EXACT_STEPS


def _straight_path(case: Case) -> dict[str, NDArray]:
    """The states 0, 1, 2 and so on, starting again after the table's last one."""
    states, t = case.sizes()["state"], np.arange(case.shape[0])[:, None]
    return {"states": t % states, "next_states": (t + 1) % states}


def _states_in_first_episode(case: Case) -> int:
    return len(set(case.rows["states"][coverage.episode_numbers(case) == 0]))
