"""Decides when a policy counts as changed, so that PPO's ratio differs from 1.

A policy is changed from an optimiser's step that would have moved it, until the environments next
step. Its logits or log-probabilities are then moved in some states, by `planted_policy_change`.
"""

from collections.abc import Iterable

from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.states import StateBatch
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head


class PolicyChanges:
    def __init__(self, history: History) -> None:
        self._history = history
        self._critics: set[Head] = set()
        self._step_count_at_change: dict[Head, int] = {}

    def note_step(self, head: Head, applied: list[GradientRecord]) -> None:
        kinds = {record.kind for record in applied}
        if GradientKind.POLICY_WEIGHTS in kinds:
            self._step_count_at_change[head] = self._history.step_count
        if GradientKind.VALUE_TARGETS in kinds:
            self._critics.add(head)

    def is_changed(self, head: Head | None, batch: StateBatch | None) -> bool:
        if head is None or self._step_count_at_change.get(head) != self._history.step_count:
            return False
        current_states = {log.state for log in self._history.logs.values()}
        if batch is None or batch.is_unknown or current_states.issuperset(batch.keys):
            return False  # It is choosing the first action of the next rollout.
        # The target of an action value may read the policy, and must not change within a round.
        if not self._critics and len(self._history.rounds) == 1:
            return False  # The actor may be updated first, before any critic is known.
        return not any(critic.width > 1 or critic.takes_actions for critic in self._critics)

    def latest_policy(self, called: Iterable[Head], width: int) -> Head | None:
        """Of the heads that were called, oldest first, the latest that may be such a policy."""
        policies = [head for head in called if head.width == width and head not in self._critics]
        return policies[-1] if policies else None
