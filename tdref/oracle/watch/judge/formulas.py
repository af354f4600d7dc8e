"""A formula that a script's targets might follow, such as n-step Q-learning with γ = 0.99."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.bootstraps import NO_BOOTSTRAP, Bootstrap
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters, nearly_equal
from tdref.oracle.watch.judge.steps import Flags
from tdref.oracle.watch.planted import Floats

_LONGEST_UNNAMED_WINDOW = 5  # To guess at. A fit can find longer ones.
MOST_GUESSES = 3  # Of γ, λ or α, where the script holds several.
# A factor up to this size is a common reward scale, even if it happens to equal 1 − γ or 1 − λ.
_COMMON_REWARD_SCALE = 0.1


@dataclass(frozen=True)
class RewardChange:
    """What the script does to the environment's reward r. Usually it pays `scale`·r + `shift`."""

    scale: float = 1.0
    shift: float = 0.0
    final_reward: float = 0.0  # Added at a termination, if it is not 0.
    final_replaces: bool = False  # Whether it is paid in place of the usual reward.
    final_at_time_limits: bool = False  # Whether it is paid at a time limit too.
    # Set if the script's rewards follow no such rule, and repeated runs have cancelled its part.
    own: Literal["added", "rescaled"] | None = None

    def apply(self, rewards: Floats, terminated: Flags, ended: Flags) -> Floats:
        usual = self.scale * rewards + self.shift
        final = self.final_reward if self.final_replaces else usual + self.final_reward
        return np.where(ended if self.final_at_time_limits else terminated, final, usual)

    def usual_text(self) -> str:
        if self.own == "rescaled":
            return "f(r)"
        if self.scale == 0:
            return number(self.shift)
        scaled = "r" if self.scale == 1 else f"{number(self.scale)}·r"
        if self.own == "added":
            return f"({scaled} + f)"
        return f"({_plus(scaled, self.shift)})" if self.shift else scaled

    def final_text(self) -> str:
        paid = number(self.final_reward) if self.final_replaces else _plus("r", self.final_reward)
        end = "an episode's end" if self.final_at_time_limits else "a termination"
        return f"the reward at {end} is {paid}"


def _plus(text: str, term: float) -> str:
    return f"{text} {'+' if term > 0 else '−'} {number(abs(term))}"


@dataclass(frozen=True)
class TargetFormula:
    bootstrap: Bootstrap
    gamma: float
    lam: float | None = None  # With a λ, the sum runs to the rollout's end. Without, for n steps.
    n: int = 1
    temperature: float = 0.0
    reward: RewardChange = RewardChange()
    # The script recognises a time limit by the episode's length, and not by the `truncated` flag.
    counts_steps: bool = False
    adds_one_step_loss: bool = False  # The loss is the sum of a one-step and an n-step loss.
    # Set if the script scales and shifts the targets, with or without undoing that for V(s′).
    normalisation: Literal["targets", "values"] | None = None

    @property
    def reference(self) -> str:
        """The function of tdref that computes these targets."""
        one_step = self.bootstrap.reference
        if self.lam is None or not self.bootstrap.heads:
            return one_step
        if one_step == "q_learning_targets":
            return "q_lambda_returns"
        if one_step == "n_step_returns" and self.lam == 1:
            return "discounted_returns"
        return "lambda_returns"

    def __str__(self) -> str:
        r, value = self.reward.usual_text(), self.bootstrap.text
        numbers = {"γ": self.gamma}
        if not self.bootstrap.heads:
            formula = f"{r} + γ·(1 − done)·y′"
        elif self.lam is not None:
            formula = f"{r} + γ·(1 − terminated)·((1 − λ)·{value} + λ·y′)"
            numbers["λ"] = self.lam
        elif self.n > 1:
            formula = f"Σ γᵏ·{r}ₖ + γⁿ·(1 − terminated)·{value}"
            numbers["n"] = self.n
        else:
            formula = f"{r} + γ·(1 − terminated)·{value}"
        if self.bootstrap.has_entropy_term:
            numbers["α"] = self.temperature
        listed = ", ".join(f"{symbol} = {number(each)}" for symbol, each in numbers.items())
        text = f"y = {formula}, with {listed}"
        return "; ".join([text, *self._additions()])

    def _additions(self) -> Iterator[str]:
        if self.reward.final_reward:
            yield self.reward.final_text()
        if self.reward.own == "added":
            yield "f is the script's own reward"
        if self.reward.own == "rescaled":
            yield "f is how the script rescales rewards"
        if self.adds_one_step_loss:
            yield "a second loss has n = 1"
        if self.normalisation == "targets":
            yield "the critic is trained on y after scaling and shifting it"
        if self.normalisation == "values":
            yield "V is the critic's output with its normalisation undone"

    def unconfirmed_numbers(self, known: Hyperparameters) -> dict[str, float]:
        """The numbers of this formula that the user did not give and the script does not hold."""
        lam, reward = self.lam or 0.0, self.reward
        # A reward that is multiplied by γ or by 1 − λ is a bug, and not a chosen scale.
        rates = (self.gamma, 1 - self.gamma, lam, 1 - lam)
        scales = [
            scale
            for scale in known.reward_scales()
            if scale <= _COMMON_REWARD_SCALE or not nearly_equal(scale, rates)
        ]
        shifts = known.reward_shifts(reward.scale)
        values_and_allowed = {
            "gamma": (self.gamma, known.possible("gamma")),
            "lam": (lam, [0, 1, *known.possible("lam")]),
            "α": (self.temperature, [0, *known.temperatures()]),
            "a reward scale": (reward.scale, [0, 1, *scales]),
            "a reward shift": (reward.shift, shifts),
            "a final reward": (reward.final_reward, shifts),
        }
        return {
            name: value
            for name, (value, allowed) in values_and_allowed.items()
            if value not in allowed
        }


def guessed_formulas(
    bootstraps: list[Bootstrap], known: Hyperparameters, is_on_policy: bool
) -> Iterator[TargetFormula]:
    """The formulas that the script's own numbers make, likeliest first."""
    named_windows = known.named("n_?step|multi_?step|horizon")
    lams_and_ns: list[tuple[float | None, int]] = []
    if is_on_policy:  # Only then can a sum run to the rollout's end.
        lams_and_ns += [(lam, 1) for lam in (*known.possible("lam"), 1.0)]
    lams_and_ns += [
        (None, n)
        for n in known.window_lengths()
        if n <= _LONGEST_UNNAMED_WINDOW or n in named_windows
    ]
    # One step is likelier than a λ with no name, of which a script may hold many.
    likeliest = [(None, 1), *((lam, 1) for lam in known.stated("lam"))]
    lams_and_ns.sort(key=lambda each: each not in likeliest)

    for (lam, n), gamma, bootstrap in product(lams_and_ns, known.possible("gamma"), bootstraps):
        if lam is not None and not bootstrap.is_plain_value:
            continue
        formula = TargetFormula(bootstrap, gamma, lam, n)
        if bootstrap.has_entropy_term:
            for temperature in known.temperatures()[:MOST_GUESSES]:
                yield replace(formula, temperature=temperature)
        else:
            yield formula
        if n > 1 and n in named_windows:
            yield replace(formula, adds_one_step_loss=True)


def monte_carlo_formulas(known: Hyperparameters) -> list[TargetFormula]:
    return [
        TargetFormula(NO_BOOTSTRAP, gamma, lam=1.0) for gamma in (*known.possible("gamma"), 1.0)
    ]
