"""What the theorems say that each estimator returns for one rollout.

Every value is a side of a proved equation, evaluated. No formula is typed again here.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from proofs.evaluate import Model
from proofs.theorem import Theorem
from proofs.theorems import averages, episodes, off_policy, tokens
from proofs.theorems.notation import N, V, gamma, lam, n, next_V, r, t, terminated, truncated

_NAMES: dict[str, Any] = {
    "rewards": r,
    "td_errors": r,
    "values": V,
    "next_values": next_V,
    "mask": tokens.mask,
}
_NAMES |= {"terminated": terminated, "truncated": truncated, "samples": averages.theta}
_NAMES |= {"ratios": off_policy.ratio, "action_values": off_policy.action_value}
_NAMES |= {"rho_max": off_policy.rho_max, "c_max": off_policy.c_max, "gamma": gamma, "lam": lam}
_DEFAULTS: dict[str, Any] = {"rho_max": 1, "c_max": 1}
_DEFAULTS |= {name: [] for name in ("values", "next_values", "terminated", "truncated")}


class Prediction:
    """Takes an estimator's arguments, with lists for arrays. Each method is named after one."""

    def __init__(self, **arguments: Any) -> None:
        self.arguments = arguments
        first = next(name for name in ("rewards", "td_errors", "samples") if name in arguments)
        self.rows = range(len(arguments[first]))
        given = _DEFAULTS | arguments
        self.values = {_NAMES[name]: value for name, value in given.items() if name in _NAMES}
        rates = {episodes.gammas: given.get("gamma"), episodes.lams: given.get("lam")}
        self._varies = any(isinstance(rate, list) for rate in rates.values())
        for name, rate in rates.items():
            self.values[name] = rate if isinstance(rate, list) else [rate] * len(self.rows)
        self.model = Model(self.values)

    def _proved(self, theorem: Theorem, title: str) -> Any:
        return (off_policy.per_step_rates if self._varies else theorem)[title].claim

    def at_rows(self, value: Any, longest: int | None = None) -> list[Any]:
        """A term in t and N, at each row t with the N rows that are left, or `longest` of them."""
        left = (min(len(self.rows) - row, longest or len(self.rows)) for row in self.rows)
        return [self.model(value, {t: row, N: rows}) for row, rows in enumerate(left)]

    def _closed(self, title: str) -> Any:
        return self._proved(episodes.episode_ends, title).right

    def td_errors(self) -> list[Any]:
        return self.at_rows(self._closed("TD error"))

    def n_step_returns(self) -> list[Any]:
        return self.at_rows(self._closed("Return"), self.arguments.get("n"))

    discounted_returns = n_step_returns

    def n_step_advantages(self) -> list[Any]:
        return self.at_rows(self._closed("Return") - V(t), self.arguments["n"])

    def lambda_returns(self) -> list[Any]:
        return self.at_rows(self._closed("λ-return"))

    def gae(self) -> list[Any]:
        return self.at_rows(self._closed("GAE"))

    gae_from_td_errors = gae  # Where every value is 0, the TD errors are the rewards.

    def ewma(self) -> list[Any]:
        title = "Debiased average" if self.arguments.get("debias") else "Moving average"
        return [self.model(averages.moving_average[title].claim.right, {n: k}) for k in self.rows]

    def token_gae(self) -> list[Any]:
        places = [row for row in self.rows if self.arguments["mask"][row]]
        gaps = [later - earlier - 1 for earlier, later in pairwise([-1, *places])]
        model, closed = (
            Model(self.values | {tokens.gap: gaps}),
            self._proved(tokens.token_gae, "Token GAE"),
        )
        kept = {p: model(closed.right, {t: k, N: len(places) - k}) for k, p in enumerate(places)}
        return [kept.get(row, 0) for row in self.rows]

    def vtrace(self) -> list[list[Any]]:
        returns, inner, last = (
            self._proved(off_policy.vtrace, title).right
            for title in (
                "V-trace with two critics",
                "The advantage",
                "The advantage at the last row",
            )
        )
        advantages = [
            self.model(inner if later else last, {t: row, N: later})
            for row, later in enumerate(reversed(self.rows))
        ]
        return [self.at_rows(returns), advantages]

    def retrace(self) -> list[Any]:
        errors = self._proved(off_policy.retrace, "Retrace").right
        return self.at_rows(errors + off_policy.action_value(t))


def predict(estimator: Callable[..., Any], **arguments: Any) -> list[Any]:
    return list(getattr(Prediction(**arguments), estimator.__name__)())
