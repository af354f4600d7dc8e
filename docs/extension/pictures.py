"""The pictures. Every number in them comes from running tdref. A docstring is a caption."""

from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

import tdref
from proofs import sides
from proofs.evaluate import Valuation
from proofs.theorems import bias, notation
from proofs.theorems.mean_advantage import mean_of_gae
from tdref.maths.learner import TRACES
from tdref.training import exact
from tdref.training.random_walk import RandomWalk, rms_error

NewAxes: TypeAlias = Callable[..., Any]


def mixture_weights(lam: float, steps: int) -> np.ndarray:
    """Without rewards, the k-step return is the k-th next value. So probe with one at a time."""
    probes = np.eye(steps)
    return tdref.lambda_returns(0 * probes, next_values=probes, gamma=1, lam=lam, time_axis=0)[0]


def lambda_weights(new_axes: NewAxes) -> None:
    """The weight of each k-step advantage in GAE, with ten steps of data left. The longest one
    takes all the weight that the shorter ones leave, so the bars always sum to 1."""
    for lam in (0.5, 0.8, 0.95):
        k, weights = np.arange(1, 11), mixture_weights(lam, 10)
        axes = new_axes(title=f"λ = {lam}", xlabel="k", ylabel="weight", xticks=k, ylim=(0, 0.7))
        bars = axes.bar(k, weights, color=["C0"] * 9 + ["C1"])
        axes.bar_label(bars, fmt="%.2f", fontsize=8)


def episode_ends(new_axes: NewAxes) -> None:
    """One rollout whose first episode ends at row 2, with γ = 1. A termination stops the sum. A
    truncation stops it too, but first adds the value of the final observation."""
    rewards, next_values = np.ones(5), np.array([10.0, 10, 10, 10, 10])
    for flag in ("terminated", "truncated"):
        flags: dict[str, Any] = {flag: np.arange(5) == 2}
        returns = tdref.discounted_returns(rewards, next_values=next_values, gamma=1, **flags)
        axes = new_axes(title=f"Row 2 is {flag}", xlim=(-1.25, 6.4), ylim=(-1.9, 1.3))
        axes.figure.set_figheight(1.7)
        axes.set_axis_off()
        centred = {"ha": "center", "va": "center"}
        for height, name in ((0.9, "row"), (0.42, "reward"), (-1.45, "return")):
            axes.text(-1.25, height, name, va="center")
        for t, x in enumerate((0, 1, 2, 4, 5)):
            colour = "C0" if t <= 2 else "C2"
            arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 5, "shrinkB": 5}
            axes.annotate("", (x + 1, 0), (x, 0), arrowprops=arrow)
            axes.plot(x, 0, "o", color=colour, markersize=8)
            axes.text(x + 0.5, 0.9, t, **centred)
            axes.text(x + 0.5, 0.42, f"{rewards[t]:g}", **centred)
            axes.text(x + 0.5, -1.45, f"{returns[t]:g}", color=colour, weight="bold", **centred)
        for x, t in ((3, 2), (6, 4)):
            is_terminal = t == 2 and flag == "terminated"
            marker = {"marker": "s"} if is_terminal else {"marker": "o", "fillstyle": "none"}
            axes.plot(x, 0, color="C1", markersize=8, **marker)
            value = "no value" if is_terminal else f"V′ = {next_values[t]:g}"
            axes.text(x, -0.6, value, color="C1", **centred)
        axes.text(4, -0.6, "reset", color="C2", **centred)


def traces_over_time(trace: str, path: list[tuple[int, int]]) -> list[float]:
    """The first pair's trace at each step: how far that pair moves when δ and α are 1."""
    steps = [tdref.Transition(*pair, 0, *after) for pair, after in pairwise(path)]
    rates: dict[str, Any] = {"alpha": 1, "gamma": 1, "lam": 0.8, "trace": trace}
    paid = ([*steps[:t], step._replace(reward=1)] for t, step in enumerate(steps))
    return [tdref.sarsa_lambda(np.zeros((2, 2)), transitions=p, **rates)[path[0]] for p in paid]


def trace_kinds(new_axes: NewAxes) -> None:
    """The trace of one state-action pair at γλ = 0.8. The pair is visited at steps 0, 2 and 3. At
    step 7 the agent is in the same state, and takes another action."""
    path = [(0, 0) if t in (0, 2, 3) else (0, 1) if t == 7 else (1, 0) for t in range(13)]
    for k, trace in enumerate(TRACES):
        axes = new_axes(title=trace, xlabel="step", ylabel="trace", ylim=(0, 2.5), xticks=range(12))
        axes.bar(range(12), traces_over_time(trace, path), color=f"C{k}")
        axes.axhline(1, color="black", linewidth=0.5, linestyle=":")


def bias_bound(gamma: float, lam: float, largest_error: float, steps: int) -> float:
    """The right side of the proved bound."""
    given = {notation.gamma: gamma, notation.lam: lam, bias.largest_error: largest_error}
    model = Valuation({name: Fraction(value) for name, value in given.items()})
    return float(model(sides(mean_of_gae["The bias"].claim)[2], {notation.N: steps}))


def bias_and_variance(new_axes: NewAxes) -> None:
    """GAE's estimate of the advantage of a first step to the right, in a random walk over five
    states with γ = 0.9, from 10,000 episodes. With a true critic there is no bias, and λ adds only
    noise. With a poor one, λ trades the bias for noise. The dotted line is the proved bound on the
    bias. The measured bias is a mean of samples, so it can be off by about 0.01."""
    walk, policy, gamma = RandomWalk(5), np.full((7, 2), 0.5), 0.9
    values = exact.state_values(walk, policy=policy, gamma=gamma)
    # In the middle the true value is 0, so neither critic errs in the first state.
    truth = exact.action_values(walk, policy=policy, gamma=gamma)[walk.start, 1]

    outcomes = np.array([[walk.P[state][action][0] for action in (0, 1)] for state in range(7)])
    actions = np.random.default_rng(0).integers(2, size=(120, 10_000))
    actions[0] = 1
    states = np.full((121, 10_000), walk.start)
    for t, action in enumerate(actions):
        states[t + 1] = outcomes[states[t], action, 1]
    _, _, rewards, terminated = np.moveaxis(outcomes[states[:-1], actions], -1, 0).copy()

    lams = np.linspace(0, 1, 21)
    for title, critic in (("A true critic", values), ("A critic that says 0", 0 * values)):
        rollout = {"values": critic[states[:-1]], "next_values": critic[states[1:]]}
        rollout |= {"terminated": terminated, "gamma": gamma, "time_axis": 0}
        errors = np.array([tdref.gae(rewards, lam=lam, **rollout)[0] - truth for lam in lams])
        axes = new_axes(title=title, xlabel="λ", xlim=(0, 1), ylim=(-0.02, 1.05))
        axes.plot(lams, abs(errors.mean(1)), label="size of the bias")
        bounds = [bias_bound(gamma, lam, abs(critic - values).max(), len(actions)) for lam in lams]
        axes.plot(lams, bounds, ":", color="C0", label="proved bound on the bias")
        axes.plot(lams, errors.std(1), label="standard deviation")
        axes.plot(lams, np.sqrt((errors**2).mean(1)), "--", label="RMS error")
        axes.legend()


def cliff_walking(new_axes: NewAxes) -> None:
    """CliffWalking-v1 with γ = 1, α = 0.5 and ε = 0.1, over 500 runs. Q-learning finds the shortest
    path, and falls off it while exploring. Sarsa allows for its own exploring, keeps away from the
    edge and earns more. Each path is greedy for the mean of the runs' tables."""
    curves = new_axes(title="Return while learning", xlabel="episode", ylim=(-100, 0))
    paths = new_axes(title="Greedy paths", aspect="equal", ylim=(3.6, -0.6), xlim=(-0.6, 11.6))
    paths.set_axis_off()
    options: dict[str, Any] = {"gamma": 1, "alpha": 0.5, "epsilon": 0.1, "progress": False}
    for k, (method, label) in enumerate((("sarsa", "Sarsa"), ("q_learning", "Q-learning"))):
        result = tdref.train("CliffWalking-v1", method=method, episodes=500, runs=500, **options)
        curves.plot(np.arange(1, 501), result.returns, label=label, linewidth=1)
        assert result.grid is not None
        letters, moves = result.grid
        greedy = np.mean(result.learned, 0).argmax(1).reshape(letters.shape)
        path = [np.argwhere(letters == "S")[0]]
        while letters[tuple(path[-1])] != "G" and len(path) < letters.size:
            path.append(path[-1] + moves[greedy[tuple(path[-1])]])
        paths.plot(*(np.array(path[::-1]).T[::-1] + 0.12 * (2 * k - 1)), linewidth=2)
    curves.legend(loc="lower right")
    for (row, column), letter in np.ndenumerate(letters):
        shade = 0.35 if letter == "H" else 0.07
        paths.bar(column, 0.92, 0.92, row - 0.46, color="black", alpha=shade)
    for column, name in ((0, "start"), (5.5, "the cliff"), (11, "goal")):
        paths.text(column, 3.7, name, ha="center", va="top")


def random_walk(new_axes: NewAxes) -> None:
    """The 19-state random walk: the RMS error of the values, as a mean over the first 10 episodes
    and 100 runs. A middling λ learns fastest. Accumulating traces diverge when α and λ are both
    large, and true online TD(λ) does not."""
    alphas = np.linspace(0, 1, 21)
    for method, title in (("td_lambda", "TD(λ)"), ("true_online_td_lambda", "True online TD(λ)")):
        axes = new_axes(title=title, xlabel="α", ylabel="RMS error", xlim=(0, 1), ylim=(0.17, 0.56))
        for lam in (0, 0.4, 0.8, 0.9, 0.975):
            errors = [min(rms_error(method, alpha=alpha, lam=lam), 2) for alpha in alphas]
            axes.plot(alphas, errors, label=f"λ = {lam}")
        axes.legend(loc="lower center", ncols=3, columnspacing=1, handlelength=1.2, borderpad=0)
