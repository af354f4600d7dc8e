"""Allows for a script that takes one step more than it trains on.

Such a script stores T + 1 steps, and uses the last only for the value of its state. Its sums then
stop one step before the newest, so that is where the judge must take each rollout to end.
"""

from dataclasses import replace

import numpy as np

from tdref.oracle.watch.planted import Keys
from tdref.oracle.watch.trace import Trace


def without_unused_last_steps(trace: Trace) -> Trace:
    keys_of_round: dict[int, list[Keys]] = {}
    for record in trace.records:
        keys_of_round.setdefault(record.round, []).append(record.keys)
    if not keys_of_round or not all(
        _leaves_out_last_steps(trace, number, np.concatenate(keys))
        for number, keys in keys_of_round.items()
    ):
        return trace
    rounds = [{name: max(length - 1, 0) for name, length in each.items()} for each in trace.rounds]
    return replace(trace, rounds=rounds)


def _leaves_out_last_steps(trace: Trace, number: int, trained_keys: Keys) -> bool:
    """Whether the round trains on every new step but each environment's last."""
    before = trace.rounds[number - 1] if number else {}
    last_steps = []
    for environment, log in trace.steps.items():
        new_steps = log[before.get(environment, 0) : trace.rounds[number].get(environment, 0)]
        is_trained = np.isin(new_steps["state"], trained_keys)
        if not is_trained.any():  # This environment may only evaluate the policy.
            continue
        if is_trained[-1] or not is_trained[:-1].all():
            return False
        last_steps.append(new_steps[-1])
    # A script that always leaves out an episode's last step has a fault.
    return any(not (step["terminated"] or step["truncated"]) for step in last_steps)
