"""Runs the training loop for a user's function that handles one transition in each call.

`tdref.check` generates whole sequences of transitions (cases). A function such as
`update(q, state, action, reward, next_state, ...)` is called once for each of them, in order. A
tabular update gets the table that the call before it left. The results of any other function, such
as a one-step target, are collected in a list.

A view is the input that a parameter receives, such as "rewards" or "q".
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tdref.arrays import Array
from tdref.oracle.case import Case

Arguments = dict[str, Array]  # By parameter name: arrays of any library, numbers or networks.
Call = Callable[[Arguments], object]

TRACE_VIEWS = ("traces", "cleared_traces")  # Eligibility traces. The loop clears the second kind.


@dataclass(frozen=True)
class TransitionLoop:
    """One way to write the loop. Right functions differ in which way they expect.

    Attributes:
        table: The view of the table that is learned, or None if the function returns targets.
        python_numbers: Pass `True` and `0.5`, as `env.step` gives them, and not NumPy's scalars.
        returns_entry: The function returns the new Q(s, a), and leaves it to the loop to store it.
    """

    table: str | None
    python_numbers: bool = False
    returns_entry: bool = False

    def run(self, call: Call, arguments: Arguments, views: Mapping[str, str], case: Case) -> object:
        """The final table, or else the list of the calls' results."""
        # What each call hands on to the next, in the order of the parameters.
        carried = {
            parameter: arguments[parameter]
            for parameter, view in views.items()
            if view in (self.table, *TRACE_VIEWS)
        }
        table_parameter = next((name for name in carried if views[name] == self.table), None)
        results = []
        for t in range(case.shape[0]):
            step = self._arguments_at(t, arguments, views, case) | carried
            if table_parameter is None:
                results.append(call(step))
                continue
            if self.returns_entry:
                _store_returned_entry(call, step, table_parameter, _updated_entry(case, t))
            else:
                _take_returned_tables(call(step), step, list(carried))
            carried = {parameter: step[parameter] for parameter in carried}
            for parameter in carried:
                if views[parameter] == "cleared_traces" and case.raw("dones")[t, 0]:
                    carried[parameter] = case.view("cleared_traces")
        return results if table_parameter is None else carried[table_parameter]

    def last_arguments(
        self, call: Call, arguments: Arguments, views: Mapping[str, str], case: Case
    ) -> Arguments:
        """What the function receives in the last call of the loop, or in the call that crashes."""
        received: list[Arguments] = []

        def recording_call(step: Arguments) -> object:
            received.append(copy.deepcopy(step))
            return call(step)

        try:
            self.run(recording_call, arguments, views, case)
        except (Exception, SystemExit):
            if not received:
                raise
        return received[-1]

    def _arguments_at(
        self, t: int, arguments: Arguments, views: Mapping[str, str], case: Case
    ) -> Arguments:
        step = dict(arguments)
        for parameter, view in views.items():
            value = arguments[parameter]
            is_sequence = isinstance(value, list) or getattr(value, "ndim", 0) > 0
            if is_sequence and view not in (*case.tables, *TRACE_VIEWS):
                item = value[t]
                is_converted = self.python_numbers and isinstance(item, np.generic)
                step[parameter] = item.item() if is_converted else item
        return step


def _take_returned_tables(result: object, step: Arguments, carried: list[str]) -> None:
    """Put the tables that the function returned into `step`. It may also update them in place.

    Anything that does not have the table's shape, such as a TD error, is ignored.
    """
    shape = _shape_of(step[carried[0]])
    parts = result if isinstance(result, tuple) else (result,)
    tables = [part for part in parts if _shape_of(part) == shape]
    # A table that comes back as the same object needs no place. New ones keep the order of the
    # parameters.
    new_tables = [table for table in tables if not any(table is step[name] for name in carried)]
    not_returned = [name for name in carried if not any(table is step[name] for table in tables)]
    step.update(zip(not_returned, new_tables, strict=False))


def _shape_of(value: Array) -> tuple[int, ...]:
    return np.shape(value) if isinstance(value, list) else tuple(getattr(value, "shape", ()))


def _store_returned_entry(
    call: Call, step: Arguments, table_parameter: str, entry: tuple[int, ...]
) -> None:
    before = np.array(step[table_parameter])
    new_value = call(step)
    # Storing the returned number would otherwise hide a wrong one that the function wrote itself.
    if not np.array_equal(before, step[table_parameter]) or new_value is None:
        raise ValueError("expected the new entry as the result, and a table that is unchanged")
    step[table_parameter][entry] = new_value


def _updated_entry(case: Case, t: int) -> tuple[int, ...]:
    """The index of V(s), of Q(s, a), or of Q(s, a) in one of Double Q-learning's two tables."""
    (table,) = case.tables.values()
    indices = {1: ["states"], 2: ["states", "actions"], 3: ["coins", "states", "actions"]}
    return tuple(int(case.rows[name][t, 0]) for name in indices[table.ndim])
