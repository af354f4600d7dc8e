"""The verified reference for temporal-difference learning."""

import importlib
from typing import TYPE_CHECKING, Any

from tdref.engines.forks import LOADING

if TYPE_CHECKING:
    from tdref.maths.advantages import gae, gae_from_td_errors
    from tdref.maths.averages import ewma
    from tdref.maths.critics import sac_targets, td3_targets
    from tdref.maths.distributions import categorical_targets, quantile_targets
    from tdref.maths.groups import grpo_advantages, rloo_advantages, whiten
    from tdref.maths.neural import (
        double_dqn_loss,
        dqn_loss,
        quantile_loss,
        sarsa_loss,
        semi_gradient_step,
    )
    from tdref.maths.off_policy import retrace, vtrace
    from tdref.maths.ppo import ppo_loss
    from tdref.maths.returns import (
        discounted_returns,
        lambda_returns,
        n_step_advantages,
        n_step_returns,
        td_errors,
    )
    from tdref.maths.tabular import (
        double_q_learning,
        expected_sarsa,
        q_learning,
        sarsa,
        sarsa_lambda,
        td_lambda,
        true_online_td_lambda,
        watkins_q_lambda,
    )
    from tdref.maths.targets import (
        double_q_targets,
        expected_sarsa_targets,
        q_lambda_returns,
        q_learning_targets,
        sarsa_targets,
    )
    from tdref.maths.tokens import token_gae, token_returns, token_rewards
    from tdref.maths.transitions import Transition
    from tdref.maths.turns import turn_gae
    from tdref.oracle.audit.auditor import Audit, audit
    from tdref.oracle.case import Case
    from tdref.oracle.check.checker import check
    from tdref.oracle.check.fields import Fields
    from tdref.oracle.check.source import source
    from tdref.oracle.diagnose.report import CoverageWarning, Inconclusive, Mismatch, Report
    from tdref.oracle.form import Form
    from tdref.oracle.views import one_hot_network
    from tdref.oracle.watch.report import Watch
    from tdref.oracle.watch.watcher import watch
    from tdref.training.train import train

# Each module loads on first use, so `import tdref` costs nothing and needs no extra.
_MODULES = {
    "maths.neural": (
        "double_dqn_loss",
        "dqn_loss",
        "quantile_loss",
        "sarsa_loss",
        "semi_gradient_step",
    ),
    "maths.off_policy": ("retrace", "vtrace"),
    "maths.ppo": ("ppo_loss",),
    "maths.advantages": ("gae", "gae_from_td_errors"),
    "maths.averages": ("ewma",),
    "maths.tokens": ("token_gae", "token_returns", "token_rewards"),
    "maths.turns": ("turn_gae",),
    "maths.critics": ("sac_targets", "td3_targets"),
    "maths.distributions": ("categorical_targets", "quantile_targets"),
    "maths.groups": ("grpo_advantages", "rloo_advantages", "whiten"),
    "maths.returns": (
        "discounted_returns",
        "lambda_returns",
        "n_step_advantages",
        "n_step_returns",
        "td_errors",
    ),
    "maths.tabular": (
        "double_q_learning",
        "expected_sarsa",
        "q_learning",
        "sarsa",
        "sarsa_lambda",
        "td_lambda",
        "true_online_td_lambda",
        "watkins_q_lambda",
    ),
    "maths.targets": (
        "double_q_targets",
        "expected_sarsa_targets",
        "q_lambda_returns",
        "q_learning_targets",
        "sarsa_targets",
    ),
    "maths.transitions": ("Transition",),
    "oracle.case": ("Case",),
    "oracle.form": ("Form",),
    "oracle.check.fields": ("Fields",),
    "oracle.check.checker": ("check",),
    "oracle.check.source": ("source",),
    "oracle.diagnose.report": ("CoverageWarning", "Inconclusive", "Mismatch", "Report"),
    "oracle.views": ("one_hot_network",),
    "oracle.audit.auditor": ("Audit", "audit"),
    "oracle.watch.report": ("Watch",),
    "oracle.watch.watcher": ("watch",),
    "training.train": ("train",),
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "Audit",
    "Case",
    "CoverageWarning",
    "Fields",
    "Form",
    "Inconclusive",
    "Mismatch",
    "Report",
    "Transition",
    "Watch",
    "audit",
    "categorical_targets",
    "check",
    "discounted_returns",
    "double_dqn_loss",
    "double_q_learning",
    "double_q_targets",
    "dqn_loss",
    "ewma",
    "expected_sarsa",
    "expected_sarsa_targets",
    "gae",
    "gae_from_td_errors",
    "grpo_advantages",
    "lambda_returns",
    "n_step_advantages",
    "n_step_returns",
    "one_hot_network",
    "ppo_loss",
    "q_lambda_returns",
    "q_learning",
    "q_learning_targets",
    "quantile_loss",
    "quantile_targets",
    "retrace",
    "rloo_advantages",
    "sac_targets",
    "sarsa",
    "sarsa_lambda",
    "sarsa_loss",
    "sarsa_targets",
    "semi_gradient_step",
    "source",
    "td3_targets",
    "td_errors",
    "td_lambda",
    "token_gae",
    "token_returns",
    "token_rewards",
    "train",
    "true_online_td_lambda",
    "turn_gae",
    "vtrace",
    "watch",
    "watkins_q_lambda",
    "whiten",
]


def __getattr__(name: str) -> Any:
    if name in ("pipelines", "strategies", "training"):
        return importlib.import_module(f"tdref.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tdref' has no attribute {name!r}")
    with LOADING:
        value = getattr(importlib.import_module(f"tdref.{_MODULE_OF[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
