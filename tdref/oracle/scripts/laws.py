"""A law is one formula that the targets might follow. Its numbers are fitted, then confirmed.

Away from an episode's end every target is linear in a few rewards, a bootstrap and the next row's
target. So a regression on those rows finds γ, λ and n, whatever faults the ends have.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.scripts.bootstraps import NOTHING, Bootstrap
from tdref.oracle.scripts.history import Steps
from tdref.oracle.scripts.variables import Variables, nearest

_LONGEST_WINDOW = 10  # Unless the script names a longer one.
_FAINTEST = 1e-4  # A smaller weight cannot be told from 0, though a script may hold it as an ε.
_TEMPERATURES = "alpha|temp|ent_coef|entropy"


@dataclass(frozen=True)
class Law:
    bootstrap: Bootstrap
    gamma: float
    lam: float | None = None  # If there is one, the sum runs to the rollout's end.
    n: int = 1
    temperature: float = 0.0
    scale: float = 1.0  # The script's reward is scale · r + shift.
    shift: float = 0.0
    bonus: float = 0.0  # Added to the reward at a termination,
    replaces: bool = False  # or paid in its place,
    at_any_end: bool = False  # and perhaps at a time limit too.
    counts_steps: bool = False  # It tells a time limit by the episode's length, not by the flag.

    @property
    def reference(self) -> str:
        own = self.bootstrap.reference
        if self.lam is None or not self.bootstrap.heads:
            return own
        if own != "n_step_returns":
            return "q_lambda_returns" if own == "q_learning_targets" else "lambda_returns"
        return "discounted_returns" if self.lam == 1 else "lambda_returns"

    def __str__(self) -> str:
        value, numbers = self.bootstrap.text, {"γ": self.gamma}
        r = "r" if self.scale == 1 else f"{number(self.scale)}·r"
        r = f"({r} + {number(self.shift)})".replace("+ −", "− ") if self.shift else r
        r = r if self.scale else number(self.shift)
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
        if self.bootstrap.family == "sac_targets":
            numbers["α"] = self.temperature
        text = f"y = {formula}, with " + ", ".join(f"{k} = {number(x)}" for k, x in numbers.items())
        paid = f"{'' if self.replaces else 'r + '}{number(self.bonus)}".replace("+ −", "− ")
        end = "an episode's end" if self.at_any_end else "a termination"
        return text + f"; the reward at {end} is {paid}" * bool(self.bonus)

    def rewards(self, rewards: np.ndarray, terminated: np.ndarray, ended: np.ndarray) -> np.ndarray:
        rewards = self.scale * rewards + self.shift
        last = self.bonus + rewards * (not self.replaces)
        return np.where(ended if self.at_any_end else terminated, last, rewards)

    def unconfirmed(self, variables: Variables) -> dict[str, float]:
        """The numbers in it that the script does not hold, and that the user did not give."""
        rates = [y for x in (self.gamma, self.lam or 0) for y in (x, 1 - x)]
        checks: Any = {
            "gamma": (self.gamma, variables.allowed("gamma")),
            "lam": (self.lam, [*variables.allowed("lam"), None, 0, 1]),
            "temperature": (self.temperature, [0, *_temperatures(variables)]),
            # A reward that is discounted, or weighed by λ, has not merely been scaled.
            "scale": (
                self.scale,
                [0, 1, *(x for x in _scales(variables) if x <= 0.1 or not nearest(x, rates))],
            ),
            "shift": (self.shift, _shifts(variables, self.scale)),
            "bonus": (self.bonus, _shifts(variables, self.scale)),
        }
        return {name: value for name, (value, among) in checks.items() if value not in among}


def _scales(variables: Variables) -> list[float]:
    return [y for x in variables.named("") if x for y in (x, 1 / x) if y >= _FAINTEST]


def _temperatures(variables: Variables) -> list[float]:
    logs = [math.exp(x) for x in variables.named("log") if abs(x) < 30]
    held = (*variables.named(_TEMPERATURES), *logs, *variables.named("^$"))
    return [x for x in held if x >= _FAINTEST]


def _shifts(variables: Variables, scale: float) -> list[float]:
    return [0, *(x * k for x in variables.named("") for k in (1, -1, scale, -scale))]


def _windows(variables: Variables) -> list[int]:
    named = [int(x) for x in variables.named("step") if x == int(x) and 1 < x <= 20]
    return sorted({*range(1, _LONGEST_WINDOW + 1), *named})


def stated(bootstraps: list[Bootstrap], variables: Variables, sums: bool) -> Iterator[Law]:
    """The laws that the script's own numbers make, likeliest first. With `sums`, λ-returns too."""
    named = variables.named("n_?step|multi_?step|horizon")
    shapes: list[Any] = [{"lam": lam} for lam in (*variables.allowed("lam"), 1.0) if sums]
    shapes += [{"n": n} for n in _windows(variables) if n <= 5 or n in named]
    # One step is likelier than a λ with no name, of which a script may hold many.
    shapes.sort(key=lambda x: x.get("lam") not in variables.stated("lam") and x != {"n": 1})
    for shape, gamma, bootstrap in product(shapes, variables.allowed("gamma"), bootstraps):
        temperatures = _temperatures(variables)[:3] if bootstrap.family == "sac_targets" else [0]
        if "n" in shape or bootstrap.family == "n_step_returns":
            yield from (Law(bootstrap, gamma, temperature=x, **shape) for x in temperatures)


def without_critic(variables: Variables) -> list[Law]:
    return [Law(NOTHING, gamma, 1.0) for gamma in (*variables.allowed("gamma"), 1.0)]


def fitted(
    bootstraps: list[Bootstrap],
    variables: Variables,
    steps: Steps,
    targets: np.ndarray,
    tolerance: float,
    sums: bool,
) -> Iterator[Law]:
    """The laws that the plain rows obey. `targets` has one for each step, or NaN."""
    last = np.zeros(len(targets), bool)
    last[steps.stops - 1] = True
    plain = ~(steps.ended | steps.filler | last)
    for n in [0] * sums + _windows(variables):  # 0 stands for a λ-return.
        reach = range(max(n, 1))
        rows = np.isfinite(targets) & np.logical_and.reduce([np.roll(plain, -k) for k in reach])
        if n != 1 and sums:
            rows &= np.roll(steps.round_of, -max(n - 1, 1)) == steps.round_of
        if n == 0:
            rows &= np.isfinite(np.roll(targets, -1))
        t = np.flatnonzero(rows)
        t = t[:: len(t) // 200 + 1]
        if len(t) < 2 * n + 16:
            continue
        known = [np.ones(len(t)), *(steps.rewards[t + k] for k in reach)]
        known += [targets[t + 1]] * (n == 0)
        for bootstrap in bootstraps:
            if bootstrap.gradient or (n == 0 and bootstrap.family != "n_step_returns"):
                continue
            columns = _columns(bootstrap, steps, t + len(reach) - 1)
            weights = _regression(np.stack(known + columns, 1), targets[t], tolerance)
            if weights is not None:
                for law in _read(weights, bootstrap, n, variables):
                    yield from (law, *_with_bonus(law, steps, targets, variables))


def _with_bonus(law: Law, steps: Steps, targets: np.ndarray, variables: Variables) -> Iterator[Law]:
    """Many scripts pay a constant of their own for losing. A terminal row's target shows it."""
    t = np.flatnonzero(steps.terminated & ~steps.truncated & np.isfinite(targets))
    for replaces in (True, False) if len(t) > 1 else ():
        rest = targets[t] - (law.scale * steps.rewards[t] + law.shift) * (not replaces)
        bonus = nearest(rest[0], _shifts(variables, law.scale))
        if bonus and abs(bonus) > 1e-3 and np.ptp(rest) < 1e-4:
            both = (False, True)
            yield from (replace(law, bonus=bonus, replaces=replaces, at_any_end=x) for x in both)


def _columns(bootstrap: Bootstrap, steps: Steps, t: np.ndarray) -> list[np.ndarray]:
    """Numbers whose weights sum to the bootstrap's, and then log π if there is one."""
    actions = [steps.chosen[t + 1]] * bootstrap.by_action
    tables = bootstrap.tables(steps.keys[steps.successors[t]], *actions)
    if "next_values" in tables:
        return [tables["next_values"]]
    critics = tables.pop("next_critics")
    return [*np.sort(critics).T, *tables.values()]


def _regression(columns: np.ndarray, y: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Weights that give most rows exactly."""
    kept = np.ones(len(y), bool)
    for _ in range(5):
        weights = np.linalg.lstsq(columns[kept], y[kept], rcond=None)[0]
        errors = abs(columns @ weights - y)
        kept = errors <= np.quantile(errors, 0.7)
    return weights if errors[kept].max() <= tolerance else None


def _read(weights: np.ndarray, bootstrap: Bootstrap, n: int, variables: Variables) -> Iterator[Law]:
    """The regression as a law, and that law with the script's own γ and λ."""
    is_soft = bootstrap.family == "sac_targets"
    shift, scale, rest = weights[0], weights[1], weights[1 + max(n, 1) :]
    gamma = weights[2] / scale if n > 1 and scale else rest[: len(rest) - is_soft].sum()
    if not 1e-3 < gamma < 1.0001 or (n > 1 and abs(scale) < 1e-5):
        return
    lam, temperature = rest[0] / gamma if n == 0 else None, abs(rest[-1]) / gamma**n * is_soft
    if lam is not None and not 1e-3 < lam < 1.0001:
        return

    def snapped(value: float, among: Any, within: float = 1e-4) -> float:
        near = nearest(value, among, within)
        return float(f"{value:.6g}") if near is None else near

    scale = snapped(scale, [0, 1, *_scales(variables)], 1e-3)
    shift /= sum(gamma**k for k in range(max(n, 1)))
    law = Law(
        bootstrap,
        snapped(gamma, [1, *variables.allowed("gamma")]),
        lam and snapped(lam, [1, *variables.allowed("lam")]),
        max(n, 1),
        snapped(temperature, [0, *_temperatures(variables)]),
        scale,
        0 if abs(shift) < 2e-5 else snapped(shift, _shifts(variables, scale), 1e-3),
    )
    yield law
    lams = variables.stated("lam") if lam else [None]
    # An entropy term that is not discounted looks like a higher temperature.
    temperatures = _temperatures(variables)[:3] if law.temperature else []
    for own in product(variables.stated("gamma")[:3], lams[:3], [law.temperature, *temperatures]):
        yield replace(law, gamma=own[0], lam=own[1], temperature=own[2])
