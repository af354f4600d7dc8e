"""Hypothesis strategies for the arguments of tdref's reference functions.

    @given(strategies.arguments_for(tdref.gae))
    def test_my_gae(case):
        np.testing.assert_allclose(my_gae(**case), tdref.gae(**case), atol=1e-9)

Rewards and values are multiples of 1/16 from −8 to 8, which every float type holds exactly.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tdref.extras import require
from tdref.maths.arrays import positive_integer
from tdref.maths.learner import METHODS, TRACES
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
_LONGEST = 256


def rates() -> st.SearchStrategy[float]:
    """A γ, λ, α or ε: 0, 1, tiny, the usual choices, or a multiple of 1/64."""
    special = st.sampled_from([1.0, 0.0, 2.0**-12, 0.9, 0.95, 0.99])
    return special | st.integers(1, 63).map(lambda count: count / 64)


def tables(shape: Shape, *, dtype: Any = "float64") -> st.SearchStrategy[np.ndarray]:
    """An array of values. One in three holds only −1, 0 and 1, so that maxima tie."""
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype is {np.dtype(dtype)}; expected a float type. See also `exact`")

    def values(noise: np.ndarray, coarse: bool) -> np.ndarray:
        sixteenths = noise.astype(np.int8) / 16
        return (np.sign(np.trunc(sixteenths / 3)) + 0.0 if coarse else sixteenths).astype(dtype)

    return st.builds(values, _noise(shape), st.sampled_from([False, False, True]))


def rollouts(
    *,
    max_steps: int = 8,
    max_batch_axes: int = 2,
    dtype: Any = "float64",
    ends: bool = True,
    one_critic: bool = True,
    per_step: bool = False,
) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.gae`, with time on any axis.

    Args:
        max_steps: The longest rollout, up to 256.
        max_batch_axes: How many axes, of up to 3 entries each, may stand beside time.
        dtype: The float type of the arrays.
        ends: Whether rows may be terminated, truncated or both. If not, the flags are all false.
        one_critic: Whether `next_values[t]` is `values[t + 1]` inside an episode.
        per_step: Whether `gamma` and `lam` are arrays.
    """
    _check_length(max_steps)
    if max_batch_axes not in (0, 1, 2):
        raise ValueError(f"max_batch_axes is {max_batch_axes!r}; expected 0, 1 or 2")

    @st.composite
    def rollout(draw: st.DrawFn) -> Arguments:
        batch = draw(st.lists(st.integers(1, 3), max_size=max_batch_axes))
        shape = (draw(st.integers(1, max_steps)), *batch)
        case = {name: draw(tables(shape, dtype=dtype)) for name in _ROW_VALUES}
        for name in ("terminated", "truncated"):
            case[name] = draw(_flags(shape)) & ends
        if one_critic:
            goes_on = ~(case["terminated"] | case["truncated"])[:-1]
            case["next_values"][:-1][goes_on] = case["values"][1:][goes_on]
        if per_step:
            for name in ("gamma", "lam"):
                choices = np.array(draw(st.lists(rates(), min_size=2, max_size=4)), dtype)
                case[name] = choices[draw(_noise(shape)) % len(choices)]
        axis = draw(st.integers(0, len(batch)))
        moved: Arguments = {name: np.moveaxis(rows, 0, axis).copy() for name, rows in case.items()}
        scalars = {} if per_step else {"gamma": draw(rates()), "lam": draw(rates())}
        return moved | scalars | {"time_axis": axis}

    return rollout()


_ROW_VALUES = ("rewards", "values", "next_values")


def token_sequences(**options: Any) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.token_gae`, with padding and gaps. Options as in `rollouts`."""
    from tdref import token_gae

    return arguments_for(token_gae, **options)


def action_values(**options: Any) -> st.SearchStrategy[Arguments]:
    """The arguments of `tdref.q_learning_targets`, with ties and illegal actions."""
    from tdref import q_learning_targets

    return arguments_for(q_learning_targets, **options)


def transitions(
    *, states: int = 3, actions: int = 2, max_steps: int = 8, ends: bool = True
) -> st.SearchStrategy[list[Transition]]:
    """A path that revisits states, over several episodes unless `ends` is false."""
    _check_length(max_steps)
    pairs = st.tuples(
        st.integers(0, positive_integer("states", states) - 1),
        st.integers(0, positive_integer("actions", actions) - 1),
    )

    @st.composite
    def path(draw: st.DrawFn) -> list[Transition]:
        shape = (draw(st.integers(1, max_steps)),)
        columns = draw(tables(shape)), draw(_flags(shape)) & ends, draw(_flags(shape)) & ends
        steps, here = [], draw(pairs)
        for reward, terminated, truncated in zip(*(c.tolist() for c in columns), strict=True):
            there = draw(pairs)
            steps.append(Transition(*here, reward, *there, terminated, truncated))
            here = draw(pairs) if terminated or truncated else there
        return steps

    return path()


def arguments_for(reference: Callable[..., Any], **options: Any) -> st.SearchStrategy[Arguments]:
    """Keyword arguments for any of tdref's estimators, targets or tabular methods.

    The options are those of `rollouts`. For a tabular method: `dtype` and those of `transitions`.
    """
    name = getattr(reference, "__name__", None)
    names = list(inspect.signature(reference).parameters)
    if name in METHODS and "transitions" in names:
        cases = _replays(name, **options)
    elif names and set(names) <= _ESTIMATOR_PARAMETERS:
        if "samples" in names and options.get("per_step"):
            raise ValueError("per_step is true, but ewma takes one lam for all steps")
        cases = _estimator_cases(rollouts(**options), names)
    else:
        raise ValueError(
            f"there is no strategy for {name or reference!r}; "
            "expected one of tdref's estimators, targets or tabular methods, such as tdref.gae"
        )
    return cases.map(lambda case: {name: case[name] for name in names})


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


def _check_length(max_steps: int) -> None:
    if positive_integer("max_steps", max_steps) > _LONGEST:
        raise ValueError(f"max_steps is {max_steps}; expected at most {_LONGEST}")


def _noise(shape: Shape) -> st.SearchStrategy[np.ndarray]:
    """Integers below 256, in one draw: far quicker than one for each entry. They shrink to 0."""
    size = math.prod(shape)
    return st.binary(min_size=size, max_size=size).map(
        lambda noise: np.frombuffer(noise, np.uint8).reshape(shape).astype(np.int64)
    )


def _flags(shape: Shape) -> st.SearchStrategy[np.ndarray]:
    return st.builds(np.greater, _noise(shape), st.sampled_from([215, 255, 190, 127]))


def _clips() -> st.SearchStrategy[float]:
    return st.sampled_from([1.0, 0.5, 2.0])


def _policies(shape: Shape, dtype: Any) -> st.SearchStrategy[np.ndarray]:
    """Probabilities in eighths, so that they sum to exactly 1. Some are 0."""

    def shares(noise: np.ndarray) -> np.ndarray:
        return (np.diff(np.sort(noise % 9), prepend=0, append=8) / 8).astype(dtype)

    return _noise((*shape[:-1], shape[-1] - 1)).map(shares)


def _legal(shape: Shape) -> st.SearchStrategy[np.ndarray]:
    return _noise(shape).map(lambda noise: (noise < 160) | (noise == noise.min(-1, keepdims=True)))


# How to draw each further parameter, from the shape of the rows, the action count and the dtype.
_FURTHER: dict[str, Callable[[Shape, int, Any], st.SearchStrategy[Any]]] = {
    "td_errors": lambda rows, _, dtype: tables(rows, dtype=dtype),
    "samples": lambda rows, _, dtype: tables(rows, dtype=dtype),
    "action_values": lambda rows, _, dtype: tables(rows, dtype=dtype),
    "ratios": lambda rows, _, dtype: _noise(rows).map(lambda k: ((k + 4) % 11 / 4).astype(dtype)),
    "mask": lambda rows, *_: _flags(rows).map(np.logical_not),
    "next_q": lambda rows, actions, dtype: tables((*rows, actions), dtype=dtype),
    "next_target_q": lambda rows, actions, dtype: tables((*rows, actions), dtype=dtype),
    "next_policy": lambda rows, actions, dtype: _policies((*rows, actions), dtype),
    "next_actions": lambda rows, actions, _: _noise(rows).map(lambda noise: noise % actions),
    "legal": lambda rows, actions, _: _legal((*rows, actions)),
    "n": lambda *_: st.integers(1, 5),
    "debias": lambda *_: st.booleans(),
    "rho_max": lambda *_: _clips(),
    "c_max": lambda *_: _clips(),
}
_ESTIMATOR_PARAMETERS = {*_FURTHER, *_ROW_VALUES, "terminated", "truncated", "gamma", "lam"}
_ESTIMATOR_PARAMETERS.add("time_axis")


@st.composite
def _estimator_cases(
    draw: st.DrawFn, bases: st.SearchStrategy[Arguments], names: list[str]
) -> Arguments:
    case = draw(bases)
    rewards, actions = case["rewards"], draw(st.integers(1, 3))
    for name in names:
        if name in _FURTHER:
            case[name] = draw(_FURTHER[name](rewards.shape, actions, rewards.dtype))
    if case.get("debias") and case["lam"] == 1:
        case["debias"] = False
    return case


def _replays(
    name: str, *, dtype: Any = "float64", states: int = 3, actions: int = 2, **options: Any
) -> st.SearchStrategy[Arguments]:
    method = METHODS[name]
    paths = transitions(states=states, actions=1 if method.predicts else actions, **options)
    shape = (states,) if method.predicts else (states, actions)
    starts = tables((2, *shape) if method.tables == 2 else shape, dtype=dtype)

    @st.composite
    def replay(draw: st.DrawFn) -> Arguments:
        table, path = draw(starts), draw(paths)
        case: Arguments = {rate: draw(rates()) for rate in ("alpha", "gamma", "lam", "epsilon")}
        case |= {"n": draw(st.integers(1, 4)), "trace": draw(st.sampled_from(list(TRACES)))}
        coins = draw(_noise((len(path),))) % 2
        return case | {"q": table, "values": table, "transitions": path, "coins": coins}

    return replay()
