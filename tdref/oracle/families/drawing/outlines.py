"""The list of test inputs that `tdref.check` runs, as outlines that have no numbers yet.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). An *outline* fixes a case's length, its batch size (its number of
columns), where its episodes end, and γ, λ, α and n. It also names the style in which the rewards
and values are to be drawn, such as "sparse" (see `numbers.py`).

The shortest cases come first, so that the first failure is easy to read. Few different shapes are
used, because a function under `jit` compiles once for each shape.

The cases of at most `MEDIUM_STEPS` steps are also exported as test vectors for other languages. To
keep those the same, make a new outline longer than that, and add it after all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tdref.oracle.families.drawing.numbers import Style
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import EPSILON

# How a step ends. TERMINATED and TRUNCATED are bits, and BOTH has both set.
GOES_ON, TERMINATED, TRUNCATED, BOTH = range(4)
ALL_ENDS = (GOES_ON, TERMINATED, TRUNCATED, BOTH)
Ends = NDArray[np.int_]  # One of those four for each step, as [time, batch].
_Value = TypeVar("_Value")

MEDIUM_STEPS = 8  # Long enough for several episodes, and short enough to run thousands of times.
RANGE_STEPS = 24  # Long enough for every n up to EVERY_N_UP_TO.
LONG_STEPS = 130  # More than a chunk of 128 steps.
# For a "tour", which visits a new state at each step. This is more than twice 256, which is a usual
# limit on counts and on the number of eligibility traces.
TOUR_STEPS = 600
MAX_STEPS = 4200  # More than a chunk of 4,096 steps.
EVERY_N_UP_TO = 16  # Above this, only some values of n are tried.
LARGEST_N = 300

# These are exact in binary, and no function has them built in by chance.
EXACT_RATES = {"gamma": 0.6875, "lam": 0.625, "alpha": 0.1875}

_TINY_RATE = 2.0**-12  # Its square is below float32's epsilon, where libraries cut their sums.
_EXTREME_RATES = list(product((0.0, _TINY_RATE, 0.5, 1.0), repeat=2))  # Pairs of γ and λ.
_EVERY_KIND_OF_END = (GOES_ON, TRUNCATED, GOES_ON, TERMINATED, GOES_ON, BOTH, GOES_ON, GOES_ON)
_USUAL_CHUNK_SIZES = np.array([16, 32, 64, 100, 128])
_RATE_INTERVALS = np.array([0.02, 0.25, 0.5, 0.7, 0.85, 0.97, 0.999])  # Bounds of six intervals.


class Outline(NamedTuple):
    """One test case, before its rewards and values are drawn."""

    ends: Ends
    gamma: float = EXACT_RATES["gamma"]
    lam: float = EXACT_RATES["lam"]
    n: int = 2
    alpha: float = EXACT_RATES["alpha"]
    style: Style = "eighths"
    widths: tuple[int, ...] = (3, 5)  # The sizes of any further axes, such as actions and atoms.
    states: int = 4  # The number of states in a table.
    whole_range: bool = False  # Draw other parameters from their range, not from usual values.

    @property
    def scalars(self) -> dict[str, float]:
        return {"gamma": self.gamma, "lam": self.lam, "n": self.n, "alpha": self.alpha}


def _ordinary(ends: Ends, style: Style = "normal") -> Outline:
    return Outline(ends, gamma=0.9, lam=0.8, n=3, alpha=0.3, style=style)


def _in_turn(values: Sequence[_Value], turn: int) -> _Value:
    return values[turn % len(values)]


@dataclass(frozen=True)
class Outliner:
    """Makes the outlines of one check.

    Attributes:
        end_kinds: The kinds of end that may occur, GOES_ON first.
        max_steps: The length of the longest case.
        has_further_axes: Whether an input has an axis besides time and batch, such as actions.
    """

    end_kinds: tuple[int, ...]
    max_steps: int
    has_further_axes: bool
    scope: Scope
    rng: np.random.Generator

    def standard(self) -> Iterator[Outline]:
        """The outlines that every reference gets, shortest first."""
        yield from self._every_short_pattern()
        yield from self._medium()
        yield from self._wide()
        yield from self._long()

    def across_ranges(self) -> Iterator[Outline]:
        """Parameters from anywhere in their ranges, with ordinary and with large values."""
        styles: list[Style] = ["large positive", "large mixed", "large negative"]
        styles += ["normal", "normal", "normal"]
        # Each rate gets one value from each interval.
        gammas, lams, alphas = (
            self.rng.uniform(_RATE_INTERVALS[:-1], _RATE_INTERVALS[1:]).round(3) for _ in range(3)
        )
        lams, alphas = self.rng.permutation(lams), self.rng.permutation(alphas)
        for turn, style in enumerate(styles):
            yield Outline(
                self._random_ends(RANGE_STEPS, columns=2, chance=0.15),
                gamma=float(gammas[turn]),
                lam=float(lams[turn]),
                n=1 + turn % 3,
                alpha=float(alphas[turn]),
                style=style,
                whole_range=True,
            )

    def across_n(self) -> Iterator[Outline]:
        """The values of n that `standard` leaves out, on episodes that are longer than n."""
        ends = self._ends_at(RANGE_STEPS, [EVERY_N_UP_TO + 3])
        windows = [(ends, n) for n in range(6, EVERY_N_UP_TO + 1)]
        for low, high, steps in (
            (EVERY_N_UP_TO + 1, 64, LONG_STEPS),
            (64, 128, LONG_STEPS),
            (128, LARGEST_N, TOUR_STEPS),
        ):  # From each of these ranges, one even and one odd n.
            n = int(self.rng.integers(low, high - 1))
            windows += [(self._ends_at(steps), n), (self._ends_at(steps), n + 1)]
        for ends, n in windows:
            yield Outline(ends, gamma=0.99, lam=0.95, n=n, alpha=0.1, style="normal", states=40)

    def _every_short_pattern(self) -> Iterator[Outline]:
        """Every arrangement of ends on up to 3 or 4 steps, and then short cases with ties."""
        most_steps = 3 if len(self.end_kinds) > 2 else 4
        for steps in range(1, most_steps + 1):
            for pattern in product(self.end_kinds, repeat=steps):
                yield Outline(np.array(pattern)[:, None])
        for pattern in product(self.end_kinds[:2], repeat=2):
            ends = np.array([GOES_ON, *pattern])[:, None]
            for _ in range(3):
                yield Outline(ends, gamma=0.5, lam=0.5, n=1, alpha=0.5, style="ties")

    def _medium(self) -> Iterator[Outline]:
        """Cases of up to `MEDIUM_STEPS` steps, with extreme rates and every style of number."""
        three_steps = self._staggered([GOES_ON] * 3, columns=1)
        for turn, (gamma, lam) in enumerate(_EXTREME_RATES):
            n, alpha = _in_turn((1, 3, 5), turn), _in_turn((1.0, 0.5, 0.25), turn)
            yield Outline(three_steps, gamma, lam, n, alpha)
        yield Outline(self._random_ends(3, columns=3, chance=0.3))

        every_end = self._staggered(_EVERY_KIND_OF_END, columns=3)
        yield _ordinary(every_end)
        styles: tuple[Style, ...] = ("normal", "normal", "positive", "negative", "sparse")
        for turn, style in enumerate(styles * 3):
            yield Outline(
                self._random_ends(MEDIUM_STEPS, columns=3, chance=_in_turn((0.1, 0.35), turn)),
                gamma=_in_turn((0.99, 0.9, 0.6), turn),
                lam=_in_turn((0.95, 0.7, 0.9), turn),
                n=_in_turn((1, 2, 4, 20), turn),
                alpha=_in_turn((0.1, 0.4), turn),
                style=style,
            )
        for turn, (gamma, lam) in enumerate(_EXTREME_RATES):
            n, alpha = _in_turn((2, 1, 3), turn), _in_turn((0.5, 0.25, 1.0, 0.125, 0.0), turn)
            yield Outline(every_end, gamma, lam, n, alpha)

        # This stays below 1 even in half precision.
        nearly_one = 1 - max(_TINY_RATE / 4, EPSILON[self.scope.form.dtype])
        yield Outline(self._staggered([GOES_ON] * MEDIUM_STEPS, columns=3), nearly_one, nearly_one)
        # With a single reward, rounding explains the least, so the smallest errors show.
        for steps, columns in ((2, 1), (3, 3), (MEDIUM_STEPS, 3)):
            yield Outline(self._staggered([GOES_ON] * steps, columns), style="single one")
        for style in ("large", "small", "tiny", "constant"):
            yield _ordinary(every_end, style)

    def _wide(self) -> Iterator[Outline]:
        """Many actions, states or columns. These find a size that is built into the function."""
        if self.has_further_axes:
            every_end = self._staggered(_EVERY_KIND_OF_END, columns=3)
            for widths in ((2, 2), (MEDIUM_STEPS, 3), (18, 51)):
                for style in ("normal", "ties"):
                    yield _ordinary(every_end, style)._replace(widths=widths, states=widths[0])
            yield _ordinary(self._random_ends(MEDIUM_STEPS + 1, 2, 0.1))._replace(states=5000)
            for widths in ((300, 3), (2, 200)):
                yield _ordinary(self._random_ends(LONG_STEPS, 2, 0.05))._replace(widths=widths)
        if self.scope.is_batched:
            # Code that plays the case makes an environment for each column, so it gets fewer.
            most_columns, many_columns = (131, 7) if self.scope.is_pipeline else (4100, 67)
            yield _ordinary(self._random_ends(MEDIUM_STEPS, most_columns, 0.2))
            yield _ordinary(self._random_ends(LONG_STEPS, many_columns, 0.05))

    def _long(self) -> Iterator[Outline]:
        """A kernel that works in chunks can lose its sum, or an end, at the edge of a chunk."""
        longest = self.max_steps
        inside_chunks = np.arange(96, longest, 97)
        edges = np.union1d(np.arange(256, longest, 256), np.arange(500, longest, 500))
        inside_and_at_edges = np.unique([*inside_chunks, *edges - 1, *edges])
        settings: list[tuple[Ends, float, float, int, Style]] = [
            (self._ends_at(LONG_STEPS), 0.9, 0.8, 40, "normal"),
            (self._ends_at(LONG_STEPS), _TINY_RATE, 0.5, 3, "normal"),
            (self._ends_at(LONG_STEPS, _USUAL_CHUNK_SIZES - 1), 0.99, 0.95, 5, "normal"),
            (self._ends_at(LONG_STEPS, _USUAL_CHUNK_SIZES), 0.99, 0.95, 3, "normal"),
            (self._random_ends(longest, columns=2, chance=0.5), 0.99, 0.95, 3, "sparse"),
            (self._ends_at(longest), 0.99, 0.95, 3, "normal"),
            (self._ends_at(longest), 1.0, 1.0, 3, "positive"),
            (self._ends_at(longest, inside_chunks), 0.9, 0.9, 3, "normal"),
            (self._ends_at(longest, inside_and_at_edges), 0.9, 0.9, 3, "normal"),
        ]
        for ends, gamma, lam, n, style in settings:
            yield Outline(ends, gamma, lam, n, alpha=0.1, style=style, states=40)

        one_episode = Outline(self._ends_at(TOUR_STEPS), gamma=0.999, lam=0.999)
        # No state is visited twice, so every eligibility trace stays alive.
        yield one_episode._replace(
            n=LARGEST_N, alpha=2.0**-5, style="tour", widths=(2, 3), states=TOUR_STEPS + 1
        )
        if self.has_further_axes:
            # One state is never left, so its trace keeps growing.
            yield one_episode._replace(n=3, alpha=_TINY_RATE, style="loop")
        else:
            # Normalised, this reward lies over 20 standard deviations out, which reveals a clip.
            yield Outline(one_episode.ends, style="single one")

    def _staggered(self, pattern: ArrayLike, columns: int) -> Ends:
        """The pattern in each column, one step later than in the column before."""
        allowed = np.where(np.isin(pattern, self.end_kinds), pattern, self.end_kinds[-1])
        shifts = range(columns if self.scope.is_batched else 1)
        return np.stack([np.roll(allowed, shift) for shift in shifts], axis=1)

    def _random_ends(self, steps: int, columns: int, chance: float) -> Ends:
        shape = (steps, columns if self.scope.is_batched else 1)
        kinds = self.rng.choice(self.end_kinds[1:] or self.end_kinds, shape)
        return np.where(self.rng.random(shape) < chance, kinds, GOES_ON)

    def _ends_at(self, steps: int, last_steps: ArrayLike = ()) -> Ends:
        """Episodes that end at the given steps, truncated and terminated in turn."""
        indices = np.asarray(last_steps, int)
        pattern = np.full(steps, GOES_ON)
        pattern[indices] = np.resize((TRUNCATED, TERMINATED), len(indices))
        return self._staggered(pattern, columns=2)
