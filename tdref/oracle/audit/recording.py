"""One reading of a saved rollout: the reference's arguments, and what they leave unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tdref.oracle.audit.layout import Layout
from tdref.oracle.audit.loading import FLAGS, Saved
from tdref.oracle.diagnose.hypotheses import Fault
from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.families.base import Reference
from tdref.oracle.plan import Change
from tdref.oracle.references import REFERENCES

CRITIC = ("values", "values_with_last", "next_values")
LAST_END = {*FLAGS, "last_done", "cu_seqlens"} - {"truncated", "episode_starts"}


@dataclass(frozen=True, eq=False)
class Recording:
    """Arrays are [time, column], in their saved dtypes."""

    saved: Saved
    layout: Layout
    held: frozenset[str]  # The names that it was read from.
    rows: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    kept: np.ndarray  # The rows that count.
    unknown: np.ndarray  # Where `next_values` is a placeholder for a number that was not saved.
    unkinded: np.ndarray  # Where `terminated` is a placeholder for an end of either kind.
    scalars: dict[str, Any]  # γ and λ, if given. Of a λ that varies, and is in `rows`, the largest.
    epsilon: float  # The precision that it is judged at.
    scale: float  # The size of its larger numbers, outliers apart.
    floor: float = 0.0  # Room for numbers that were rounded at a size that they do not show.
    up_to: tuple[str, ...] = ()  # Which of a "gain" and an "offset" the scaled output has.
    returns_style: Change | None = None  # How `returns` differs from advantages plus values.
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()  # What a reading takes for granted, if it is not the plain one.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.kept.shape

    @property
    def is_tokens(self) -> bool:
        return "mask" in self.rows

    @property
    def reference(self) -> Reference:
        return REFERENCES["token_gae" if self.is_tokens else "gae"]

    @property
    def faults(self) -> Mapping[str, Fault]:
        """Those that these arrays could be named for."""
        faults, has_critic = self.reference.faults, self.held & {*CRITIC, "td_errors"}
        if self.is_tokens:
            others = {} if has_critic else REFERENCES["token_returns"].faults
            return {**faults, **{k: others[k] for k in others if k not in faults}}
        name = "gae" if has_critic else "discounted_returns"
        shown = REFERENCES["gae_from_td_errors" if "td_errors" in self.held else name].faults
        return {k: faults[k] for k in faults if k in shown}

    @property
    def free(self) -> list[str]:
        """The numbers to fit."""
        return [*(name for name in ("gamma", "lam") if name not in self.scalars), *self.up_to]

    @property
    def scaled(self) -> str:
        """The output that may be normalised."""
        return "normalized_advantages" if "normalized_advantages" in self.outputs else "advantages"

    @cached_property
    def ends(self) -> np.ndarray:
        return self.rows["terminated"] | self.rows["truncated"]

    @cached_property
    def time_limits(self) -> np.ndarray:
        return self.rows["truncated"] & ~self.rows["terminated"]

    @cached_property
    def episode_lengths(self) -> tuple[np.ndarray, int]:
        """The lengths of the episodes that lie between two ends, and the longest run of rows."""
        steps, columns = self.shape
        ends = np.flatnonzero(self.ends.T)
        whole = np.diff(ends)[np.diff(ends // steps) == 0]
        cuts = np.sort(np.concatenate([ends, np.arange(columns + 1) * steps - 1]))
        return whole, int(np.diff(cuts).max())

    @cached_property
    def has_integer_rewards(self) -> bool:
        return bool((self.rows["rewards"][self.time_limits] % 1 == 0).all())

    @cached_property
    def may_have_fillers(self) -> bool:
        """Under next-step autoreset, an unpaid row follows each end, and holds the final value."""
        return not self.rows["rewards"][1:][self.ends[:-1]].any()
