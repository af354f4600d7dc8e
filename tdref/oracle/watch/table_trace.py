"""What `tdref watch` saw of a tabular script, as plain data.

The script runs in a child process, where hooks (the *recorders*) note its steps and the changes to
its tables. The *judge*, in the parent process, gets only this trace, and decides from it whether
the updates are right.

Mistakes often show only at an episode's end, and real ends may be rare. So tdref ends some episodes
early, by setting `terminated` or `truncated` in what `step` returns (see `TableSchedule`).

A *label* is an observation, an action or a dictionary's key, converted to numbers, strings and
tuples. A *cell* is one number of a table, identified by its position in the flattened table.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.sandbox.messages import Crash
from tdref.oracle.watch.trace import ScriptNumbers

Label = Hashable
Changes = dict[int, float]  # The new value of each cell that changed.


class TableStep(NamedTuple):
    observation: Label
    action: Label
    reward: float
    next_observation: Label
    terminated: bool
    truncated: bool
    # tdref added a termination where the environment goes on, or a time limit where it has none.
    # Right code need not handle such an end, so it is no evidence of a fault.
    is_artificial_end: bool
    legal_next_actions: tuple[bool, ...] | None  # From `info["action_mask"]`.


@dataclass
class Episode:
    steps: list[TableStep] = field(default_factory=list)
    line: str = ""  # Where the script calls `step`.
    time_limit: int | None = None
    has_truncated_flag: bool = True  # If not, `terminated` may also stand for a time limit.
    is_finished: bool = False  # Whether the script went on to another episode, or ended.


@dataclass(eq=False)
class RecordedTable:
    """An array, list or dictionary of the script that seems to hold its learned values.

    It holds fractions (unlike counts), has a cell that changed more than once (unlike a log), and
    mostly changes only in part (unlike the weights of a model).
    """

    name: str  # As the script knows it, such as "self.q".
    initial: Floats  # An array keeps its shape. A dictionary is flat, in the order of `keys`.
    keys: list[tuple[Label, ...]] | None  # For a dictionary, the keys that lead to each cell.
    default: float  # What a dictionary's missing entries are taken to be.
    resolution: float  # The machine epsilon of its dtype.
    # By episode and step: what changed after that step, and before the script's next one.
    changes: dict[int, dict[int, Changes]]
    numbers: ScriptNumbers  # The script's variables and literals, among which γ, λ and α are found.


@dataclass(eq=False)
class TableTrace:
    episodes: list[Episode]
    tables: list[RecordedTable]
    steps_taken: int  # Including those that were not recorded.
    # Whether the script stepped several environments in turn, so that episodes overlap.
    has_parallel_episodes: bool
    other_library: str | None  # An imported library of networks that tdref cannot follow.
    stopped_at: str | None  # Where tdref stopped the script. None if it ended by itself.
    # A crash that came after tdref had finished following a table. An earlier one leaves no trace.
    crash: Crash | None
