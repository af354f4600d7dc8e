"""Which cases run, smallest first. A draft fixes a case's shape and ends, but not its numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tdref.arguments import ARGUMENTS
from tdref.oracle.form import EPSILON, Form

GOES_ON, TERMINATED, TRUNCATED, BOTH = range(4)
ALL_ENDS = (GOES_ON, TERMINATED, TRUNCATED, BOTH)
MEDIUM = 8  # Long enough for several episodes, and short enough to run thousands of times.
LONG, TOUR = 130, 600
MAX_STEPS = 4200  # Past a chunk of 4096.

_TINY = 2.0**-12  # Its square is below float32's epsilon, where libraries cut their sums.
_MIXED = (GOES_ON, TRUNCATED, GOES_ON, TERMINATED, GOES_ON, BOTH, GOES_ON, GOES_ON)


@dataclass(frozen=True)
class Scope:
    """What decides the cases of one check."""

    asked: frozenset[str]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    form: Form = field(default_factory=Form)
    seed: int = 0
    max_steps: int | None = None
    may_be_none: frozenset[str] = frozenset()  # The subject's parameters that default to None.
    per_step: tuple[str, ...] = ()  # The rates that come as arrays.
    sizes: Mapping[str, int] = field(default_factory=dict)  # The axes that are pinned.
    masks: str = "gaps"  # Where a mask may be false.

    @property
    def stated(self) -> set[str]:
        return {*self.asked, *self.fixed}

    @property
    def pinned_sizes(self) -> dict[str, int]:
        """`sizes`, and those of the arrays that are fixed."""
        fixed = {ARGUMENTS[k].axes[0]: len(x) for k, x in self.fixed.items() if np.ndim(x)}
        return {**self.sizes, **fixed}

    def sees(self, *names: str) -> bool:
        """Whether any of `names` reaches the subject."""
        return not self.asked.isdisjoint((*names, "case"))


class Draft(NamedTuple):
    ends: np.ndarray  # [time, batch]
    gamma: float = 0.6875  # These are exact in binary, and no subject has them built in.
    lam: float = 0.625
    n: int = 2
    alpha: float = 0.1875
    style: str = "eighths"
    widths: tuple[int, ...] = (3, 5)  # The sizes of its other axes in turn, such as the actions.
    states: int = 4


def group_drafts() -> Iterator[Draft]:
    """Which sizes of a flat group have a rounded mean depends on how the sum is made."""
    for steps in (8, *range(3, 17)):
        yield Draft(np.zeros((steps, 1), int), style="flat")
    for steps, style in product((6, 12, 48), ("ties", "normal")):
        yield Draft(np.zeros((steps, 1), int), style=style)


def drafts(
    kinds: tuple[int, ...], longest: int, has_axes: bool, scope: Scope, rng: np.random.Generator
) -> Iterator[Draft]:
    """The drafts of one check, with ends of the given kinds. JIT subjects meet few shapes."""
    batched = "B" in scope.form.layout

    def allowed(ends: Any, columns: int = 1) -> np.ndarray:
        ends = np.where(np.isin(ends, kinds), ends, kinds[-1])
        return np.stack([np.roll(ends, b) for b in range(columns if batched else 1)], axis=1)

    def scattered(steps: int, columns: int, rate: float) -> np.ndarray:
        shape = (steps, columns if batched else 1)
        return rng.choice(kinds[1:] or kinds, shape) * (rng.random(shape) < rate)

    def placed(steps: int, rows: Any = ()) -> np.ndarray:
        ends = np.zeros(steps, int)
        ends[list(rows)] = np.resize((TRUNCATED, TERMINATED), len(rows))
        return allowed(ends, 2)

    def ordinary(ends: np.ndarray, style: str = "normal", **sizes: Any) -> Draft:
        return Draft(ends, 0.9, 0.8, 3, 0.3, style, **sizes)

    for steps in range(1, 4 if len(kinds) > 2 else 5):
        for pattern in product(kinds, repeat=steps):
            yield Draft(np.array(pattern)[:, None])
    for pattern in product(kinds[:2], repeat=2):
        for _ in range(3):
            yield Draft(np.array([GOES_ON, *pattern])[:, None], 0.5, 0.5, 1, 0.5, "ties")

    mixed, unbroken = allowed(_MIXED, 3), allowed([GOES_ON] * 3)
    edges = list(enumerate(product((0.0, _TINY, 0.5, 1.0), repeat=2)))
    for k, (gamma, lam) in edges:
        yield Draft(unbroken, gamma, lam, (1, 3, 5)[k % 3], (1.0, 0.5, 0.25)[k % 3])
    yield Draft(scattered(3, 3, 0.3))

    yield ordinary(mixed)
    for k, style in enumerate(("normal", "normal", "positive", "negative", "sparse") * 3):
        gamma, lam = ((0.99, 0.95), (0.9, 0.7), (0.6, 0.9))[k % 3]
        ends = scattered(MEDIUM, 3, (0.1, 0.35)[k % 2])
        yield Draft(ends, gamma, lam, (1, 2, 4, 20)[k % 4], (0.1, 0.4)[k % 2], style)
    for k, (gamma, lam) in edges:
        yield Draft(mixed, gamma, lam, (2, 1, 3)[k % 3], (0.5, 0.25, 1.0, 0.125, 0.0)[k % 5])
    nearly_one = 1 - max(_TINY / 4, EPSILON[scope.form.dtype])  # Even in half precision.
    yield Draft(allowed([GOES_ON] * MEDIUM, 3), nearly_one, nearly_one)
    for steps in (2, 3, MEDIUM):  # One term alone leaves the least room for rounding.
        yield Draft(allowed([GOES_ON] * steps, 3 if steps > 2 else 1), style="unit")
    for style in ("large", "small", "tiny", "flat"):
        yield ordinary(mixed, style)
    if has_axes:
        for widths, style in product(((2, 2), (MEDIUM, 3), (18, 51)), ("normal", "ties")):
            yield ordinary(mixed, style, widths=widths, states=widths[0])
        yield ordinary(scattered(MEDIUM + 1, 2, 0.1), states=5000)
        for widths in ((300, 3), (2, 200)):
            yield ordinary(scattered(LONG, 2, 0.05), widths=widths)
    if batched:
        plays = "case" in scope.asked  # A pipeline makes an environment for each column.
        yield ordinary(scattered(MEDIUM, 131 if plays else 4100, 0.2))
        yield ordinary(scattered(LONG, 7 if plays else 67, 0.05))

    chunks = np.array([16, 32, 64, 100, 128])
    # A chunked kernel can lose the sum between chunks, or lose an end that lies at their edge.
    inside = np.arange(96, longest, 97)
    seams = np.union1d(np.arange(256, longest, 256), np.arange(500, longest, 500))
    for ends, gamma, lam, n, style in (
        (placed(LONG), 0.9, 0.8, 40, "normal"),
        (placed(LONG), _TINY, 0.5, 3, "normal"),
        (placed(LONG, chunks - 1), 0.99, 0.95, 5, "normal"),
        (placed(LONG, chunks), 0.99, 0.95, 3, "normal"),
        (scattered(longest, 2, 0.5), 0.99, 0.95, 3, "sparse"),
        (placed(longest), 0.99, 0.95, 3, "normal"),
        (placed(longest), 1.0, 1.0, 3, "positive"),
        (placed(longest, inside), 0.9, 0.9, 3, "normal"),
        (placed(longest, np.unique([*inside, *seams - 1, *seams])), 0.9, 0.9, 3, "normal"),
    ):
        yield Draft(ends, gamma, lam, n, 0.1, style, states=40)
    # No state is visited twice, so every trace stays alive.
    yield Draft(placed(TOUR), 0.999, 0.999, 300, 2.0**-5, "tour", (2, 3), TOUR + 1)
    if has_axes:  # One state is never left, so its trace grows and grows.
        yield Draft(placed(TOUR), 0.999, 0.999, 3, _TINY, "loop")
    else:  # Once normalised, a lone reward lies over 20 deviations out, where clips show.
        yield Draft(placed(TOUR), style="unit")
