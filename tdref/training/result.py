"""What training gives back."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from tdref.maths.tabular import epsilon_greedy
from tdref.training import exact
from tdref.training.environments import Grid
from tdref.training.model import Model


@dataclass(frozen=True, eq=False)
class Result:
    """The curves and the learned values of one call of `train`."""

    env: str
    method: str
    settings: dict[str, Any]
    run_returns: np.ndarray = field(repr=False)  # [runs, episodes], undiscounted
    run_lengths: np.ndarray = field(repr=False)  # [runs, episodes]
    # For prediction on a model: the RMS error after each episode, as a mean over the runs.
    errors: np.ndarray | None = field(repr=False)
    # Each run's table, [states, actions] or [states], or its network.
    learned: list[Any] = field(repr=False)
    q: np.ndarray | None = field(repr=False)  # The first run's action values, if they make a table.
    steps: int
    model: Model | None = field(repr=False)  # What the compiled loop ran on, if it ran.
    grid: Grid | None = field(repr=False)

    @property
    def returns(self) -> np.ndarray:
        """The return of each episode, as a mean over the runs."""
        return self.run_returns.mean(0)

    def start_values(self) -> tuple[float, float]:
        """The exact value at the start of the greedy policy on `q`, and that of an optimal one."""
        model, gamma = self.model, self.settings["gamma"]
        if model is None or self.q is None:
            raise exact.NoExactValues("exact values need a table of action values and a model")
        greedy = exact.state_values(model, policy=epsilon_greedy(self.q, epsilon=0), gamma=gamma)
        # Not the value of the greedy policy on Q*: at γ = 1 that may put off the goal for ever.
        optimal = exact.optimal_action_values(model, gamma=gamma).max(1)
        return exact.at_start(model, greedy), exact.at_start(model, optimal)

    def plot(self, path: str | PathLike[str]) -> None:
        """Save the learning curve and, for a grid world, the greedy policy."""
        from tdref.training import plot  # Matplotlib is an extra.

        plot.save(plot.figure_of(self), path)
