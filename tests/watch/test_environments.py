"""A deep script through Gymnasium, the old `gym`, a notebook, and classes written by hand."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tdref.cli import main
from tdref.oracle.watch.recorders.environment_apis import is_step_result, read_step

pytestmark = pytest.mark.usefixtures("project")

TRAINING = """\
import numpy as np, torch

def train(env, time_limits_end, gamma=0.9):
    critic = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
    optimiser = torch.optim.SGD(critic.parameters(), lr=0.01)
    state = reset(env)
    for _ in range(200):
        rows = []
        for t in range(64):
            after, reward, terminated, truncated = step(env, t % 3 % 2)
            rows.append((state, reward, after, terminated or (truncated and time_limits_end)))
            state = reset(env) if terminated or truncated else after
        s, r, s2, end = (torch.tensor(np.array(x)).float() for x in zip(*rows))
        targets = r + gamma * (1 - end) * critic(s2)[:, 0].detach()
        optimiser.zero_grad()
        (critic(s)[:, 0] - targets).square().mean().backward()
        optimiser.step()

def reset(env):
    result = env.reset()
    return result[0] if isinstance(result, tuple) else result

def step(env, action):
    after, reward, done, *rest = env.step(action)
    if len(rest) == 2:
        return after, reward, done, rest[0]
    truncated = bool(rest) and rest[0].get("TimeLimit.truncated", False)
    return after, reward, done and not truncated, truncated
"""
ON_CART_POLE = """\
import {library} as gym
env = gym.make("CartPole-v1", max_episode_steps=30)
env.reset(seed=0)
train(env, time_limits_end={bug})
"""
BY_HAND = """\
class Drift:
    n_actions = 2
    def reset(self):
        self.x = np.random.rand(4)
        return self.x
    def step(self, action):
        self.x = self.x + np.random.rand(4) / 20
        return self.x, 1.0, self.x.sum() > 5, {extras}

class Counter:  # A wrapper, and so not the environment.
    def __init__(self, env):
        self.env = env
    def reset(self):
        return self.env.reset()
    def step(self, action):
        return self.env.step(action)

train(Counter(Drift()), time_limits_end={bug})
"""


def report_on(name, *cells, capsys):
    """The text of the report, without the names of the file and of the line."""
    if name.endswith(".ipynb"):
        nbformat.write(new_notebook(cells=list(map(new_code_cell, cells))), name)
    else:
        Path(name).write_text("".join(cells))
    main(["watch", "--json", name])
    report = json.loads(capsys.readouterr().out)
    return report | {"text": report["text"].replace("[cell 1]", "").replace(name, "script")}


@pytest.fixture(scope="module", params=["0.25.2", "0.26.2"], ids=["4 values", "5 values"])
def old_gym(request, tmp_path_factory):
    """The two APIs need two versions, and other libraries act differently once `gym` is there."""
    folder = tmp_path_factory.mktemp("gym")
    install = ["install", "--quiet", "--no-deps", "--target", folder, f"gym=={request.param}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder


@pytest.mark.peers
@pytest.mark.parametrize("bug", [False, True])
def test_the_old_gym_gives_the_same_report(bug, old_gym, monkeypatch, capsys):
    monkeypatch.syspath_prepend(old_gym)
    new, old = (
        report_on("train.py", TRAINING, ON_CART_POLE.format(library=name, bug=bug), capsys=capsys)
        for name in ("gymnasium", "gym")
    )
    assert new["faults"] == (["truncation-as-termination"] if bug else []) and not new["doubts"]
    assert old == new


@pytest.mark.slow
def test_a_notebook_gives_the_same_report(capsys):
    cells = TRAINING, ON_CART_POLE.format(library="gymnasium", bug=True)
    script, notebook = (report_on(name, *cells, capsys=capsys) for name in ("a.py", "a.ipynb"))
    assert script["faults"] == ["truncation-as-termination"]
    assert notebook["text"] == script["text"]


@pytest.mark.slow
def test_each_deep_agent_of_a_notebook_is_judged(capsys):
    right, wrong = (ON_CART_POLE.format(library="gymnasium", bug=bug) for bug in (False, True))
    report = report_on("a.ipynb", TRAINING, right, wrong, capsys=capsys)
    assert [agent["verdict"] for agent in report["agents"]] == ["pass", "mismatch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extras", "bug", "verdict"),
    [("", True, "pass"), ("{}", True, "pass"), ("False, {}", True, "mismatch")],
    ids=["3 values", "4 values", "5 values"],
)
def test_a_class_written_by_hand(extras, bug, verdict, capsys):
    """With one flag there are no time limits, so it does no harm to take them for terminations."""
    report = report_on("train.py", TRAINING, BY_HAND.format(extras=extras, bug=bug), capsys=capsys)
    assert report["verdict"] == verdict, report["text"]
    assert ("returns one flag" in " ".join(report["not_covered"])) == (verdict == "pass")


@pytest.mark.parametrize(
    ("result", "flags"),
    [
        ((0, 1.0, True), (True, False)),
        ((0, 1.0, True, {"TimeLimit.truncated": True}), (False, True)),
        ((0, 1.0, True, None), (True, False)),
        ((0, 1.0, False, True), (False, True)),
        ((0, 1.0, True, True, {}), (True, True)),
    ],
)
def test_each_form_of_step_is_read_and_written_back(result, flags):
    outcome = read_step(result)
    assert is_step_result(result) and (outcome.terminated, outcome.truncated) == flags
    assert outcome.in_original_form() == result


@pytest.mark.parametrize("result", [None, (1, 2), (0, [1.0], [False], {}), (0.1, 0.2, 0.3)])
def test_the_step_of_an_agent_or_a_vector_is_no_environments(result):
    assert not is_step_result(result)
