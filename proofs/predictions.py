"""What the theorems say that an estimator returns for one rollout.

Every value is a side of a proved equation, evaluated. No formula is typed again.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from proofs.core.terms import Equation, Term
from proofs.evaluate import Valuation
from proofs.rows import N, array, scalar, t
from tdref.arguments import ARGUMENTS, ROWS

Code: TypeAlias = Callable[..., Any]


class Given:
    """An estimator's arguments, with lists for arrays, as values of the theorems' symbols."""

    def __init__(self, **arguments: Any) -> None:
        self.arguments = arguments
        given = {name: value for name, value in arguments.items() if value is not None}
        self.rows = range(len(next(value for value in given.values() if isinstance(value, list))))
        self.has_rates_per_row = False
        # An array that is left out is 0 throughout.
        self.values: dict[Any, Any] = {}
        for name, argument in ARGUMENTS.items():
            value = given.get(name, [])
            is_list = isinstance(value, list)
            if argument.axes == ROWS or (argument.per_row and name in given):
                self.values[array(name)] = value if is_list else [value] * len(self.rows)
                self.has_rates_per_row |= is_list and argument.per_row and name != "n"
            if argument.symbol and not (argument.axes or is_list):
                self.values[scalar(name)] = value
        self.model = Valuation(self.values)

    def at_rows(self, value: Term | Equation, longest: int | list[int] | None = None) -> list[Any]:
        """A term in t and N, at each row t with the N rows that are left, or `longest` of them."""
        count = len(self.rows)
        limits = longest if isinstance(longest, list) else [longest or count] * count
        left = (min(count - row, limits[row]) for row in self.rows)
        return [self.model(value, {t: row, N: rows}) for row, rows in enumerate(left)]


Prediction: TypeAlias = Callable[[Given], list[Any]]
PREDICTIONS: dict[Code, Prediction] = {}
ROW_BY_ROW: list[Code] = []


def predicts(*estimators: Code, own_tie: bool = False) -> Callable[[Prediction], Prediction]:
    """Each estimator is then tied to the prediction on numbers, and checked on symbols (L1).

    One that does not go through a rollout row by row needs its `own_tie` instead.
    """

    def register(prediction: Prediction) -> Prediction:
        PREDICTIONS.update(dict.fromkeys(estimators, prediction))
        ROW_BY_ROW.extend(() if own_tie else estimators)
        return prediction

    return register


def predict(estimator: Code, **arguments: Any) -> list[Any]:
    call = inspect.signature(estimator).bind(**arguments)
    call.apply_defaults()
    return PREDICTIONS[estimator](Given(**call.arguments))
