"""Learn a Gymnasium environment with the reference updates."""

from typing import TYPE_CHECKING, Any

from tdref.training.settings import Schedule, Settings, checked_settings

if TYPE_CHECKING:
    from tdref.training.result import Result


def train(
    env: Any,
    *,
    method: str,
    gamma: float | None = None,
    alpha: float | Schedule | None = None,
    epsilon: float | Schedule | None = None,
    lam: float | None = None,
    n: int | None = None,
    trace: str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    max_steps: int | None = None,
    runs: int | None = None,
    seed: int | None = None,
    replay: int | None = None,
    target_every: int | None = None,
    batch_size: int | None = None,
    network: Any = None,
    progress: bool = True,
) -> "Result":
    """Run `method` on an environment, or on the one with that id, `runs` times from scratch.

    An option left at `None` takes the method's default. `alpha` and `epsilon` are each a number,
    or a first and a last one. A run ends after `episodes` episodes, or with the episode in which it
    reaches `steps` steps. `max_steps` truncates each episode. `replay=0` and `target_every=0` turn
    off the replay buffer and the target network. The progress bar shows on a terminal only.
    """
    options = {name: value for name, value in locals().items() if name in Settings._fields}
    settings = checked_settings(**options)
    from tdref.training.experiment import all_runs  # Gymnasium is an extra.

    return all_runs(env, settings, progress)
