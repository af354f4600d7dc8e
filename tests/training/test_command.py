"""`tdref train`, and its pictures."""

import json

import gymnasium as gym
import numpy as np
import pytest

import tdref
from tdref.cli import main
from tdref.training import plot


def test_json_holds_the_same_returns_as_python(capsys):
    line = "train FrozenLake-v1 --method sarsa --alpha 0.5:0.1 --n 2 --episodes 300 --runs 3 --json"
    assert main([*line.split(), "--env-options", '{"is_slippery": false}']) == 0
    out, err = capsys.readouterr()
    summary, env = json.loads(out), gym.make("FrozenLake-v1", is_slippery=False)
    result = tdref.train(env, method="sarsa", alpha=(0.5, 0.1), n=2, episodes=300, runs=3)
    assert summary["returns"] == result.returns.tolist()
    assert summary["optimal_value"] == pytest.approx(0.99**5)
    assert (summary["compiled"], err) == (True, "")


def test_json_stays_strict_when_the_greedy_policy_never_finishes(capsys):
    result = tdref.train("CliffWalking-v1", method="sarsa", gamma=1, episodes=1, max_steps=9)
    result.q[:, 3] = 1  # Always left, into the wall.
    assert result.start_values()[0] == -np.inf
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tdref.training.train.train", lambda env, **options: result)
        main(["train", "CliffWalking-v1", "--method", "sarsa", "--json"])
    assert json.loads(capsys.readouterr().out)["greedy_value"] is None


def test_text_and_a_plot(tmp_path, capsys):
    path = tmp_path / "walk.png"
    assert main(["train", "tdref/RandomWalk-v0", "--method", "td_lambda", "--plot", str(path)]) == 0
    assert "RMS error: 0.0" in capsys.readouterr().out
    assert path.read_bytes().startswith(b"\x89PNG")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--plot", "missing/curve.png"], "cannot write the plot"),
        (["--plot", "curve.txt"], "needs an ending"),
        (["--env-options", "[]"], "expected a JSON object"),
        ([], "use the method dqn"),
    ],
)
def test_bad_usage_is_refused_before_training(extra, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "CartPole-v1", "--method", "sarsa", *extra]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options"), [("CliffWalking-v1", {}), ("FrozenLake-v1", {"is_slippery": False})]
)
def test_each_arrow_points_where_its_action_leads(name, options):
    env = gym.make(name, **options)
    result = tdref.train(env, method="q_learning", episodes=1)
    columns = result.grid.letters.shape[1]
    for action in range(4):
        result.q[:] = np.arange(4) == action
        [arrows] = plot.figure_of(result).axes[1].collections
        [at] = np.flatnonzero((arrows.X == 2) & (arrows.Y == 1))
        leads_to = env.unwrapped.P[columns + 2][action][0][1]
        assert (1 + arrows.V[at], 2 + arrows.U[at]) == divmod(leads_to, columns)


def test_a_failed_write_leaves_the_old_picture(tmp_path):
    class FullDisk:
        def savefig(self, path, **options):
            path.write_text("half")
            raise OSError("no space left")

    path = tmp_path / "curve.svg"
    path.write_text("old")
    with pytest.raises(OSError, match="no space"):
        plot.save(FullDisk(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
