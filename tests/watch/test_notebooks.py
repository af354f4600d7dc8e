"""`tdref watch` on notebooks."""

import json
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tdref.cli import main

CORRIDOR = """\
%matplotlib inline
!touch made_by_the_shell
pip install a-package-that-does-not-exist
import os, random
import numpy as np

class Corridor:
    def reset(self):
        self.position = 0
        return self.position
    def step(self, action):
        self.position = max(self.position + 2 * action - 1, 0)
        return self.position, -1, self.position == 4, {}

def train(value, episodes, alpha=0.5, gamma=0.9):
    env, q = Corridor(), np.zeros((5, 2))
    for _ in range(episodes):
        state, done, action = env.reset(), False, 0
        while not done:
            after, reward, done, _ = env.step(action)
            next_action = random.randrange(2)
            target = reward + gamma * value(q[after], action, next_action)
            q[state, action] += alpha * (target - q[state, action])
            state, action = after, next_action
    return q
"""
SHELL_CELL = "%%bash\ntouch made_by_the_shell"
NO_SHELL_RAN = "assert not os.path.exists('made_by_the_shell')"
Q_LEARNING = "%%time\nq = train(lambda row, action, next_action: row.max(), {episodes})"
STALE_SARSA = "%time sarsa = train(lambda row, action, next_action: row[action], 300)"


def write_notebook(*sources, path="lesson.ipynb"):
    cells = [new_markdown_cell("# A lesson"), *map(new_code_cell, sources)]
    nbformat.write(new_notebook(cells=cells), path)


def watch(capsys, *words):
    status = main(["watch", "--json", *words])
    return status, json.loads(capsys.readouterr().out)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("episodes", [300, pytest.param(10**9, marks=pytest.mark.slow)])
def test_each_agent_is_judged_and_no_shell_line_runs(episodes, capsys):
    first = Q_LEARNING.format(episodes=episodes)
    write_notebook(CORRIDOR, SHELL_CELL, NO_SHELL_RAN, first, "display(q)", STALE_SARSA)
    status, report = watch(capsys, "lesson.ipynb")
    agents = [(each["reference"], each["faults"]) for each in report["agents"]]
    assert status == 1 and agents == [("q_learning", []), ("sarsa", ["next-action-stale"])]
    assert report["line"] == "lesson.ipynb[cell 1]:20"


@pytest.mark.slow
def test_a_notebook_runs_in_its_own_folder_and_may_write_modules(capsys):
    Path("week1").mkdir()
    Path("week1/episodes.txt").write_text("300")
    cells = ["%%writefile settings.py\nN = int(open('episodes.txt').read())", "import settings"]
    write_notebook(CORRIDOR, *cells, Q_LEARNING.format(episodes="settings.N"), path="week1/a.ipynb")
    assert watch(capsys, "week1/a.ipynb")[0] == 0
    assert not Path("week1/settings.py").exists()


@pytest.mark.slow
def test_a_crash_names_its_cell(capsys):
    write_notebook("x = 1", "\ny = 2\nx / 0")
    status, report = watch(capsys, "lesson.ipynb")
    assert status == 3 and "at lesson.ipynb[cell 2]:3" in report["doubts"][0]["reason"]


UNKNOWN_CELL = {"cell_type": "Code", "source": "x = 1", "metadata": {}}
DAMAGED = json.dumps({"nbformat": 4, "metadata": {}, "cells": [UNKNOWN_CELL]})


@pytest.mark.parametrize("text", ["", "{", "[]", '{"nbformat": 4}', '{"nbformat": 99}', DAMAGED])
def test_a_broken_notebook_is_bad_usage(text, capsys):
    Path("lesson.ipynb").write_text(text)
    status, output = watch(capsys, "lesson.ipynb")
    assert status == 2 and "cannot be read as a Jupyter notebook" in output["error"]


def test_a_notebook_takes_no_arguments(capsys):
    write_notebook("x = 1")
    status, output = watch(capsys, "lesson.ipynb", "--gamma", "0.9")
    assert status == 2 and "before the notebook's name" in output["error"]
