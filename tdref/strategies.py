"""Hypothesis strategies for the arguments of tdref's reference functions.

Rewards and values are multiples of 1/16 from −8 to 8, which every float type holds exactly.

Each strategy draws one string of random bytes, and decodes a whole *case* from it: all the
arguments of one call. If a case were built from many separate draws, Hypothesis would spend most
examples on near copies of it. Hypothesis shrinks the bytes towards zeros, and zeros decode to the
simplest case.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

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
    from typing_extensions import Unpack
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

# Keyword arguments. Each one's type follows from its name, which a type checker cannot see.
Arguments: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]
Choice = TypeVar("Choice")

_RANDOM_BYTES = 256
_LARGEST_SIZE = 256  # One byte must be enough to choose a length, a state or an action.
# Optional parameters that few implementations take. They are drawn only if `rare` is true.
_PACKING = ("next_values", "terminated", "truncated")
_RARE = {
    "vtrace": ("pg_rho_max",),
    "token_gae": _PACKING,
    "token_returns": _PACKING,
    "grpo_advantages": ("mask",),
    "rloo_advantages": ("mask",),
}
# The extreme and the usual rates are repeated, so that they make up almost half of the draws.
_RATES = [1.0, 0.0, 2.0**-12, 0.9, 0.95, 0.99] * 8 + [count / 64 for count in range(1, 64)]
# A flag is set where a byte exceeds one of these: with a chance of 1/8, 0, 1/4 or 1/2.
_FLAG_THRESHOLDS = [223, 255, 191, 127]
_LEGAL_BELOW = 160  # An action is legal where its byte is below this: with a chance of 5/8.
_GROUPS = 3  # How many values an index may take, if it does not count states or actions.


class _Options(TypedDict, total=False):
    """The keyword arguments of `arguments_for`, which the other strategies pass on to it."""

    max_steps: int
    ends: bool
    dtype: DTypeLike
    max_batch_axes: int
    one_critic: bool
    per_step: bool
    states: int
    actions: int
    rare: bool


class _Dice:
    """Turns a string of random bytes into numbers and arrays. Each call uses the next bytes."""

    def __init__(self, pool: bytes, dtype: DTypeLike) -> None:
        self._pool, self._used = np.frombuffer(pool, np.uint8).astype(np.int64), 0
        self.dtype = dtype

    def next_bytes(self, shape: Shape) -> NDArray:
        """Integers from 0 to 255. When the bytes run out, they are read again in a new order."""
        positions = np.arange(self._used, self._used + math.prod(shape))
        self._used += len(positions)
        stride = 2 * (positions // len(self._pool)) + 1
        return self._pool[positions * stride % len(self._pool)].reshape(shape)

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self.next_bytes(())) % len(choices)]

    def pick_each(self, choices: Sequence[object], shape: Shape) -> NDArray:
        return np.array(choices, self.dtype)[self.next_bytes(shape) % len(choices)]

    def values(self, shape: Shape) -> NDArray:
        """Rewards or values. One array in four holds only −1, 0 and 1, so that maxima tie."""
        if self.pick([False, False, False, True]):
            return self.pick_each([0, 1, -1], shape)
        return (self.next_bytes(shape).astype(np.int8) / 16).astype(self.dtype)

    def flags(self, shape: Shape) -> NDArray:
        threshold = self.pick(_FLAG_THRESHOLDS)
        return self.next_bytes(shape) > threshold

    def probabilities(self, shape: Shape) -> NDArray:
        """In eighths, so that they sum to exactly 1 along the last axis. Some are 0."""
        cumulative = np.sort(self.next_bytes((*shape[:-1], shape[-1] - 1)) % 9)
        return (np.diff(cumulative, prepend=0, append=8) / 8).astype(self.dtype)

    def legal_actions(self, shape: Shape) -> NDArray:
        """The action with the smallest byte is always legal, so every state has one."""
        drawn = self.next_bytes(shape)
        return (drawn < _LEGAL_BELOW) | (drawn == drawn.min(-1, keepdims=True))

    def argument(self, name: str, rows: Shape, sizes: dict[str, int], per_step: bool) -> object:
        """A value that `tdref.arguments` allows. `rows` is the shape of the rewards."""
        argument = ARGUMENTS[name]
        kind = argument.kind
        axes = ROWS if per_step and argument.per_row and kind is RATE else argument.axes
        samples = _RATES if kind is RATE else argument.samples
        if not axes:
            return self.pick(samples)
        shape: Shape = ()
        for axis in axes:
            shape += rows if axis == "row" else (sizes[axis],)

        if kind is TERM:
            return self.values(shape)
        if kind is FLAG and axes != ROWS:
            return self.legal_actions(shape)
        if kind is FLAG:
            is_mostly_true = argument.simplest[0]  # As a mask is.
            return ~self.flags(shape) if is_mostly_true else self.flags(shape)
        if kind is INDEX:
            return self.next_bytes(shape) % sizes.get(argument.into, _GROUPS)
        if kind is GRID:  # Unevenly spaced atoms, starting near 0.
            return self.pick_each([1, 0.5, 2.25], shape).cumsum() - 2
        if kind is PROBABILITY:
            return self.probabilities(shape)
        picked = self.pick_each(samples, shape)
        return picked.astype(int) if kind.whole else picked


def _from_bytes(
    decode: Callable[[_Dice], Choice], dtype: DTypeLike = float
) -> st.SearchStrategy[Choice]:
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype is {np.dtype(dtype)}; expected a float type. See also `exact`")
    pools = st.binary(min_size=_RANDOM_BYTES, max_size=_RANDOM_BYTES)
    return pools.map(lambda pool: decode(_Dice(pool, dtype)))


def rates() -> st.SearchStrategy[float]:
    """A γ, λ, α or ε: 0, 1, tiny, the usual choices, or a multiple of 1/64."""
    return st.sampled_from(_RATES)


def tables(shape: Shape, *, dtype: DTypeLike = "float64") -> st.SearchStrategy[NDArray]:
    """An array of values. One in four holds only −1, 0 and 1, so that maxima tie."""
    return _from_bytes(lambda dice: dice.values(shape), dtype)


def rollouts(**options: Unpack[_Options]) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.gae`. The options are those of `arguments_for`."""
    return arguments_for(gae, **options)


def token_sequences(**options: Unpack[_Options]) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.token_gae`, with padding on either side and gaps."""
    return arguments_for(token_gae, **options)


def action_values(**options: Unpack[_Options]) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.q_learning_targets`, with ties and illegal actions."""
    return arguments_for(q_learning_targets, **options)


def transitions(**options: Unpack[_Options]) -> st.SearchStrategy[list[Transition]]:
    """A path that revisits states, over several episodes unless `ends` is false."""
    return arguments_for(sarsa, **options).map(lambda case: case["transitions"])


def arguments_for(
    reference: Callable[..., object],
    *,
    max_steps: int = 8,
    ends: bool = True,
    dtype: DTypeLike = "float64",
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
        if positive_integer(option, size) > _LARGEST_SIZE:
            raise ValueError(f"{option} is {size}; expected at most {_LARGEST_SIZE}")
    if max_batch_axes not in range(3):
        raise ValueError(f"max_batch_axes is {max_batch_axes!r}; expected 0, 1 or 2")
    name = getattr(reference, "__name__", reference)
    names = list(inspect.signature(reference).parameters) if callable(reference) else []
    names = [key for key in names if rare or key not in _RARE.get(str(name), ())]
    # Every function on arrays has the option `differentiable`, and no loss or tabular one does.
    is_estimator = "differentiable" in names and set(names) <= {*ARGUMENTS, *OPTIONS}
    is_tabular = name in METHODS and "transitions" in names
    if not (is_tabular or is_estimator):
        raise ValueError(
            f"there is no strategy for {name!r}; "
            "expected one of tdref's estimators, targets or tabular methods, such as tdref.gae"
        )
    if per_step and (is_tabular or name == "ewma"):
        raise ValueError(f"per_step is true, but {name} takes one lam and gamma for all steps")

    def arguments(dice: _Dice) -> Arguments:
        steps = dice.pick(range(1, max_steps + 1))
        if is_tabular:
            case = _tabular(dice, METHODS[str(name)], steps, states, actions, ends)
            return {key: case[key] for key in names}
        batch_axes = dice.pick(range(max_batch_axes + 1))
        shape = [dice.pick([1, 2, 3]) for _ in range(batch_axes)]
        time_axis = dice.pick(range(batch_axes + 1))
        shape.insert(time_axis, steps)
        return _estimator(dice, names, tuple(shape), time_axis, actions, ends, one_critic, per_step)

    return _from_bytes(arguments, dtype)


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
    time_axis: int,
    actions: int,
    ends: bool = True,
    one_critic: bool = True,
    per_step: bool = False,
) -> Arguments:
    """The arguments `names` of an estimator or target, whose rewards have this shape."""
    drawn = [name for name in names if name not in OPTIONS]
    axes = {axis for name in drawn for axis in ARGUMENTS[name].axes}
    sizes = {"action": actions}
    for axis in sorted(axes - {"row", "action"}):
        sizes[axis] = dice.pick([3, 2, 5])
    case: Arguments = {name: dice.argument(name, shape, sizes, per_step) for name in drawn}

    dones = np.zeros(shape, bool)
    for name in case.keys() & {"terminated", "truncated"}:
        case[name] = case[name] & ends
        dones |= case[name]
    if one_critic and "values" in case and "next_values" in case:
        values, next_values, goes_on = (
            array.swapaxes(0, time_axis) for array in (case["values"], case["next_values"], ~dones)
        )
        np.copyto(next_values[:-1], values[1:], where=goes_on[:-1])
    if "debias" in case:
        case["debias"] &= case["lam"] < 1  # At λ = 1 the correction would be 0/0.
    if "time_axis" in names:
        case["time_axis"] = time_axis
        for name in drawn:
            if ARGUMENTS[name].per_sequence:
                case[name] = dice.values(np.delete(shape, time_axis).tolist())
    return case


def _tabular(
    dice: _Dice, method: Method, steps: int, states: int, actions: int, ends: bool
) -> Arguments:
    """The arguments of every tabular method. The caller keeps those that its method takes."""

    def state_and_action() -> tuple[int, int]:
        state = dice.pick(range(states))
        return state, 0 if method.predicts else dice.pick(range(actions))

    case: Arguments = {rate: dice.pick(_RATES) for rate in ("alpha", "gamma", "lam", "epsilon")}
    case |= {"n": dice.pick(range(1, 5)), "trace": dice.pick(list(TRACES))}
    shape = (states,) if method.predicts else (states, actions)
    case["q"] = case["values"] = dice.values((2, *shape) if method.tables == 2 else shape)

    rewards = dice.values((steps,)).tolist()
    terminations = (dice.flags((steps,)) & ends).tolist()
    truncations = (dice.flags((steps,)) & ends).tolist()
    path, current = [], state_and_action()
    for reward, terminated, truncated in zip(rewards, terminations, truncations, strict=True):
        following = state_and_action()
        path.append(Transition(*current, reward, *following, terminated, truncated))
        current = state_and_action() if terminated or truncated else following
    return case | {"transitions": path, "coins": dice.next_bytes((steps,)) % 2}
