"""`tdref demo`: check a GAE with a common fault, then the corrected one."""

import argparse
import inspect
import json
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.cli import MISMATCH, RIGHT

Array = NDArray[np.float32]
Flags = NDArray[np.bool_]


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
    if arguments.json:
        print(json.dumps({"faulty": faulty.as_json(), "corrected": corrected.as_json()}))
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
    return RIGHT if corrected.passed and not faulty.passed else MISMATCH


def _report(subject: Callable[..., Array]) -> tdref.Report:
    try:
        return tdref.check(subject, against=tdref.gae)
    except tdref.Mismatch as mismatch:
        return mismatch.report
