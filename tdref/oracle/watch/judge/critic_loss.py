"""One loss of a critic, over all the updates that were recorded."""

from dataclasses import dataclass

from tdref.oracle.watch.judge.bootstraps import Bootstrap
from tdref.oracle.watch.judge.comparisons import TrainedRows
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head


@dataclass
class CriticLoss:
    critic: Head
    records: list[GradientRecord]  # One for each update.
    all_rows: TrainedRows
    is_compared: Flags  # Filler rows, and rows that only hold an output in place, are left out.
    bootstraps: list[Bootstrap]  # The ways in which its target might value the next state.

    @property
    def rows(self) -> TrainedRows:
        return self.all_rows[self.is_compared]

    @property
    def line(self) -> str:
        return self.records[0].line

    @property
    def has_value_targets(self) -> bool:
        return self.records[0].kind is GradientKind.VALUE_TARGETS

    @property
    def has_known_steps(self) -> bool:
        return bool((self.rows.steps != UNKNOWN).all())

    @property
    def has_known_state_values(self) -> bool:
        """Whether the critic is V(s), and each row's step is known."""
        return self.critic.width == 1 and not self.critic.takes_actions and self.has_known_steps
