"""The two kinds of formula that an estimator is made of: row functions and rules.

A row is one timestep of one sequence. A row function computes one row, such as one step of GAE's
recursion. A rule reduces one row's table to a value, such as the maximum of the action values.
"""

import inspect
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from tdref.arguments import ARGUMENTS, FLAG, RATE
from tdref.engines.affine import Affine, AnyNumber, NonAffine, Operand, Placeholder
from tdref.engines.call import default_flag

Formula = Callable[..., Any]


class RowFunction:
    """A formula for one row, and what the engines need to know about it.

    `function(*inputs, *carries)` returns `(*outputs, *carries)`. A carry is a number that one row
    hands to the next row that is visited, such as the running return. Each carry starts as 0.

    Attributes:
        outputs: The number of outputs.
        carries: The number of carries.
        names: The names of the inputs, which are keys of `tdref.arguments.ARGUMENTS`.
        flags: The positions of the inputs that are flags, such as `terminated`.
        flag_defaults: For each of `flags`, its value when the caller leaves it out.
        rates: The positions of the inputs that lie between 0 and 1, such as `gamma`.
        last: The name of the flag that is also set where the data stops, if there is one.
        forward: Whether a scan runs from the first timestep to the last.
        group_by: The name of the argument that holds group ids, if there is one.
        is_affine: Whether each new carry is `offset + slope * old carry`, where the offset and
            the slope depend only on the inputs and on earlier carries. Such a scan can run in
            parallel along time.
        output_is_last_carry: Whether the only output is the last carry, as in GAE.
    """

    def __init__(
        self,
        function: Formula,
        outputs: int,
        carries: int,
        last: str | None,
        forward: bool,
        group_by: str | None = None,
    ) -> None:
        parameters = tuple(inspect.signature(function).parameters)
        self.function = function
        self.outputs = outputs
        self.carries = carries
        self.names = parameters[: len(parameters) - carries]
        self.flags = tuple(k for k, name in enumerate(self.names) if ARGUMENTS[name].kind is FLAG)
        self.flag_defaults = tuple(default_flag(self.names[k]) for k in self.flags)
        self.rates = tuple(k for k, name in enumerate(self.names) if ARGUMENTS[name].kind is RATE)
        self.last = last if last in self.names else None
        self.forward = forward
        self.group_by = group_by

        trials = self._trial_runs()
        self.is_affine = bool(trials) and not any(
            isinstance(results[outputs + carry], NonAffine) for carry, results in trials
        )
        self.output_is_last_carry = outputs == 1 and all(
            results[0] is results[-1] for _, results in trials
        )

    def in_terms_of_next_carry(
        self, known: Sequence[Operand], unknown: type[Placeholder] = Affine
    ) -> tuple[Operand, ...]:
        """Run the function with a placeholder for the first carry that `known` lacks.

        `known` holds the inputs, and may go on with the first few carries. A result that uses a
        carry after the placeholder is `NonAffine`.
        """
        arguments = [value if isinstance(value, bool) else Affine(value, 0) for value in known]
        missing = len(self.names) + self.carries - len(known)
        placeholders = [unknown() if k == 0 else NonAffine() for k in range(missing)]
        return self.function(*arguments, *placeholders)

    def _trial_runs(self) -> list[tuple[int, tuple[Operand, ...]]]:
        """(carry, results in terms of it), for each carry and each combination of the flags.

        The list is empty if the function does more than arithmetic, such as comparing numbers.
        """
        choices: list[list[Operand]] = [[AnyNumber()] for _ in self.names]
        for position in self.flags:
            choices[position] = [True, False]
        trials = []
        for inputs, carry in product(product(*choices), range(self.carries)):
            earlier_carries = [AnyNumber() for _ in range(carry)]
            try:
                trials.append((carry, self.in_terms_of_next_carry([*inputs, *earlier_carries])))
            except TypeError:
                return []
        return trials


class Rule:
    """Reduces the extra axes of one row's arguments, such as the next state's action values.

    Args:
        function: The rule for one row. It takes that row's part of each argument, and returns
            `(value, is_valid)`. A row with no legal action, for example, is not valid.
        on_arrays: The same rule for all rows at once. Its first argument is `torch` or `jax.numpy`.
        problem: The error message for an invalid row. In braces it may name an argument, an axis
            (for its length), or `at` (for the row's index).
        for_many: A faster `function` for compiled code, used when the last axis has more than 8
            entries.
        look_up: An optional second pass after `for_many`. It takes the same arguments followed by
            that value, and returns the final value. Two short passes are faster than one long one.
        reads_one_entry: Whether `for_many` reads a single entry of the table, by its index.
        keeps: The name of an axis, if the value is a vector along it, such as "quantile".
            `function` then takes one more argument, an array of zeros, which it fills with the
            value. It returns only `is_valid`.
    """

    def __init__(
        self,
        function: Formula,
        on_arrays: Formula,
        problem: str = "",
        for_many: Formula | None = None,
        look_up: Formula | None = None,
        reads_one_entry: bool = False,
        keeps: str = "",
    ) -> None:
        parameters = tuple(inspect.signature(function).parameters)
        self.function = function
        self.on_arrays = on_arrays
        self.problem = problem
        self.for_many = for_many or function
        self.look_up = look_up
        self.reads_one_entry = reads_one_entry
        self.keeps = keeps
        self.names = parameters[:-1] if keeps else parameters
