"""Hypothesis strategies for the arguments of tdref's reference functions.

Rewards and values are multiples of 1/16 from −8 to 8, which every float type holds exactly.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from tdref.arguments import ARGUMENTS, FLAG, GRID, INDEX, OPTIONS, PROBABILITY, RATE, ROWS, TERM
from tdref.arrays import positive_integer
from tdref.extras import require
from tdref.maths.advantages import gae
from tdref.maths.learner import METHODS, TRACES, Method
from tdref.maths.tabular import sarsa
from tdref.maths.targets import q_learning_targets
from tdref.maths.tokens import token_gae
from tdref.maths.transitions import Transition

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = require("hypothesis", extra="hypothesis").strategies

__all__ = [
    "action_values",
    "arguments_for",
    "exact",
    "rates",
    "rollouts",
    "tables",
    "token_sequences",
    "transitions",
]

Arguments: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]
Choice = TypeVar("Choice")

_LONGEST = 256
_PACKING = ("next_values", "terminated", "truncated")
_RARE = {"vtrace": ("pg_rho_max",), "token_gae": _PACKING, "token_returns": _PACKING}
_RARE |= {"grpo_advantages": ("mask",), "rloo_advantages": ("mask",)}
_RATES = [1.0, 0.0, 2.0**-12, 0.9, 0.95, 0.99] * 8 + [count / 64 for count in range(1, 64)]


class _Dice:
    """A whole case, read from one string of random bytes. Zeros give the simplest case.

    Hypothesis spends most examples on near copies of a case that it built from many draws.
    From one draw, every example is new.
    """

    def __init__(self, pool: bytes, dtype: Any) -> None:
        self._pool, self._used = np.frombuffer(pool, np.uint8).astype(np.int64), 0
        self.dtype = dtype

    def noise(self, shape: Shape) -> np.ndarray:
        places = np.arange(self._used, self._used + math.prod(shape))
        self._used += len(places)
        laps = places // len(self._pool)  # A large case reads the bytes again, in a new order.
        return self._pool[places * (2 * laps + 1) % len(self._pool)].reshape(shape)

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self.noise(())) % len(choices)]

    def picks(self, choices: Sequence[float], shape: Shape) -> np.ndarray:
        return np.array(choices, self.dtype)[self.noise(shape) % len(choices)]

    def values(self, shape: Shape) -> np.ndarray:
        if self.pick([False, False, False, True]):
            return self.picks([0, 1, -1], shape)
        return (self.noise(shape).astype(np.int8) / 16).astype(self.dtype)

    def flags(self, shape: Shape) -> np.ndarray:
        return self.pick([223, 255, 191, 127]) < self.noise(shape)

    def policy(self, shape: Shape) -> np.ndarray:
        """Probabilities in eighths, so that they sum to exactly 1. Some are 0."""
        cuts = np.sort(self.noise((*shape[:-1], shape[-1] - 1)) % 9)
        return (np.diff(cuts, prepend=0, append=8) / 8).astype(self.dtype)

    def legal(self, shape: Shape) -> np.ndarray:
        noise = self.noise(shape)
        return (noise < 160) | (noise == noise.min(-1, keepdims=True))

    def argument(self, name: str, rows: Shape, sizes: dict[str, int], per_step: bool) -> Any:
        """Any value that the table of arguments allows."""
        argument = ARGUMENTS[name]
        kind, axes = argument.kind, ROWS if per_step and argument.per_row else argument.axes
        samples = _RATES if kind is RATE else argument.samples
        shape = tuple(size for axis in axes for size in (rows if axis == "row" else [sizes[axis]]))
        if not axes:
            return self.pick(samples)
        if kind is FLAG and axes != ROWS:
            return self.legal(shape)
        if kind is FLAG:
            return ~self.flags(shape) if argument.simplest[0] else self.flags(shape)
        if kind is INDEX:
            return self.noise(shape) % sizes.get(argument.into, 3)
        if kind is GRID:
            return self.picks([1, 0.5, 2.25], shape).cumsum() - 2
        if kind is PROBABILITY:
            return self.policy(shape)
        return self.values(shape) if kind is TERM else self.picks(samples, shape)


def _rolled(make: Callable[[_Dice], Choice], dtype: Any = float) -> st.SearchStrategy[Choice]:
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype is {np.dtype(dtype)}; expected a float type. See also `exact`")
    return st.binary(min_size=256, max_size=256).map(lambda pool: make(_Dice(pool, dtype)))


def rates() -> st.SearchStrategy[float]:
    """A γ, λ, α or ε: 0, 1, tiny, the usual choices, or a multiple of 1/64."""
    return st.sampled_from(_RATES)


def tables(shape: Shape, *, dtype: Any = "float64") -> st.SearchStrategy[np.ndarray]:
    """An array of values. One in four holds only −1, 0 and 1, so that maxima tie."""
    return _rolled(lambda dice: dice.values(shape), dtype)


def rollouts(**options: Any) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.gae`. The options are those of `arguments_for`."""
    return arguments_for(gae, **options)


def token_sequences(**options: Any) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.token_gae`, with padding on either side and gaps."""
    return arguments_for(token_gae, **options)


def action_values(**options: Any) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.q_learning_targets`, with ties and illegal actions."""
    return arguments_for(q_learning_targets, **options)


def transitions(**options: Any) -> st.SearchStrategy[list[Transition]]:
    """A path that revisits states, over several episodes unless `ends` is false."""
    return arguments_for(sarsa, **options).map(lambda case: case["transitions"])


def arguments_for(
    reference: Callable[..., Any],
    *,
    max_steps: int = 8,
    ends: bool = True,
    dtype: Any = "float64",
    max_batch_axes: int = 2,
    one_critic: bool = True,
    per_step: bool = False,
    states: int = 3,
    actions: int = 3,
    rare: bool = False,
) -> st.SearchStrategy[Arguments]:
    """Keyword arguments for any of tdref's estimators, targets or tabular methods.

    Args:
        reference: The function, such as `tdref.gae`.
        max_steps: The longest rollout or path, up to 256.
        ends: Whether steps may be terminated, truncated or both. If not, every flag is false.
        dtype: The float type of the arrays.
        max_batch_axes: How many axes, of up to 3 entries each, may stand beside time: 0, 1 or 2.
        one_critic: Whether `next_values[t]` is `values[t + 1]` inside an episode.
        per_step: Whether `gamma` and `lam` are arrays.
        states: How many states a table has.
        actions: How many actions there are.
        rare: Whether to draw what few functions take: `pg_rho_max`, and the ends of packed tokens.
    """
    for option, size in {"max_steps": max_steps, "states": states, "actions": actions}.items():
        if positive_integer(option, size) > _LONGEST:
            raise ValueError(f"{option} is {size}; expected at most {_LONGEST}")
    if max_batch_axes not in range(3):
        raise ValueError(f"max_batch_axes is {max_batch_axes!r}; expected 0, 1 or 2")
    name = getattr(reference, "__name__", reference)
    names = list(inspect.signature(reference).parameters) if callable(reference) else []
    names = [key for key in names if rare or key not in _RARE.get(str(name), ())]
    is_estimator = "differentiable" in names and set(names) <= {*ARGUMENTS, *OPTIONS}
    is_tabular = name in METHODS and "transitions" in names
    if not (is_tabular or is_estimator):
        raise ValueError(
            f"there is no strategy for {name!r}; "
            "expected one of tdref's estimators, targets or tabular methods, such as tdref.gae"
        )
    if per_step and (is_tabular or "samples" in names):
        raise ValueError(f"per_step is true, but {name} takes one lam and gamma for all steps")

    def arguments(dice: _Dice) -> Arguments:
        steps = dice.pick(range(1, max_steps + 1))
        if is_tabular:
            case = _replay(dice, METHODS[str(name)], steps, states, actions, ends)
            return {key: case[key] for key in names}
        shape = [dice.pick([1, 2, 3]) for _ in range(dice.pick(range(max_batch_axes + 1)))]
        shape.insert(axis := dice.pick(range(len(shape) + 1)), steps)
        return _estimator(dice, names, tuple(shape), axis, actions, ends, one_critic, per_step)

    return _rolled(arguments, dtype)


def exact(value: Any) -> Any:
    """A drawn case, or any part of one, with each float as the `Fraction` that it equals."""
    if isinstance(value, dict):
        return {name: exact(item) for name, item in value.items()}
    if isinstance(value, Transition):
        return value._replace(reward=exact(value.reward))
    if isinstance(value, list):
        return list(map(exact, value))
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.array(exact(value.tolist()), object)
    return Fraction(float(value)) if isinstance(value, float | np.floating) else value


def _estimator(
    dice: _Dice,
    names: Sequence[str],
    shape: Shape,
    axis: int,
    actions: int,
    ends: bool = True,
    one_critic: bool = True,
    per_step: bool = False,
) -> Arguments:
    drawn = [name for name in names if name not in OPTIONS]
    others = sorted({axis for name in drawn for axis in ARGUMENTS[name].axes} - {"row", "action"})
    sizes = {"action": actions} | {axis: dice.pick([3, 2, 5]) for axis in others}
    case = {name: dice.argument(name, shape, sizes, per_step) for name in drawn}
    flags = {name: case[name] & ends for name in ("terminated", "truncated") if name in case}
    if one_critic and {"values", "next_values"} <= case.keys():
        done = sum(flags.values(), np.zeros(shape))
        now, later, done = (
            x.swapaxes(0, axis) for x in (case["values"], case["next_values"], done)
        )
        np.copyto(later[:-1], now[1:], where=done[:-1] == 0)
    for name in drawn:
        if ARGUMENTS[name].per_sequence and "time_axis" in names:
            case[name] = dice.values(np.delete(shape, axis).tolist())
    if "debias" in case:
        case["debias"] &= case["lam"] < 1
    return case | flags | ({"time_axis": axis} if "time_axis" in names else {})


def _replay(
    dice: _Dice, method: Method, steps: int, states: int, actions: int, ends: bool
) -> Arguments:
    def pair() -> tuple[int, int]:
        return dice.pick(range(states)), 0 if method.predicts else dice.pick(range(actions))

    case: Arguments = {rate: dice.pick(_RATES) for rate in ("alpha", "gamma", "lam", "epsilon")}
    case |= {"n": dice.pick(range(1, 5)), "trace": dice.pick(list(TRACES))}
    shape = (states,) if method.predicts else (states, actions)
    case["q"] = case["values"] = dice.values((2, *shape) if method.tables == 2 else shape)
    columns = dice.values((steps,)), dice.flags((steps,)) & ends, dice.flags((steps,)) & ends
    path, here = [], pair()
    for reward, terminated, truncated in zip(*(c.tolist() for c in columns), strict=True):
        there = pair()
        path.append(Transition(*here, reward, *there, terminated, truncated))
        here = pair() if terminated or truncated else there
    return case | {"transitions": path, "coins": dice.noise((steps,)) % 2}
