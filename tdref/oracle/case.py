"""One test case: the inputs on which a user's function is compared with tdref's own.

tdref's own function, such as `tdref.gae`, is the *reference*. A case stores a few arrays in NumPy,
as [time, batch]. A *column* is one entry of the batch. The function under test can ask for any of
the arrays by name, and also for a *view*, which is an input computed from them, such as `dones`
(see `tdref.oracle.views`). It gets each one converted to its own layout, library and dtype, which
the case's `Form` describes.

A function that takes the whole case can also replay it: `steps` feeds a buffer, and `critic` stands
in for a network.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import ARGUMENTS, ROWS, TERM
from tdref.arrays import Array, is_tensor, like, to_numpy
from tdref.oracle.form import Form
from tdref.oracle.literals import source_of
from tdref.oracle.views import NEEDS, VIEWS

# An input that is looked up by name. Its type follows from that name, which a type checker cannot
# see: it is an array, a number, a string, a list of transitions or a network.
Input: TypeAlias = Any

FLAGS = ("terminated", "truncated")
# Pairs such as `values` and `next_values`. Inside an episode, next_values[t] is values[t + 1].
SUCCESSORS = {name: entry.successor for name, entry in ARGUMENTS.items() if entry.successor}

_VIEWS_OF_LAST_STEP = (
    "last_value",
    "last_done",
    "last_q_values",
    "last_max_q",
    "sequence_advantages",
)
_VIEWS_WITHOUT_TIME = ("cu_seqlens", "seq_lens", "temperature_array", "traces", "cleared_traces")


class Step(NamedTuple):
    """One time step of a case, for every column at once. What the case lacks is None."""

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    truncated: Array
    done: Array
    episode_start: Array
    value: Array
    next_value: Array


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One input to a reference function. Each parameter and view is an attribute.

    An attribute is a fresh array in the layout, library and dtype of the function under test.

    Attributes:
        rows: The inputs that have an entry for each step, as NumPy [time, batch, ...] arrays.
        scalars: The inputs that are not arrays, such as `gamma`.
        tables: The arrays that have no time axis, such as a Q-table.
        form: The layout, library and dtype of the attributes.
        integer_rewards: Whether an environment that plays this case returns rewards as `int`.
        discounts_at_truncation: Whether `discounts` is γ at a truncated step. If not, it is 0.
    """

    rows: dict[str, NDArray]
    scalars: dict[str, Input] = field(default_factory=dict)
    tables: dict[str, NDArray] = field(default_factory=dict)
    form: Form = field(default_factory=Form)
    integer_rewards: bool = False
    discounts_at_truncation: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The number of time steps, and of columns."""
        return next(iter(self.rows.values())).shape[:2]

    def with_rows(self, **rows: NDArray) -> "Case":
        return replace(self, rows=self.rows | rows)

    def with_scalars(self, **scalars: object) -> "Case":
        return replace(self, scalars=self.scalars | scalars)

    def with_arrays(self, **arrays: NDArray) -> "Case":
        """This case with some rows or tables replaced. Names that it lacks are ignored."""
        rows = {name: arrays.get(name, old) for name, old in self.rows.items()}
        tables = {name: arrays.get(name, old) for name, old in self.tables.items()}
        return replace(self, rows=rows, tables=tables)

    def with_terms(self, change: Callable[[NDArray], NDArray]) -> "Case":
        """This case with `change` applied to each array of rewards or values."""
        return self.with_arrays(**{name: change(self.raw(name)) for name in self.terms()})

    def with_columns(self, columns: list[int] | slice) -> "Case":
        return replace(self, rows={name: rows[:, columns] for name, rows in self.rows.items()})

    def with_form(self, form: Form) -> "Case":
        return replace(self, form=form)

    def terms(self) -> list[str]:
        """The names of the arrays of rewards and values, which are the terms of a target's sum."""
        names = self.rows | self.tables
        return [name for name in names if name in ARGUMENTS and ARGUMENTS[name].kind is TERM]

    def axes(self, name: str) -> dict[str, int]:
        """An array's axes other than time and batch, each with its negative index."""
        if name in self.tables and ARGUMENTS[name].axes == ROWS:
            return {"state": -1}  # A tabular method's `values` has one entry for each state.
        axes = [axis for axis in ARGUMENTS[name].axes if axis != "row"]
        return {axis: index - len(axes) for index, axis in enumerate(axes)}

    def sizes(self) -> dict[str, int]:
        """How many actions, states and so on there are."""
        return {
            axis: array.shape[index]
            for name, array in (self.rows | self.tables).items()
            for axis, index in self.axes(name).items()
        }

    def coherent(self) -> "Case":
        """This case with `next_values[t] = values[t + 1]`, and so on, inside each episode."""
        rows = dict(self.rows)
        for own, successor in SUCCESSORS.items():
            if own in rows and successor in rows:
                goes_on = ~self.raw("dones")[:-1]
                rows[successor] = rows[successor].copy()
                rows[successor][:-1][goes_on] = rows[own][1:][goes_on]
        return replace(self, rows=rows)

    def names(self) -> list[str]:
        """Everything that the function under test may ask for."""
        available = dict.fromkeys([*self.rows, *self.scalars, *self.tables])
        for view, needs in NEEDS.items():
            if all(need in available or need in ("form", "table") for need in needs):
                available[view] = None
        return [*available, "time_axis", "case"]

    def raw(self, name: str) -> Input:
        """A parameter or view before it is converted: in NumPy, with time as the first axis."""
        for stored in (self.rows, self.scalars, self.tables):
            if name in stored:
                return stored[name]
        if name == "form":
            return self.form
        if name == "table":  # The one that a tabular method learns.
            return next(iter(self.tables.values()))
        if name == "last_max_q" and "legal" in self.rows:
            return np.where(self.rows["legal"][-1], self.raw("last_q_values"), -np.inf).max(-1)
        if name == "discounts" and self.discounts_at_truncation:
            return self.raw("discounts_until_terminated")
        return VIEWS[name](*map(self.raw, NEEDS[name]))

    def view(self, name: str) -> Input:
        """A parameter or view as the function under test gets it."""
        if name == "case":
            return self
        if name == "time_axis":
            return self.form.time_axis
        value = self.raw(name)
        if not isinstance(value, np.ndarray):
            return value
        converted = self.form.convert(self._in_layout(name, value))
        if name in self.form.with_gradient and is_tensor(converted):
            converted.requires_grad_()
        return converted

    def _in_layout(self, name: str, array: NDArray) -> NDArray:
        if name in self.tables or name in _VIEWS_WITHOUT_TIME:
            return array
        if name in _VIEWS_OF_LAST_STEP:
            return self.form.arrange_row(array)
        if name in self.form.per_sequence:
            return self.form.arrange_row(array[-1])
        if name == "agent_q_values":  # The agents' axis is the second.
            by_agent = [self.form.arrange(agent) for agent in np.moveaxis(array, 2, 0)]
            return np.stack(by_agent, axis=1)
        if name == "next_critics_first":
            return np.stack([self.form.arrange(critic) for critic in np.moveaxis(array, -1, 0)])
        return self.form.arrange(array)

    def __getattr__(self, name: str) -> Input:
        if name.startswith("_") or name in ("rows", "scalars", "tables"):
            raise AttributeError(name)  # While a case is unpickled, it has no fields yet.
        if name not in self.names():
            raise AttributeError(f"this case has no {name!r}; it has {', '.join(self.names())}")
        return self.view(name)

    @property
    def steps(self) -> list[Step]:
        """The time steps in order, to feed to a buffer."""
        available = set(self.names()) - self.tables.keys()
        names = [name if name in FLAGS else f"{name}s" for name in Step._fields]
        arrays = [self.raw(name) if name in available else None for name in names]

        def at(t: int, array: NDArray | None) -> Array:
            return None if array is None else self.form.convert(self.form.arrange_row(array[t]))

        return [Step._make(at(t, array) for array in arrays) for t in range(self.shape[0])]

    def critic(self, observations: Array, of: str | None = None) -> Array:
        """Look up the value of each observation, or its action values if the case has those.

        `of` picks another array to look up, such as "target_q". A tensor gives a tensor.
        """
        of = of or ("q_values" if "q_values" in self.rows else "values")
        # An observation is (t, column, 0). An episode's final one is (its last t, column, 1).
        coordinates = to_numpy("observations", observations)
        t, column, final = np.moveaxis(coordinates.astype(int), -1, 0)
        last_step = self.shape[0] - 1
        is_final, is_past_the_case = final == 1, t > last_step

        own_and_next = np.stack([self.rows[of], self.rows[SUCCESSORS[of]]])
        which = (is_final | is_past_the_case).astype(int)
        found = np.array(own_and_next[which, np.minimum(t, last_step), column])
        if found.dtype.kind != "f":
            return replace(self.form, float_flags=False).convert(found)
        found[is_final & is_past_the_case] = 0  # The end of an episode that is not in the case.
        return like(observations, found.astype(np.promote_types(coordinates.dtype, np.float32)))

    def __repr__(self) -> str:
        return source_of(self)
