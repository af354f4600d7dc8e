"""Training runs of the neural methods."""

import copy
import itertools
from collections import deque
from typing import Any

import numpy as np

from tdref.extras import require
from tdref.maths import neural
from tdref.maths.steps import return_step
from tdref.maths.transitions import Transition
from tdref.training import environments
from tdref.training.environments import Env, Stepper, gym
from tdref.training.episodes import choose
from tdref.training.exact import MAX_STATES
from tdref.training.run import Run, episode_cap
from tdref.training.settings import Settings, check_entries, scheduled

torch = require("torch", extra="torch")

HIDDEN_UNITS = 128
EXPLORATION_STEPS = 10_000  # A schedule for ε runs over these first steps.
STEPS_PER_UPDATE = 4  # With replay. Without, each batch is used once, as soon as it is full.


class NetworkTrainer:
    """Fills each `Run` that it is called with."""

    model = None

    def __init__(self, env: Env, settings: Settings) -> None:
        self.env, self.cap = env, episode_cap(env, settings)
        self.actions = len(environments.actions_of(env))
        if not env.observation_space.is_np_flattenable:
            raise ValueError(f"a network needs observations of one size: {env.observation_space}")
        self.inputs = gym.spaces.flatdim(env.observation_space)
        rows = max(settings.replay, settings.batch_size)
        check_entries("replay × the size of an observation", rows * self.inputs)
        if not isinstance(settings.network, torch.nn.Module | None):
            raise TypeError(f"network is a {type(settings.network).__name__}; expected a Module")

    def __call__(self, run: Run) -> None:
        settings = run.settings
        agent = _Agent(run, self._network(run), self.inputs, self.actions)
        stepper = Stepper(self.env, self._flat, run.rng)
        while run.progress < 1:
            agent.optimiser.param_groups[0]["lr"] = scheduled(settings.alpha, run.progress)
            state, total, length, done = stepper.begin(), 0.0, 0, False
            action = agent.act(state)
            while not done:
                reward, next_state, terminated, truncated = stepper.move(state, action)
                total, length = total + reward, length + 1
                run.scale = max(run.scale, abs(reward))
                if length == self.cap and not (terminated or truncated):
                    truncated, run.cut_short = True, run.cut_short + 1
                next_action = 0 if terminated else agent.act(next_state)
                agent.observe(
                    Transition(
                        state, action, reward, next_state, next_action, terminated, truncated
                    )
                )
                state, action, done = next_state, next_action, terminated or truncated
            run.record(np.array([[total, length, np.nan]]))
        run.learned = agent.network

    def action_values(self, network: Any) -> np.ndarray | None:
        """The network's output in each state, if there are few enough to list."""
        if (
            isinstance(self.env.observation_space, gym.spaces.Discrete)
            and self.inputs <= MAX_STATES
        ):
            return _evaluate(network, np.eye(self.inputs, dtype=np.float32))
        return None

    def _flat(self, observation: Any) -> np.ndarray:
        flat = np.array(gym.spaces.flatten(self.env.observation_space, observation), np.float32)
        if not np.isfinite(flat).all():
            raise ValueError(f"the environment gave the observation {observation}, not finite")
        return flat

    def _network(self, run: Run) -> Any:
        if run.settings.network is not None:
            # Dropout would draw on torch's global generator, which the seed does not set.
            return copy.deepcopy(run.settings.network).eval()
        # The weights come from the run's generator, so torch's global one is left alone.
        layers = []
        sizes = self.inputs, HIDDEN_UNITS, HIDDEN_UNITS, self.actions
        for inputs, outputs in itertools.pairwise(sizes):
            layer = torch.nn.utils.skip_init(torch.nn.Linear, inputs, outputs, dtype=torch.float32)
            for weight in layer.parameters():
                drawn = run.rng.uniform(-1, 1, weight.shape) / inputs**0.5
                weight.detach().copy_(torch.from_numpy(drawn))
            layers += [layer, torch.nn.ReLU()]
        return torch.nn.Sequential(*layers[:-1])


def _evaluate(network: Any, states: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        q = network(torch.from_numpy(states).to(next(network.parameters())))
    return q.cpu().double().numpy()


class _Agent:
    """Acts, sums each step's next n rewards into a row, and learns from batches of rows."""

    def __init__(self, run: Run, network: Any, inputs: int, actions: int) -> None:
        self.run, self.settings, self.network, self.actions = run, run.settings, network, actions
        self.target = copy.deepcopy(network) if self.settings.target_every else network
        self.optimiser = torch.optim.Adam(network.parameters(), fused=True)
        self.window: deque[Transition] = deque()
        self.steps = self.rows = 0
        fields = {
            **dict.fromkeys(("states", "next_states"), np.dtype((np.float32, (inputs,)))),
            **dict.fromkeys(("actions", "next_actions", "steps"), np.dtype(np.int64)),
            "rewards": np.dtype(np.float32),
            "terminated": np.dtype(bool),
        }
        self.capacity = self.settings.replay or self.settings.batch_size
        self.memory = {name: np.zeros(self.capacity, dtype) for name, dtype in fields.items()}

    def act(self, state: np.ndarray) -> int:
        q = _evaluate(self.network, state[None])
        if q.shape != (1, self.actions):
            raise ValueError(f"the network gave shape {q.shape}; expected (1, {self.actions})")
        # An untrained network's output is as large as its input and its first weights make it.
        largest = np.abs(q).max()
        self.run.scale = max(
            self.run.scale, float(np.abs(state).max()), 0 if self.steps else largest
        )
        self.run.check_size(largest, self.steps - self.run.steps)
        epsilon = scheduled(self.settings.epsilon, self.steps / EXPLORATION_STEPS)
        return choose(q[None], 0, epsilon, self.run.rng.random())

    def observe(self, move: Transition) -> None:
        settings, done = self.settings, move.terminated or move.truncated
        self.steps += 1
        self.window.append(move)
        while len(self.window) == settings.n or (done and self.window):
            self._store(move)
            self.window.popleft()
            if not settings.replay and self.rows % self.capacity == 0:
                self._update(np.arange(self.capacity))
        held = min(self.rows, settings.replay)
        if held >= min(settings.batch_size, self.capacity) and self.steps % STEPS_PER_UPDATE == 0:
            self._update(self.run.rng.integers(held, size=settings.batch_size))
        if settings.target_every and self.steps % settings.target_every == 0:
            self.target.load_state_dict(self.network.state_dict())

    def _store(self, last: Transition) -> None:
        rewards = 0.0
        for move in reversed(self.window):
            rewards = return_step(move.reward, 0, rewards, self.settings.gamma, False, False)
        first = self.window[0]
        row = (first.state, last.next_state, first.action, last.next_action, len(self.window))
        for column, value in zip(
            self.memory.values(), (*row, rewards, last.terminated), strict=True
        ):
            column[self.rows % self.capacity] = value
        self.rows += 1

    def _update(self, rows: np.ndarray) -> None:
        batch: dict[str, Any] = {name: column[rows] for name, column in self.memory.items()}
        batch["gamma"] = self.settings.gamma
        if self.settings.method == "neural_sarsa":
            loss = neural.sarsa_loss(self.network, **batch)
        else:
            del batch["next_actions"]
            loss_of = neural.dqn_loss if self.settings.method == "dqn" else neural.double_dqn_loss
            loss = loss_of(self.network, target_network=self.target, **batch)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
