"""What an estimator computes, as up to three stages that any engine can run.

1. Optionally, a rule reduces each row's table to `next_values`, as max Q(s′, ·) does in Q-learning.
2. The row function, which is the formula for one timestep, runs over all rows.
3. Optionally, a last rule combines each row's outputs, as the projection onto atoms does in C51.
"""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

from tdref.arrays import Array
from tdref.engines.call import Call, Dimensions, Shape
from tdref.engines.rows import Formula, RowFunction, Rule
from tdref.engines.traversals import LoopKind, Traversal

_shared_row_function = cache(RowFunction)  # Estimators with one formula share its machine code.


class Engine(Protocol):
    """What the plain, compiled and array engines each provide."""

    def run_rows(self, kind: LoopKind, row: RowFunction, call: Call) -> Sequence[Array]:
        """One array for each output of the row function."""

    def apply_rule(self, rule: Rule, call: Call, skip: Array) -> Array:
        """The rule's value at each row. A row whose `skip` flag is true need not be valid."""

    def axis_as_rows(self, call: Call, names: Sequence[str], extra_axis: str) -> Call:
        """The call in which each entry along `extra_axis`, such as each quantile, is a row."""


class EstimatorSpec:
    """The stages of an estimator.

    Args:
        row: The row function. Its parameters are names in `tdref.arguments`, followed by its
            carries. It returns its outputs, followed by its carries.
        over: The order in which the rows are visited.
        outputs: A name for each output.
        next_values: The rule of stage 1, whose arguments the estimator takes in place of
            `next_values`. If its value is a vector, stage 2 runs on each entry of it.
        then: The rule of stage 3. It takes the outputs by name.
        per_sequence: The arguments that hold one number for each sequence, with no time axis.

    Attributes:
        names: The estimator's arguments, in the order in which it takes them.
    """

    def __init__(
        self,
        row: Formula,
        *,
        over: Traversal,
        outputs: tuple[str, ...],
        next_values: Rule | None = None,
        then: Rule | None = None,
        per_sequence: tuple[str, ...] = (),
    ) -> None:
        self.row = _shared_row_function(
            row, len(outputs), over.carries, over.last, over.forward, over.by
        )
        self.over = over
        self.outputs = outputs
        self.next_values = next_values
        self.then = then
        self.per_sequence = per_sequence
        self.names = self._argument_names()

    def _argument_names(self) -> tuple[str, ...]:
        names: list[str] = []
        for name in self.row.names:
            if name == "next_values" and self.next_values:
                names.extend(self.next_values.names)
            else:
                names.append(name)
        if self.then:
            names.extend(name for name in self.then.names if name not in self.outputs)
        if self.over.by:
            names.append(self.over.by)
        return tuple(dict.fromkeys(names))

    def names_for(self, n: int | None) -> tuple[str, ...]:
        """The arguments of a call. `n` is None if there is one for each row, as a last argument."""
        return (*self.names, "n") if n is None else self.names

    def result_shape(self, dims: Dimensions) -> Shape:
        last_rule = self.then or self.next_values
        return dims.shape_with(last_rule.keeps) if last_rule else dims.shape

    def run(self, engine: Engine, call: Call) -> Sequence[Array]:
        """Run the stages one after the other."""
        row_call = call
        if rule := self.next_values:
            next_values = engine.apply_rule(rule, call, call.values.get("terminated", False))
            if rule.keeps:
                names = [name for name in (*self.row.names, "n") if name in call.values]
                row_call = engine.axis_as_rows(call, names, rule.keeps)
            row_call = row_call.with_values({"next_values": next_values})
        results = engine.run_rows(self.over.loop_kind(call.dims), self.row, row_call)
        if self.then is None:
            return results
        with_outputs = call.with_values(dict(zip(self.outputs, results)))
        return [engine.apply_rule(self.then, with_outputs, False)]
