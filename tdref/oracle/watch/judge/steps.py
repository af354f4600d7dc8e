"""The recorded environment steps as flat arrays: one environment's steps after another's.

A *round* is a series of updates with no environment step between them: for PPO, all the epochs on
one rollout. A *key* is the checksum by which the recorders know a state. Here a state is an index
into the sorted array of all keys.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.watch.planted import Keys
from tdref.oracle.watch.trace import Trace

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
UNKNOWN = -1  # In place of a state or a step that could not be identified.


class Steps:
    """`input_of_state` replaces the keys of states that the script rescales before it uses them."""

    def __init__(self, trace: Trace, input_of_state: Mapping[int, int]) -> None:
        environments = sorted(trace.steps)
        logs = [trace.steps[environment] for environment in environments]
        used_logs = [log for log in logs if len(log)]

        def column(name: str) -> NDArray[np.generic]:
            return np.concatenate([log[name] for log in used_logs])

        keys = np.concatenate([column("state"), column("next_state")])
        if input_of_state:
            keys = np.array([input_of_state.get(key, key) for key in keys.tolist()])
        unique_keys, states = np.unique(keys, return_inverse=True)
        self.keys: Keys = unique_keys.astype(np.int64)
        self.states: Indices = states[: len(states) // 2]
        self.next_states: Indices = states[len(states) // 2 :]

        action_size = min(log["action"].shape[1] for log in used_logs)
        self.actions = np.concatenate([log["action"][:, :action_size] for log in used_logs])
        self.rewards = column("reward").astype(float)
        self.terminated = column("terminated").astype(bool)
        self.truncated = column("truncated").astype(bool)
        # `trace.step_dtype` explains these three.
        self.early_time_limit = column("early_time_limit").astype(bool)
        self.filler = column("filler").astype(bool)
        self.abandoned = column("abandoned").astype(bool)

        self.info = trace.environment
        lengths = [len(log) for log in logs]
        self.environment = np.repeat(np.arange(len(logs)), lengths)  # Of each step.
        self.stops = np.cumsum(lengths)  # Where each environment's steps end, and begin.
        self.starts = self.stops - lengths
        taken = [
            [each.get(environment, 0) for environment in environments] for each in trace.rounds
        ]
        # [round, environment]: the first step that had not been taken yet.
        self.round_stops = self.starts + np.array(taken, int).reshape(-1, len(logs))

    def __len__(self) -> int:
        return len(self.states)

    @property
    def round_count(self) -> int:
        return len(self.round_stops)

    @cached_property
    def ended(self) -> Flags:
        return self.terminated | self.truncated

    @cached_property
    def only_terminated(self) -> Flags:
        return self.terminated & ~self.truncated

    @cached_property
    def only_truncated(self) -> Flags:
        return self.truncated & ~self.terminated

    @cached_property
    def begins_episode(self) -> Flags:
        begins = np.roll(self.ended | self.filler, 1) & ~self.filler
        begins[self.starts[self.starts < self.stops]] = True
        return begins

    @cached_property
    def first_step_of_episode(self) -> Indices:
        """For each step. It identifies the step's episode."""
        return np.maximum.accumulate(np.where(self.begins_episode, np.arange(len(self)), 0))

    @cached_property
    def ends_rollout(self) -> Flags:
        """The steps that were the newest of their environment when a round began."""
        return np.isin(np.arange(len(self)) + 1, self.round_stops)

    @cached_property
    def begins_rollout(self) -> Flags:
        return np.isin(np.arange(len(self)), [*self.starts, *self.round_stops.ravel()])

    @cached_property
    def action_indices(self) -> Indices:
        """Each step's action, for discrete actions."""
        return np.nan_to_num(self.actions[:, :1].sum(axis=1)).astype(int)

    @cached_property
    def first_round(self) -> Indices:
        """The first round that could have trained on each step."""
        spans = zip(self.round_stops.T, self.starts, self.stops, strict=True)
        return np.concatenate(
            [
                np.searchsorted(stops, np.arange(start, stop), "right")
                for stops, start, stop in spans
            ]
        )

    def states_of(self, keys: Keys) -> Indices:
        """The state with each key, or `UNKNOWN`."""
        return positions_in_sorted(self.keys, keys)

    def steps_from(self, states: Indices, rounds: Indices) -> Indices:
        """The step that was taken in each state, or `UNKNOWN` if there are several or none.

        In on-policy training, it is enough that there is one such step in the row's own round.
        """
        in_whole_run = _position_if_unique(self.states, states)
        if not self.are_on_policy(states, rounds):
            return in_whole_run
        in_round = _position_if_unique(
            self._pair(self.states, self.first_round), self._pair(states, rounds)
        )
        return np.where(in_whole_run == UNKNOWN, in_round, in_whole_run)

    def are_on_policy(self, states: Indices, rounds: Indices) -> bool:
        """Whether each state was visited between the round before its own and its own."""
        visits = self._pair(self.states, self.first_round)
        return bool(np.isin(self._pair(states, rounds), visits).all())

    def describe(self, step: int | np.integer) -> str:
        """Such as "step 26 of environment 3 (truncated)"."""
        environment = self.environment[step]
        text = f"step {step - self.starts[environment]}"
        if len(self.starts) > 1:
            text += f" of environment {environment}"
        ends = [name for name in ("terminated", "truncated") if getattr(self, name)[step]]
        return f"{text} ({' and '.join(ends)})" if ends else text

    def _pair(self, states: Indices, rounds: Indices) -> Indices:
        """One number for each pair of a state and a round."""
        return states * (self.round_count + 1) + rounds


def positions_in_sorted(values: NDArray[np.integer], wanted: NDArray[np.integer]) -> Indices:
    """Where each wanted number stands among the sorted `values`, or `UNKNOWN`."""
    positions = np.searchsorted(values, wanted).clip(max=len(values) - 1)
    return np.where(values[positions] == wanted, positions, UNKNOWN)


def _position_if_unique(values: Indices, wanted: Indices) -> Indices:
    distinct, first_positions, counts = np.unique(values, return_index=True, return_counts=True)
    found = positions_in_sorted(distinct, wanted)
    return np.where((found != UNKNOWN) & (counts[found] == 1), first_positions[found], UNKNOWN)
