"""A saved rollout, converted to the inputs of GAE, with a record of what was not saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tdref.oracle.audit.kl_faults import KL_FAULTS, KL_PENALTY
from tdref.oracle.audit.layout import Layout
from tdref.oracle.audit.loading import FLAGS, SavedRollout
from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.fit import RATES
from tdref.oracle.diagnose.hypotheses import Fault
from tdref.oracle.families.base import Reference
from tdref.oracle.plan import Change
from tdref.oracle.references import REFERENCES

# The arrays that show that the run has a critic.
CRITIC_NAMES = {"values", "values_with_last", "next_values", "td_errors"}
# The arrays that say whether the last row ended an episode.
LAST_END_NAMES = {*FLAGS, "last_done", "cu_seqlens"} - {"truncated", "episode_starts"}
# This fault changes no formula, so it is not among a rollout's `faults`. It can be declared.
AUTORESET_ROWS = "autoreset-filler-row"


@dataclass(frozen=True, eq=False)
class ParsedRollout:
    """One interpretation of a saved rollout.

    Arrays are [time, column], where a column is one environment or sequence. A row is one entry
    of such an array: one timestep of one column.

    Attributes:
        saved: What it was parsed from.
        layout: The shape that the arrays were saved in.
        names: The names of the saved arrays that it uses.
        inputs: `rewards`, `values`, `next_values`, `terminated` and `truncated`. Tokens also have
            a `mask`, and any KL penalty. `lam` is here if it differs between rows.
        outputs: The saved results to test: advantages, returns or both.
        kept: The rows that are not masked out.
        missing_bootstrap: The rows whose next value was not saved. `next_values` holds a
            placeholder there.
        unknown_end: The episode ends that may be terminations or time limits. `terminated` is
            true there, as a placeholder.
        rates: "gamma" and "lam", if they were given. If λ differs between rows, the largest.
            One that is missing here is fitted to the rows.
        epsilon: The machine epsilon that errors are judged by.
        magnitude: The size of the larger rewards and values, without outliers.
        last_value: Each column's value after its last row, if that was saved apart.
        has_second_critic: Whether the user says that `next_values` is from another network.
        noise_floor: An extra allowance, for rounding that happened outside the saved arrays.
        fitted_scaling: Which of "gain" and "offset" to fit, if the advantages are normalised:
            `saved = gain * true + offset`.
        returns_style: How `returns` is computed, if it is not advantages plus values.
        notes: What the report should say about this interpretation.
        doubts: What this interpretation guesses. With any of these, it cannot pass.
    """

    saved: SavedRollout
    layout: Layout
    names: frozenset[str]
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    kept: np.ndarray
    missing_bootstrap: np.ndarray
    unknown_end: np.ndarray
    rates: dict[str, float]
    epsilon: float
    magnitude: float
    last_value: np.ndarray | None
    has_second_critic: bool
    noise_floor: float = 0.0
    fitted_scaling: tuple[str, ...] = ()
    returns_style: Change | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.kept.shape

    @property
    def is_tokens(self) -> bool:
        """Whether it is a language model's batch, in which the sums skip masked tokens."""
        return "mask" in self.inputs

    @property
    def reference(self) -> Reference:
        return REFERENCES["token_gae" if self.is_tokens else "gae"]

    @property
    def faults(self) -> Mapping[str, Fault]:
        """The faults that make sense for the arrays that were saved, by name."""
        faults, has_critic = dict(self.reference.faults), bool(self.names & CRITIC_NAMES)
        if self.is_tokens:
            if not has_critic:
                for name, fault in REFERENCES["token_returns"].faults.items():
                    faults.setdefault(name, fault)
            return faults | KL_FAULTS if KL_PENALTY in self.inputs else faults
        if "td_errors" in self.names:
            possible = REFERENCES["gae_from_td_errors"].faults
        else:
            possible = REFERENCES["gae" if has_critic else "discounted_returns"].faults
        return {name: fault for name, fault in faults.items() if name in possible}

    @property
    def free_parameters(self) -> list[str]:
        """The names of the numbers that were not given, and must be fitted."""
        return [*(name for name in RATES if name not in self.rates), *self.fitted_scaling]

    @property
    def scaled_output(self) -> str:
        """The name of the output that may be normalised."""
        return "normalized_advantages" if "normalized_advantages" in self.outputs else "advantages"

    @property
    def flag_names(self) -> frozenset[str]:
        """The names of the saved arrays that mark episode ends."""
        return self.names & set(FLAGS)

    @cached_property
    def ends(self) -> np.ndarray:
        """The rows that end an episode, for either reason."""
        return self.inputs["terminated"] | self.inputs["truncated"]

    @cached_property
    def time_limits(self) -> np.ndarray:
        """The rows that end an episode, and must still bootstrap."""
        return self.inputs["truncated"] & ~self.inputs["terminated"]

    @cached_property
    def longest_episode(self) -> int:
        """The most rows of one episode, including episodes that the rollout cuts."""
        steps, columns = self.shape
        column_ends = np.arange(columns + 1) * steps - 1
        boundaries = np.sort(np.concatenate([np.flatnonzero(self.ends.T), column_ends]))
        return int(np.diff(boundaries).max())

    @cached_property
    def no_episode_ends_early(self) -> bool:
        """Whether every complete episode is as long as the longest, as under a time limit."""
        positions = np.flatnonzero(self.ends.T)  # Counted along one column after another.
        in_same_column = np.diff(positions // self.shape[0]) == 0
        return bool((np.diff(positions)[in_same_column] == self.longest_episode).all())

    @cached_property
    def has_integer_rewards(self) -> bool:
        """Whether the rewards at time limits could have been stored in an integer array."""
        return bool((self.inputs["rewards"][self.time_limits] % 1 == 0).all())

    @cached_property
    def may_have_autoreset_rows(self) -> bool:
        """Whether every row after an episode's end has a reward of 0.

        Gymnasium's next-step autoreset adds such a row. It holds the final observation's value.
        """
        return not self.inputs["rewards"][1:][self.ends[:-1]].any()
