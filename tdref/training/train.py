"""Learn a Gymnasium environment with the reference updates."""

import warnings
from typing import Any

import numpy as np

from tdref.extras import require
from tdref.maths.learner import METHODS
from tdref.training import environments
from tdref.training.environments import Env
from tdref.training.result import Result
from tdref.training.run import Run, episode_cap
from tdref.training.settings import Schedule, Settings, checked_settings
from tdref.training.tables import TableTrainer


def train(
    env: Env | str,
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
) -> Result:
    """Run `method` on an environment, or on the one with that id, `runs` times from scratch.

    An option left at `None` takes the method's default. `alpha` and `epsilon` are each a number,
    or a first and a last one. A run ends after `episodes` episodes, or with the episode in which it
    reaches `steps` steps. `max_steps` truncates each episode. `replay=0` and `target_every=0` turn
    off the replay buffer and the target network. The progress bar shows on a terminal only.
    """
    options = {name: value for name, value in locals().items() if name in Settings._fields}
    settings = checked_settings(**options)
    tqdm = require("tqdm", extra="gym").tqdm
    with environments.opened(env) as env:
        trainer = _trainer(env, settings)
        shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        hidden = None if progress else True
        with tqdm(total=settings.runs, desc=method, bar_format=shape, disable=hidden) as bar:
            finished = []
            for index in range(settings.runs):
                finished.append(Run(settings, index, lambda done: bar.update(done - bar.n)))
                trainer(finished[-1])
        cut_short = sum(run.cut_short for run in finished)
        if cut_short and max_steps is None:
            warnings.warn(
                f"{cut_short:,} of the episodes did not end within {episode_cap(env, settings):,} "
                "steps, and were truncated there; max_steps sets another limit",
                stacklevel=2,
            )
        shortest = min(run.episodes for run in finished)
        curves = np.stack([np.concatenate(run.batches)[:shortest] for run in finished])
        errors = curves[:, :, 2].mean(0)
        return Result(
            env=environments.name_of(env),
            method=method,
            settings=settings.in_use(),
            run_returns=curves[:, :, 0].copy(),
            run_lengths=curves[:, :, 1].astype(np.int64),
            errors=errors if np.isfinite(errors).all() else None,
            learned=[run.learned for run in finished],
            q=trainer.action_values(finished[0].learned),
            steps=sum(run.steps for run in finished),
            model=trainer.model,
            grid=environments.grid_of(env),
        )


def _trainer(env: Env, settings: Settings) -> Any:
    if settings.method in METHODS:
        return TableTrainer(env, settings)
    from tdref.training.networks import NetworkTrainer  # Torch is an extra.

    return NetworkTrainer(env, settings)
