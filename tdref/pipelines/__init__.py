"""Helpers for testing a library's collector or replay buffer with `tdref.check`.

The tested function receives one generated test case. It plays the case through the library, with
an environment and a critic that give the case's rewards and values. Then it puts what the library
computed back in the order of the case's timesteps, and returns that.
"""

import importlib
from typing import TYPE_CHECKING

from tdref.pipelines.playback import closed, steps_to_play, wrapping_steps
from tdref.pipelines.results import as_rows, draws_to_cover, replay_targets

if TYPE_CHECKING:
    from tdref.pipelines.critic import LookupCritic
    from tdref.pipelines.environment import ScriptedEnv, env_fns, vector_env

# These need torch or Gymnasium, so they load on first use.
_MODULE_OF = {
    "LookupCritic": "critic",
    "ScriptedEnv": "environment",
    "env_fns": "environment",
    "vector_env": "environment",
}

__all__ = [
    "LookupCritic",
    "ScriptedEnv",
    "as_rows",
    "closed",
    "draws_to_cover",
    "env_fns",
    "replay_targets",
    "steps_to_play",
    "vector_env",
    "wrapping_steps",
]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
