"""Tabular learning beside MushroomRL, and the cost of a Sarsa(λ) step against table size.

Run `python -m tests.benchmarks.tabular`. MushroomRL 1.10.2 pins old versions of NumPy and torch but
runs on new ones, so install it with `--no-deps`, beside scikit-learn, pygame and OpenCV.
"""

import importlib.metadata
import importlib.util
import time

import gymnasium
import numpy as np

import tdref
from tdref.maths import tabular_loops
from tdref.maths.learner import METHODS, Rates, new_learner

ALPHA, EPSILON, GAMMA, LAM = 0.1, 0.1, 0.99, 0.8
EPISODES, RUNS = 2000, 100
PEERS = {
    "sarsa": "SARSA",
    "q_learning": "QLearning",
    "expected_sarsa": "ExpectedSARSA",
    "double_q_learning": "DoubleQLearning",
    "sarsa_lambda": "SARSALambda",
    "watkins_q_lambda": "QLambda",
}


def best_seconds(call, repeats=5):
    """The least processor time of several calls, and what the last one returned."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def tdref_rate(method):
    """Steps per second through `tdref.train`, with its set-up counted."""
    options = {"alpha": ALPHA, "epsilon": EPSILON, "gamma": GAMMA, "episodes": EPISODES}
    if "lambda" in method:
        options |= {"lam": LAM, "trace": "replacing"}
    seconds, result = best_seconds(
        lambda: tdref.train("CliffWalking-v1", method=method, runs=RUNS, progress=False, **options)
    )
    return result.steps / seconds


def mushroom_rate(method):
    """The same for one run of MushroomRL, on an environment that is a bare table look-up."""
    from mushroom_rl.algorithms import value
    from mushroom_rl.core import Core, Environment, MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter
    from mushroom_rl.utils.spaces import Discrete

    table = gymnasium.make("CliffWalking-v1").unwrapped.P

    class Cliff(Environment):
        steps = 0

        def reset(self, state=None):
            self.state = 36
            return np.array([self.state])

        def step(self, action):
            [(_, self.state, reward, terminated)] = table[self.state][action[0]]
            self.steps += 1
            return np.array([self.state]), reward, terminated, {}

    def run():
        np.random.seed(0)
        cliff = Cliff(MDPInfo(Discrete(48), Discrete(4), GAMMA, 10_000))
        traces = {"lambda_coeff": LAM, "trace": "replacing"} if "lambda" in method else {}
        kind = getattr(value, PEERS[method])
        agent = kind(cliff.info, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA), **traces)
        Core(agent, cliff).learn(n_episodes=EPISODES, n_steps_per_fit=1, quiet=True)
        return cliff.steps

    seconds, steps = best_seconds(run, repeats=2)
    return steps / seconds


def trace_step_nanoseconds(states, steps=1_000_000, length=50):
    """The compiled loop alone, on episodes of 50 steps among 100 states spread over the table."""
    rng = np.random.default_rng(0)
    path, actions = (
        rng.integers(100, size=steps + 1) * (states // 100),
        rng.integers(4, size=steps + 1),
    )
    ends = np.arange(1, steps + 1) % length == 0
    columns = tdref.Transition(
        path[:-1], actions[:-1], rng.normal(size=steps), path[1:], actions[1:], ends, ends
    )
    learner = new_learner(METHODS["sarsa_lambda"], np.zeros((1, states, 4)), 1, length)
    rates, coins = Rates(ALPHA, GAMMA, LAM, 0.0), np.zeros(steps, np.int64)
    seconds, _ = best_seconds(lambda: tabular_loops.replay(learner, rates, columns, coins))
    return seconds / steps * 1e9


def report():
    has_peer = importlib.util.find_spec("mushroom_rl") is not None
    version = importlib.metadata.version("mushroom-rl") if has_peer else "(not installed)"
    lines = [
        f"| Cliff walking, steps/s | tdref | MushroomRL {version} | Ratio |",
        "|---|--:|--:|--:|",
    ]
    for method in PEERS:
        ours, theirs = tdref_rate(method), mushroom_rate(method) if has_peer else None
        beside = f"{theirs:,.0f} | {ours / theirs:,.0f}×" if theirs else "– | –"
        lines.append(f"| `{method}` | {round(ours, -5):,.0f} | {beside} |")
    lines += ["", "| States in the table | Sarsa(λ), ns a step |", "|--:|--:|"]
    for states in (10**2, 10**4, 10**6):
        lines.append(f"| {states:,} | {trace_step_nanoseconds(states):.0f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(report())
