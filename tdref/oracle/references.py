"""Every function that `check` can test against: its family, its outputs and its variants."""

from typing import Any

from tdref.oracle.families.base import Reference
from tdref.oracle.families.losses import Losses
from tdref.oracle.families.rollouts import (
    Averages,
    ErrorSums,
    Retrace,
    Returns,
    Tokens,
    VTrace,
    Windows,
)
from tdref.oracle.families.tables import Tables
from tdref.oracle.families.targets import Targets

_ADVANTAGES, _RETURNS, _TABLE, _LOSS = ("advantages",), ("returns",), ("table",), ("loss",)

_BOOTSTRAP = ("truncation-as-termination", "terminal-bootstrap")
_FLAGS = (*_BOOTSTRAP, "done-flag-off-by-one", "truncation-drops-step")
_ROLLOUT = (
    *_FLAGS,
    "truncation-ignored",
    "truncation-bootstraps-own-value",
    "truncation-bootstraps-reset-value",
    "stale-last-value",
    "last-value-dropped",
    "integer-reward-truncation",
)
_WINDOW = ("n-step-gamma-not-powered", "n-step-short-window-discount", "n-step-crosses-episode")
_DECAY = ("episode-boundary-leak", "decay-missing-gamma")
_GAE = (*_DECAY, "first-hop-missing-lambda")
_MASK = ("padding-leak", "masked-tokens-as-steps", "mask-as-terminal")
_TARGET = (*_ROLLOUT, *_WINDOW)
_M_STEP = (*_FLAGS, *_WINDOW, "n-step-tail-not-flushed")
_TRACE = (*_FLAGS, "trace-not-reset", "trace-decayed-before-update", "decay-missing-gamma")
_WATKINS = ("watkins-trace-not-cut", "watkins-cut-after-update", "watkins-tie-not-greedy")
_NETWORK = (
    *_BOOTSTRAP,
    "n-step-gamma-not-powered",
    "target-not-detached",
    "shape-broadcast",
    "huber-loss",
)
_SARSA, _LEGAL, _DOUBLE = "sarsa-uses-max", "illegal-action-in-max", "double-q-as-plain"
_MIXED_HOP = "vtrace-advantage-mixes-lambda"

REFERENCES: dict[str, Reference] = {
    reference.name: reference
    for reference in (
        Windows("td_errors", _ADVANTAGES, _ROLLOUT, label="td_errors"),
        Returns("discounted_returns", _RETURNS, (*_ROLLOUT, "episode-boundary-leak")),
        Windows("n_step_returns", _RETURNS, _TARGET),
        Windows("n_step_advantages", _ADVANTAGES, _TARGET),
        Returns("lambda_returns", _RETURNS, (*_ROLLOUT, *_GAE)),
        Returns("gae", _ADVANTAGES, (*_ROLLOUT, *_GAE)),
        ErrorSums(
            "gae_from_td_errors",
            _ADVANTAGES,
            ("done-flag-off-by-one", "truncation-drops-step", *_GAE),
        ),
        Averages("ewma", ("averages",), ("ewma-debias-off-by-one",)),
        Tokens("token_gae", _ADVANTAGES, (*_MASK, *_GAE[1:], "stale-last-value")),
        VTrace("vtrace", ("returns", "advantages"), (*_ROLLOUT, *_DECAY, _MIXED_HOP)),
        Retrace("retrace", _RETURNS, (*_FLAGS, *_DECAY, "last-value-dropped")),
        Targets("sarsa_targets", _RETURNS, (*_TARGET, _SARSA), label="targets"),
        Targets("q_learning_targets", _RETURNS, (*_TARGET, _LEGAL), label="targets"),
        Targets("expected_sarsa_targets", _RETURNS, (*_TARGET, _SARSA), label="targets"),
        Targets("double_q_targets", _RETURNS, (*_TARGET, _LEGAL, _DOUBLE), label="targets"),
        Tables("sarsa", _TABLE, (*_M_STEP, _SARSA)),
        Tables("q_learning", _TABLE, _M_STEP, bootstrap="max"),
        Tables("expected_sarsa", _TABLE, (*_FLAGS, _SARSA), bootstrap="mean"),
        Tables("double_q_learning", _TABLE, (*_FLAGS, _DOUBLE), bootstrap="double"),
        Tables("sarsa_lambda", _TABLE, (*_TRACE, _SARSA)),
        Tables("watkins_q_lambda", _TABLE, (*_TRACE, *_WATKINS), bootstrap="max"),
        Tables("td_lambda", _TABLE, _TRACE, bootstrap="state"),
        Tables("true_online_td_lambda", _TABLE, _TRACE, bootstrap="state"),
        Losses("sarsa_loss", _LOSS, (*_NETWORK, _SARSA)),
        Losses("dqn_loss", _LOSS, _NETWORK),
        Losses("double_dqn_loss", _LOSS, (*_NETWORK, _DOUBLE)),
    )
}


def describe(against: Any) -> Reference:
    """The description of a reference function, given as itself or by name."""
    name = against if isinstance(against, str) else getattr(against, "__name__", None)
    reference = REFERENCES.get(name or "")
    if reference is None or not (isinstance(against, str) or against is reference.function):
        raise ValueError(
            f"against is {against!r}; expected one of tdref's functions: {', '.join(REFERENCES)}"
        )
    return reference
