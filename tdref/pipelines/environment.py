"""A Gymnasium environment that replays the rewards and episode ends of a generated test case."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tdref.extras import require
from tdref.oracle.case import Case
from tdref.oracle.families.targets import successor_values
from tdref.oracle.signals import Misuse
from tdref.pipelines.playback import mode_name

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = require("gymnasium", extra="gym")

_LARGEST_TIMESTEP = 2**24  # float32 holds every whole number up to here.
# Reusing a seed rewinds the environment. Gymnasium's own checker rewinds it by up to this many
# steps in all. A collector that reuses its seed for every episode rewinds it by more.
_MOST_STEPS_REWOUND = 5


class ScriptedEnv(gymnasium.Env):
    """Plays the rewards and episode ends of one column of a case. Actions change nothing.

    An observation is `(t, column, final)`, as in `case.observations`. A reset after an episode's
    end starts the next episode, and one before it starts the same episode again. A seed that was
    used before goes back to the episode that it first started, so one seed for every episode is
    refused.

    Past the case's end come one-step episodes whose TD error is 0, so a collector may run on.

    Args:
        case: The case to play.
        column: Which of its columns.
        action_space: The space to declare. By default it is discrete, with the case's number of
            actions.
    """

    def __init__(
        self, case: Case, column: int = 0, *, action_space: gymnasium.Space | None = None
    ) -> None:
        if not {"rewards", "terminated", "truncated"} <= set(case.rows):
            raise ValueError(
                "this case has no rewards and episode ends to play; "
                "check against a reference that takes them, such as tdref.gae"
            )
        columns = case.shape[1]
        if column not in range(columns):
            raise ValueError(f"column is {column!r}; expected a number from 0 to {columns - 1}")
        actions = case.rows["next_q"].shape[-1] if "next_q" in case.rows else 2
        self.action_space = (
            gymnasium.spaces.Discrete(actions) if action_space is None else action_space
        )
        # The lookup critic answers in the observations' precision.
        dtype: type[np.floating] = np.float64 if case.form.dtype == "float64" else np.float32
        highest = np.array([_LARGEST_TIMESTEP, columns, 1], dtype)
        self.observation_space = gymnasium.spaces.Box(np.zeros_like(highest), highest, dtype=dtype)

        reward_type = int if case.integer_rewards else float
        rewards = map(reward_type, case.rows["rewards"][:, column])
        terminated = case.rows["terminated"][:, column].tolist()
        truncated = case.rows["truncated"][:, column].tolist()
        self._outcomes = list(zip(rewards, terminated, truncated, strict=True))
        self._last_value = successor_values(case)[-1, column]
        self._column = column
        self._episode_start = 0
        self._start_of_seed: dict[int, int] = {}
        self._steps_rewound = 0  # By consecutive resets with a seed that was used before.
        self._t: int | None = None  # None between episodes.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.floating], dict[str, Any]]:
        super().reset(seed=seed)
        start = self._episode_start
        if seed is not None:
            start = self._start_of_seed.setdefault(seed, start)
        rewound = self._episode_start - start
        self._steps_rewound = self._steps_rewound + rewound if rewound else 0
        if self._steps_rewound > max(rewound, _MOST_STEPS_REWOUND):  # One rewind is always allowed.
            raise Misuse(
                f"reset(seed={seed}) is called for every episode, so the same episode is played "
                "again and again; seed the first reset alone, or each with a new number"
            )
        self._t = self._episode_start = start
        return self._observation(self._t, final=False), {}

    def step(self, action: Any) -> tuple[NDArray[np.floating], float, bool, bool, dict[str, Any]]:
        t = self._t
        if t is None:
            raise gymnasium.error.ResetNeeded("step was called with no episode running; call reset")
        reward, terminated, truncated = self._outcome_of_step(t)
        if terminated or truncated:
            self._t, self._episode_start = None, t + 1
            return self._observation(t, final=True), reward, terminated, truncated, {}
        self._t = t + 1
        return self._observation(t + 1, final=False), reward, False, False, {}

    def _outcome_of_step(self, t: int) -> tuple[float, bool, bool]:
        """The reward, `terminated` and `truncated`."""
        if t < len(self._outcomes):
            return self._outcomes[t]
        if self._last_value.ndim:
            raise Misuse(
                "the collector ran past the end of the case, which is not possible when the values "
                "are distributions; stop the collector at the case's end"
            )
        # A terminal reward that equals the state's value gives a TD error of 0.
        return float(self._last_value), True, False

    def _observation(self, t: int, *, final: bool) -> NDArray[np.floating]:
        return np.array([t, self._column, final], self.observation_space.dtype)


def env_fns(
    case: Case, *, action_space: gymnasium.Space | None = None
) -> list[Callable[[], gymnasium.Env]]:
    """For each column a picklable function that makes its environment, as vector wrappers take."""
    return [
        partial(ScriptedEnv, case, column, action_space=action_space)
        for column in range(case.shape[1])
    ]


def vector_env(
    case: Case,
    autoreset_mode: str | Enum = "NextStep",
    *,
    action_space: gymnasium.Space | None = None,
) -> gymnasium.vector.SyncVectorEnv:
    """Gymnasium's own vector environment over all columns of a case.

    `autoreset_mode` is an `AutoresetMode`, or "NextStep", "SameStep" or "Disabled".
    """
    mode = gymnasium.vector.AutoresetMode(mode_name(autoreset_mode))
    makers = env_fns(case, action_space=action_space)
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
