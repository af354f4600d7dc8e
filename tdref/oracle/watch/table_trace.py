"""What the recorders saw of a tabular script, as plain data. It is all that its judge gets.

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
    # tdref added this end, and the real environment has none like it. It is no evidence of a fault.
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
    """A container of numbers that changed as a table of values does."""

    name: str  # As the script knows it, such as "self.q".
    initial: Floats  # An array keeps its shape. A dictionary is flat, in the order of `keys`.
    keys: list[tuple[Label, ...]] | None  # For a dictionary, the keys that lead to each cell.
    default: float  # What a dictionary's missing entries are taken to be.
    resolution: float  # The machine epsilon of its dtype.
    # By episode and step: what changed after that step, and before the script's next one.
    changes: dict[int, dict[int, Changes]]
    numbers: ScriptNumbers


@dataclass(eq=False)
class TableTrace:
    episodes: list[Episode]
    tables: list[RecordedTable]
    steps_taken: int  # Including those that were not recorded.
    # Whether the script stepped several environments in turn, so that episodes overlap.
    has_parallel_episodes: bool
    other_library: str | None  # An imported library of networks that tdref cannot follow.
    stopped_at: str | None  # Where tdref stopped the script. None if it ended by itself.
    crash: Crash | None  # One that came after a table had been recorded in full.
