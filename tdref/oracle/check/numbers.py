"""The entries of a case's arrays, for each kind of argument in the table."""

from dataclasses import dataclass

import numpy as np

from tdref.arguments import ARGUMENTS, FLAG, GRID, PROBABILITY, RATIO, TERM
from tdref.oracle.check.schedule import MEDIUM, Scope
from tdref.oracle.check.sequences import group_ids
from tdref.oracle.form import EPSILON

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Numbers:
    """Draws in one style. The subject's dtype holds each number exactly."""

    style: str
    scope: Scope
    rng: np.random.Generator

    @property
    def _widest(self) -> int:
        return 4 if self.scope.form.dtype == "float16" else 40

    def array(self, name: str, shape: Shape, sizes: dict[str, int]) -> np.ndarray:
        argument, rng = ARGUMENTS[name], self.rng
        floats = {TERM: self.terms, RATIO: self.ratios, PROBABILITY: self.chances, GRID: self.grid}
        if name in self.scope.fixed:
            return self.scope.form.representable(np.array(self.scope.fixed[name]))
        if argument.kind in floats:
            return self.scope.form.representable(floats[argument.kind](shape))
        if argument.kind is FLAG:  # At least one along the last axis.
            sure = np.arange(shape[-1]) == rng.integers(shape[-1], size=(*shape[:-1], 1))
            return sure | (rng.random(shape) < 0.4)
        if argument.into:
            return rng.integers(sizes[argument.into], size=shape)
        if argument.is_label:
            return group_ids(shape, self.scope, self.style in ("flat", "unit"), rng)
        return rng.choice(argument.samples or range(4), shape)

    def terms(self, shape: Shape) -> np.ndarray:
        if self.style in ("eighths", "tour"):  # Exact in every dtype, and never whole or zero.
            return (2 * self.rng.integers(-16, 16, shape) + 1) / 8
        if self.style == "ties":
            return self.rng.integers(1, 3, shape).astype(float)
        if self.style == "flat":  # Unlike that of 0 or 1, its mean is rounded.
            return np.full(shape, 0.35)
        numbers = 2 * self.rng.standard_normal(shape)
        if self.style in ("positive", "negative"):
            return np.abs(numbers) * (1 if self.style == "positive" else -1)
        if self.style == "sparse":
            return numbers * (self.rng.random(shape) < 0.4)
        # Action values stay clear of the −1e4 that often masks the illegal ones.
        masked = "legal" in self.scope.asked and len(shape) > 2
        exponent = min(self._widest, 7) if masked else self._widest
        exponents = {"large": exponent, "small": -exponent // 4, "tiny": -exponent}
        return numbers * 2.0 ** exponents.get(self.style, 0)

    def ratios(self, shape: Shape) -> np.ndarray:
        if self.style in ("eighths", "ties", "unit"):
            return self.rng.integers(2, 21, shape) / 8
        spread = self.rng.choice([0.2, 2, 8], shape)
        ratios = 2 ** (spread * self.rng.standard_normal(shape)).clip(-14, 14)
        return ratios * (self.rng.random(shape) < 0.7) if self.style == "sparse" else ratios

    def chances(self, shape: Shape) -> np.ndarray:
        """Multiples of a power of two, so that they sum to exactly 1."""
        if self.style in ("eighths", "ties", "unit"):
            return self.rng.multinomial(8, [1 / shape[-1]] * shape[-1], shape[:-1]) / 8
        sharpness = self.rng.choice([0.1, 1, 6], (*shape[:-1], 1))
        weights = np.exp(sharpness * self.rng.standard_normal(shape))
        total = int(min(2**20, 1 / EPSILON[self.scope.form.dtype]))
        return self.rng.multinomial(total, weights / weights.sum(-1, keepdims=True)) / total

    def grid(self, shape: Shape) -> np.ndarray:
        """Evenly spaced, as most code assumes, over about the range of the rewards."""
        (size,) = shape
        inside = self.rng.integers(size)
        # A support need not reach 0, nor have an atom there.
        zero = {"positive": -1, "negative": size, "sparse": inside + 0.5}.get(self.style, inside)
        scale = 2.0**self._widest if self.style == "large" else 1
        return (np.arange(size) - zero) * 2 ** np.ceil(np.log2(6 / size)) * scale

    def around(self, rate: float, shape: Shape) -> np.ndarray:
        """A rate for each row. In a long case they stay close to `rate`, so sums stay long."""
        lowered = self.rng.integers(5, size=shape) / 4 * min(1, MEDIUM / shape[0])
        return self.scope.form.representable(rate * (1 - lowered))

    def mask(self, gaps: np.ndarray) -> np.ndarray:
        if self.style == "sparse" and gaps.any():  # Padding at both ends, and one long gap.
            gaps[:, 0] = np.isin(8 * np.arange(len(gaps)) // len(gaps), (0, 2, 3, 4, 5, 7))
        if gaps.shape[1] > 2 and gaps.any() and self.rng.random() < 0.3:
            gaps[:, self.rng.integers(gaps.shape[1])] = True
        return ~gaps

    def untied(self, values: np.ndarray) -> np.ndarray:
        """The values, with other numbers in each row that holds one twice."""
        actions, tied = values.shape[-1], (np.diff(np.sort(values)) == 0).any(-1)
        distinct = np.tile(np.arange(actions) - actions // 2, (tied.sum(), 1))
        values[tied] = self.rng.permuted(distinct, axis=-1)
        return values
