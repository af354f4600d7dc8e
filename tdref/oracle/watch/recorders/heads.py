"""Keeps the script's *heads*, which are the layers whose outputs are planted."""

from collections import deque

import numpy as np

from tdref.oracle.watch.planted import DISTRIBUTION_AMPLITUDE, FIRST_HEAD_SEED, Floats, Keys
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.trace import Head

_DUELING_TOLERANCE = 1e-5
# How many calls may lie between an actor's choice of actions and a critic's use of them.
_RECENT_BATCHES = 8


class HeadRegistry:
    def __init__(self, history: History) -> None:
        self._history = history
        self.heads: list[Head] = []
        self._batches_without_actions: deque[bytes] = deque(maxlen=_RECENT_BATCHES)

    def new_head(self, width: int) -> Head:
        head = Head(FIRST_HEAD_SEED + len(self.heads), width)
        num_actions = self._history.environment.num_actions
        if num_actions and width > 2 * num_actions and width % num_actions == 0:
            head.amplitude = DISTRIBUTION_AMPLITUDE
        self.heads.append(head)
        return head

    def note_call(self, head: Head, keys: Keys, actions: Floats | None) -> None:
        """Learn whether the head takes actions, and whether an actor has just chosen these."""
        if actions is None:
            head.takes_actions = False
            self._batches_without_actions.append(keys.tobytes())
        else:
            were_chosen = keys.tobytes() in self._batches_without_actions
            head.got_chosen_actions |= were_chosen
            head.got_unchosen_actions |= not were_chosen
            head.latest_keys, head.latest_actions = keys, actions


def is_state_value(added: Floats) -> bool:
    """Whether a module added the same number to each action's advantage, as dueling heads do."""
    return bool(added.any() and np.ptp(added, axis=1).max() <= _DUELING_TOLERANCE)
