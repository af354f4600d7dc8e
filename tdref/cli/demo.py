"""`tdref demo`: check a faulty GAE and the corrected one, then watch a faulty Sarsa script."""

import argparse
import inspect
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.cli import MISMATCH, RIGHT, demo_sarsa
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.report import Watch
from tdref.oracle.watch.sandbox.process import Sandbox
from tdref.oracle.watch.sandbox.programs import ScriptProgram
from tdref.oracle.watch.session import watch_program

Array = NDArray[np.float32]
Flags = NDArray[np.bool_]

_SCRIPT = "sarsa.py"


def ppo_gae(
    rewards: Array, values: Array, last_value: Array, dones: Flags, gamma: float, lam: float
) -> Array:
    advantages = np.zeros_like(rewards)
    advantage, next_value = 0.0, last_value
    for t in reversed(range(len(rewards))):
        not_done = 1 - dones[t]
        delta = rewards[t] + gamma * next_value * not_done - values[t]
        advantages[t] = advantage = delta + gamma * lam * not_done * advantage
        next_value = values[t]
    return advantages


def corrected_gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Flags,
    truncated: Flags,
    gamma: float,
    lam: float,
) -> Array:
    advantages = np.zeros_like(rewards)
    advantage = 0.0
    for t in reversed(range(len(rewards))):
        delta = rewards[t] + (0 if terminated[t] else gamma * next_values[t]) - values[t]
        done = terminated[t] or truncated[t]
        advantages[t] = advantage = delta + (0 if done else gamma * lam * advantage)
    return advantages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    faulty, corrected = _report(ppo_gae), _report(corrected_gae)
    watched = _watch_sarsa()
    if arguments.json:
        reports = {"faulty": faulty, "corrected": corrected, "watched": watched}
        print(json.dumps({name: report.as_json() for name, report in reports.items()}))
    else:
        for heading, subject, report in (
            ("A GAE loop as many PPO scripts have it:", ppo_gae, faulty),
            (
                "The same loop, with `terminated` and `truncated` handled separately:",
                corrected_gae,
                corrected,
            ),
        ):
            print(f"{heading}\n\n{inspect.getsource(subject)}")
            print(f">>> tdref.check({subject.__name__}, against=tdref.gae)\n{report}\n")
        print(f"The training loop of {_SCRIPT}, a script with one bug:\n")
        print(f"{inspect.getsource(demo_sarsa.train)}\n$ tdref watch {_SCRIPT}\n{watched}")
    return RIGHT if corrected.passed and faulty.faults and watched.faults else MISMATCH


def _watch_sarsa() -> Watch:
    """The script writes no file, so it may run on a system that cannot confine it."""
    starting_folder = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(demo_sarsa.__file__, Path(folder, _SCRIPT))
        os.chdir(folder)
        try:
            sandbox = Sandbox(ScriptProgram(_SCRIPT))
            sandbox.unconfined = sandbox.missing_protection() is not None
            return watch_program(sandbox, WatchOptions(_SCRIPT))
        finally:
            os.chdir(starting_folder)


def _report(subject: Callable[..., Array]) -> tdref.Report:
    try:
        return tdref.check(subject, against=tdref.gae)
    except tdref.Mismatch as mismatch:
        return mismatch.report
