"""The values that γ, λ and the other numbers of a formula are meant to have.

They come from the user's options, or else from the names and values of the script's variables. A
number that is recovered from the targets is accepted only if it is one of these. Otherwise a bug
such as a missing discount would pass as γ = 1.
"""

import math
import re
from collections.abc import Iterable
from typing import Literal

from tdref.oracle.watch.trace import ScriptNumbers

Rate = Literal["gamma", "lam"]

_NAME_PATTERNS = {"gamma": "gamma|discount|γ", "lam": "lam(?!p)|lmb|lmd|gae|λ|trace_decay"}
# Names such as `lr_gamma` and `l2_lambda` mean something else. A function's default may be unused.
_MISLEADING_NAMES = "default |.*(entrop|loss|l[12r]_|_l[12r]|reg|sched)"
_TEMPERATURE_NAMES = "alpha|temp|ent_coef|entropy"
_RATIO_CLIP_NAMES = "^(?!default |.*(grad|norm|val|vf|rew|obs|act)).*clip|^(ppo_)?eps(ilon)?$"
_LARGEST_POLYAK_RATE = 0.5
_CLIP_RANGE = (0.02, 0.5)
_LITERALS = "^$"  # A literal has an empty name.
_SMALLEST_UNNAMED_RATE = 0.5
_MOST_UNNAMED_RATES = 10
_MOST_TYPED_DECIMALS = 5
# A smaller weight cannot be told from 0, though a script may hold it as an ε.
_SMALLEST_WEIGHT = 1e-4
_LARGEST_LOGARITHM = 30
_LONGEST_UNNAMED_WINDOW = 10
_LONGEST_NAMED_WINDOW = 20


class Hyperparameters:
    def __init__(self, numbers: ScriptNumbers, gamma: float | None, lam: float | None) -> None:
        self._numbers = numbers
        options = {"gamma": gamma, "lam": lam}
        self.given = {name: value for name, value in options.items() if value is not None}
        self.grids = numbers.grids
        self._matches: dict[str, list[float]] = {}

    def named(self, pattern: str) -> list[float]:
        """The script's numbers whose names match a regular expression, in increasing order."""
        if pattern not in self._matches:
            matches = re.compile(pattern, re.IGNORECASE).search
            values = {value for name, value in self._numbers.scalars if matches(name)}
            self._matches[pattern] = sorted(values)
        return self._matches[pattern]

    def all_numbers(self) -> list[float]:
        return self.named("")

    def stated(self, rate: Rate) -> list[float]:
        """What the user gave for this rate, or else what the script holds under such a name."""
        if rate in self.given:
            return [self.given[rate]]
        pattern = f"^(?!{_MISLEADING_NAMES}).*({_NAME_PATTERNS[rate]})"
        held = list(filter(_is_typed_rate, self.named(pattern)))
        # A variable such as `discount` may be a running product, which starts at 1.
        below_one = [value for value in held if value < 1]
        return below_one if rate == "gamma" and below_one else held

    def possible(self, rate: Rate) -> list[float]:
        """The stated values. If there are none, any likely number without the other rate's name."""
        if stated := self.stated(rate):
            return stated
        of_other_rate = self.named(_NAME_PATTERNS["lam" if rate == "gamma" else "gamma"])
        weakly_named = [value for value in self.named(_NAME_PATTERNS[rate]) if 0 < value <= 1]
        unnamed = [
            value
            for value in reversed(self.all_numbers())
            if _is_typed_rate(value) and _SMALLEST_UNNAMED_RATE <= value < 1
            if value not in of_other_rate
        ]
        return list(dict.fromkeys(weakly_named + unnamed))[:_MOST_UNNAMED_RATES]

    def reward_scales(self) -> list[float]:
        """The script may multiply or divide its rewards by any number that it holds."""
        factors = (factor for x in self.all_numbers() if x for factor in (x, 1 / x))
        return [factor for factor in factors if factor >= _SMALLEST_WEIGHT]

    def reward_shifts(self, scale: float) -> list[float]:
        """It may add or subtract any number that it holds, before or after it scales them."""
        return [0, *(x * factor for x in self.all_numbers() for factor in (1, -1, scale, -scale))]

    def temperatures(self) -> list[float]:
        """The values that SAC's α may have. It is often held as its logarithm."""
        from_logs = [math.exp(x) for x in self.named("log") if abs(x) < _LARGEST_LOGARITHM]
        values = (*self.named(_TEMPERATURE_NAMES), *from_logs, *self.named(_LITERALS))
        return [value for value in values if value >= _SMALLEST_WEIGHT]

    def ratio_clips(self) -> list[float]:
        """The values that the script holds under a name for PPO's clip range."""
        return [
            value
            for value in self.named(_RATIO_CLIP_NAMES)
            if _CLIP_RANGE[0] <= value <= _CLIP_RANGE[1]
        ]

    def has_kl_penalty(self) -> bool:
        return bool(self.named("^beta$|kl_?(coef|beta|weight|penalty)|max_kl"))

    def target_intervals(self) -> list[float]:
        """The numbers that may say how often a target network is updated."""
        return [x for x in self.named("target|sync|copy|replace") if x >= 1 and x == int(x)]

    def soft_update_interval(self) -> float | None:
        """If the script holds a Polyak rate τ, the longest interval that it might apply it at."""
        if not any(0 < x < _LARGEST_POLYAK_RATE for x in self.named("^(tau|polyak)$|target_tau")):
            return None
        return max([1, *self.target_intervals(), *self.named("every|freq|interval|period|delay")])

    def window_lengths(self) -> list[int]:
        """The values that the n of an n-step target may have."""
        named = [
            int(n) for n in self.named("step") if n == int(n) and 1 < n <= _LONGEST_NAMED_WINDOW
        ]
        return sorted({*range(1, _LONGEST_UNNAMED_WINDOW + 1), *named})

    def knows_time_limit(self, limit: int) -> bool:
        """Whether the script holds the environment's time limit, or looks it up."""
        outside_environment = self.named("^(?!_?max_episode_steps$)")
        return limit in outside_environment or self._numbers.reads_time_limit


def _is_typed_rate(value: float) -> bool:
    """Whether a person may have typed it. A running sum, such as `gae`, has more decimals."""
    return 0 < value <= 1 and value == round(value, _MOST_TYPED_DECIMALS)


def nearly_equal(value: float, candidates: Iterable[float], within: float = 1e-4) -> float | None:
    """The candidate nearest to `value`, if it differs by no more than the fraction `within`."""
    nearest = min(candidates, key=lambda each: abs(each - value), default=math.inf)
    # Near zero, a relative difference would demand more than a fit can give.
    allowed = within * max(abs(value), 0.01)
    return nearest if abs(nearest - value) <= allowed else None
