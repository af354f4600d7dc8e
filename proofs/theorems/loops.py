"""The loops around the step functions, run on symbols."""

import inspect
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import sympy

from proofs.catalogue import all_theorems
from proofs.predictions import ROW_BY_ROW, predict
from proofs.theorem import Code, Part, check, theorem
from proofs.theorems.episodes import ESTIMATORS
from tdref.arguments import ARGUMENTS, CHOICE, COUNT, FLAG, INDEX, OPTIONS, Argument

LONGEST = 4
_MOST_FLAGS = 9  # In one rollout. Each doubles the number of patterns.
_OWN_WINDOWS = [2, 3, 1, 4]  # An n for each row.


def _ways_to_call(estimator: Code) -> list[dict[str, Argument]]:
    """With all its arguments, and without those that may be None."""
    parameters = inspect.signature(estimator).parameters
    every = {name: ARGUMENTS[name] for name in parameters if name not in OPTIONS}
    return [every, {name: every[name] for name in every if parameters[name].default is not None}]


def _calls(arguments: dict[str, Argument], rows: int) -> Iterator[dict[str, Any]]:
    """The arguments for every pattern of flags and every window length, all else as symbols."""
    choices: dict[str, Any] = {}
    for name, argument in arguments.items():
        if argument.kind is FLAG:
            choices[name] = map(list, product([False, True], repeat=rows))
        elif argument.kind is INDEX:  # Ids. Only where they change matters.
            choices[name] = ([0, *later] for later in product([0, 1], repeat=rows - 1))
        elif argument.kind is COUNT:
            choices[name] = [*range(1, rows + 1), _OWN_WINDOWS[:rows]]
        elif argument.kind is CHOICE:
            choices[name] = argument.samples
        elif not argument.axes:
            choices[name] = [sympy.Symbol(name)]
        else:  # Numbered from the end, so that rollouts of all lengths share their expressions.
            choices[name] = [list(sympy.symbols(f"{name}:{rows}"))[::-1]]
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


@cache
def _expanded(value: Any) -> Any:
    return sympy.cancel(value) if sympy.denom(value) != 1 else sympy.expand(value)


def _compared(estimator: Code) -> Iterator[tuple[Any, Any]]:
    for arguments, rows in product(_ways_to_call(estimator), range(1, LONGEST + 1)):
        flags = rows * sum(argument.kind is FLAG for argument in arguments.values())
        for call in _calls(arguments, rows) if flags <= _MOST_FLAGS else ():
            results = estimator(**call), predict(estimator, **call)
            got, expected = (list(map(_expanded, np.ravel(result))) for result in results)
            yield got, expected


@theorem(
    "L1",
    "The loops give the closed forms for every pattern of ends in a short rollout",
    about=ESTIMATORS,
)
def symbolic_loops() -> list[Part]:
    """The theorems are about one row at a time. Here each public function runs on SymPy symbols,
    with every setting of its flags, and each result must expand to the proved expression. Rollouts
    have up to four rows, or three where there are three kinds of flag."""
    all_theorems()  # Their modules register the predictions.
    return [check(estimator.__name__, _compared(estimator)) for estimator in ROW_BY_ROW]
