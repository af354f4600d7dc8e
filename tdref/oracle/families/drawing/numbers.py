"""Draws the random numbers of one test case: rewards, values, probabilities, flags and so on.

A *case* is one generated input, on which `tdref.check` compares a user's function with tdref's own.
What is drawn for an argument follows from its kind in the table `tdref.arguments`, where TERM means
a reward or a value, and GRID means the atoms of a distribution. Each case has a *style*, which says
what its rewards and values look like:

    eighths       odd multiples of 1/8, which every dtype holds exactly
    ties          only 1 and 2, so that maxima tie
    constant      one number everywhere
    single one    all 0, except for a last reward of 1
    normal        normally distributed; "positive" and "negative" have one sign
    sparse        like "normal", but most are 0
    large         like "normal", scaled up; "small" and "tiny" are scaled down
    large mixed   all close to the largest size; "large positive" and "large negative" have one sign
    tour, loop    for tables: visit every state once, or stay in one state
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import (
    ARGUMENTS,
    COUNT,
    FLAG,
    GRID,
    PROBABILITY,
    RATE,
    RATIO,
    ROWS,
    SIZE,
    TERM,
    Argument,
)
from tdref.oracle.form import EPSILON, Form

Shape = tuple[int, ...]
Floats = NDArray[np.float64]
Style = Literal[
    "eighths",
    "ties",
    "constant",
    "single one",
    "normal",
    "positive",
    "negative",
    "sparse",
    "large",
    "small",
    "tiny",
    "large mixed",
    "large positive",
    "large negative",
    "tour",
    "loop",
]

UNIFORMLY_LARGE = ("large mixed", "large positive", "large negative")
_EXACT_STYLES = ("eighths", "ties", "single one")  # Their ratios and probabilities are eighths.
_CONSTANT = 0.35  # Unlike with 0 or 1, the mean of several copies has a rounding error.
_STEPS_OF_FULL_VARIATION = 8  # In a longer case, a rate for each step varies less.
# Large numbers are about 2 to this power. Their sums and squares must not overflow.
_LARGEST_EXPONENT, _LARGEST_EXPONENT_IN_FLOAT16 = 40, 4
_LARGEST_EXPONENT_OF_RATIOS = 14  # float16 holds 2 to this power, and its reciprocal.
_FINEST_PROBABILITY = 2**-20  # float32 adds up multiples of this without rounding.
_SPAN_OF_ATOMS = 6  # At least. That is about the range of ordinary rewards.
# The chances below are far from 0 and 1, so that even a short case has both outcomes.
_NONZERO_CHANCE = 0.4  # Of a "sparse" reward or value.
_NONZERO_RATIO_CHANCE = 0.7  # Of a "sparse" importance ratio. A ratio of 0 cuts the trace.
_LEGAL_CHANCE = 0.4
# One of these is picked for a whole array of flags, so that long runs of both values occur.
_FLAG_CHANCES = (0.15, 0.5, 0.85)
_SPREADS_OF_LOG_RATIOS = (0.2, 2, 8)  # From nearly on-policy to far off-policy.
_SPREADS_OF_LOGITS = (0.1, 1, 6)  # From nearly uniform to nearly certain.


def _every_count(argument: Argument) -> NDArray[np.int_]:
    """The whole numbers from the argument's smallest sample value to its largest."""
    samples = np.array(argument.samples)
    return np.arange(samples.min(), samples.max() + 1)


@dataclass(frozen=True)
class Numbers:
    """Draws numbers in one style.

    Attributes:
        form: Has the dtype that the user's function gets, which holds each drawn entry exactly.
        whole_range: Whether a parameter may lie anywhere between its usual values.
    """

    style: Style
    form: Form
    rng: np.random.Generator
    whole_range: bool = False

    @property
    def largest_exponent(self) -> int:
        return _LARGEST_EXPONENT_IN_FLOAT16 if self.form.dtype == "float16" else _LARGEST_EXPONENT

    def scalar(self, name: str) -> object:
        """A value for a parameter that is not an array, such as `temperature`."""
        argument = ARGUMENTS[name]
        samples = argument.samples
        if self.whole_range and argument.kind is RATE:
            return round(self.rng.uniform(0, 1), 3)
        if self.whole_range and argument.kind is COUNT:
            return int(self.rng.choice(_every_count(argument)))
        if self.whole_range and argument.kind is SIZE:
            sizes = np.array(samples)
            logs = np.log(sizes[sizes > 0])
            return float(f"{np.exp(self.rng.uniform(logs.min(), logs.max())):.3g}")
        drawn = samples[self.rng.integers(len(samples))]
        # Each of these styles is used once, so a weight of 0 must not hide its numbers.
        return samples[0] if self.style in ("large", "small", "tiny") else drawn

    def array(self, name: str, shape: Shape, sizes: dict[str, int]) -> NDArray:
        """An array for the argument `name`. `sizes` has the number of actions, states and so on."""
        argument = ARGUMENTS[name]
        draw_floats = {
            TERM: self.rewards_or_values,
            RATIO: self._importance_ratios,
            PROBABILITY: self._probabilities,
            GRID: self._atoms,
        }.get(argument.kind)
        if draw_floats:
            return self.form.representable(draw_floats(shape))
        if argument.kind is FLAG and argument.axes == ROWS:
            return self._flag_per_step(shape)
        if argument.kind is FLAG:
            return self._legal_actions(shape)
        if argument.into:
            return self.rng.integers(sizes[argument.into], size=shape)
        if argument.kind is COUNT and self.whole_range:
            return self.rng.permuted(np.resize(_every_count(argument), shape))
        if argument.samples:
            return self.rng.choice(np.array(argument.samples), shape)
        if argument.kind is RATE:
            return self.rng.integers(9, size=shape) / 8
        return self.rng.choice(range(4), shape)  # A few different ids.

    def rewards_or_values(self, shape: Shape, largest_exponent: int | None = None) -> Floats:
        exponent = self.largest_exponent if largest_exponent is None else largest_exponent
        if self.style in ("eighths", "tour"):
            return (2 * self.rng.integers(-16, 16, shape) + 1) / 8
        if self.style == "ties":
            return self.rng.integers(1, 3, shape).astype(float)
        if self.style == "constant":
            return np.full(shape, _CONSTANT)
        if self.style in UNIFORMLY_LARGE:
            signs = {"large positive": [1], "large negative": [-1]}.get(self.style, [1, -1])
            return self.rng.choice(signs, shape) * self.rng.uniform(0.5, 1, shape) * 2.0**exponent

        normal = 2 * self.rng.standard_normal(shape)
        if self.style == "positive":
            return np.abs(normal)
        if self.style == "negative":
            return -np.abs(normal)
        if self.style == "sparse":
            return normal * (self.rng.random(shape) < _NONZERO_CHANCE)
        exponents = {"large": exponent, "small": -exponent // 4, "tiny": -exponent}
        return normal * 2.0 ** exponents.get(self.style, 0)

    def per_step(self, name: str, largest: float, shape: Shape) -> NDArray:
        """An array in place of one number, such as γ. No entry is above that number."""
        if ARGUMENTS[name].kind is COUNT:
            return self.rng.integers(1, int(largest) + 1, shape)
        # In a long case the rates stay close to `largest`, so that rewards still reach far back.
        variation = min(1, _STEPS_OF_FULL_VARIATION / shape[0])
        lowered_by = self.rng.integers(5, size=shape) / 4 * variation
        return self.form.representable(largest * (1 - lowered_by))

    def without_ties(self, action_values: Floats) -> Floats:
        """Replace, in place, the values of each state in which two actions have the same value."""
        actions = action_values.shape[-1]
        has_tie = (np.diff(np.sort(action_values)) == 0).any(-1)
        distinct = np.tile(np.arange(actions) - actions // 2, (has_tie.sum(), 1))
        action_values[has_tie] = self.rng.permuted(distinct, axis=-1)
        return action_values

    def _flag_per_step(self, shape: Shape) -> NDArray[np.bool_]:
        return self.rng.random(shape) < self.rng.choice(_FLAG_CHANCES)

    def _legal_actions(self, shape: Shape) -> NDArray[np.bool_]:
        """Flags of which at least one is true along the last axis."""
        always_legal = self.rng.integers(shape[-1], size=(*shape[:-1], 1))
        return (np.arange(shape[-1]) == always_legal) | (self.rng.random(shape) < _LEGAL_CHANCE)

    def _importance_ratios(self, shape: Shape) -> Floats:
        if self.style in _EXACT_STYLES:
            return self.rng.integers(2, 21, shape) / 8
        spread = self.rng.choice(_SPREADS_OF_LOG_RATIOS, shape)
        exponents = spread * self.rng.standard_normal(shape)
        exponents = exponents.clip(-_LARGEST_EXPONENT_OF_RATIOS, _LARGEST_EXPONENT_OF_RATIOS)
        if self.style == "sparse":
            return 2**exponents * (self.rng.random(shape) < _NONZERO_RATIO_CHANCE)
        return 2**exponents

    def _probabilities(self, shape: Shape) -> Floats:
        """Multiples of a power of two, so that they sum to exactly 1 along the last axis."""
        if self.style in _EXACT_STYLES:
            return self.rng.multinomial(8, [1 / shape[-1]] * shape[-1], shape[:-1]) / 8
        sharpness = self.rng.choice(_SPREADS_OF_LOGITS, (*shape[:-1], 1))
        weights = np.exp(sharpness * self.rng.standard_normal(shape))
        total = int(1 / max(_FINEST_PROBABILITY, EPSILON[self.form.dtype]))
        return self.rng.multinomial(total, weights / weights.sum(-1, keepdims=True)) / total

    def _atoms(self, shape: Shape) -> Floats:
        """Evenly spaced, as most code assumes, over about the range of the rewards."""
        (size,) = shape
        random_index = self.rng.integers(size)
        # The atoms need not reach 0, and 0 may lie between two of them.
        unusual_indices = {"positive": -1, "negative": size, "sparse": random_index + 0.5}
        index_of_zero = unusual_indices.get(self.style, random_index)
        spacing = 2 ** np.ceil(np.log2(_SPAN_OF_ATOMS / size))
        if self.style.startswith("large"):
            spacing *= 2.0**self.largest_exponent
        return (np.arange(size) - index_of_zero) * spacing
