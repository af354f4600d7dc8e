"""The numbers that `watch` plants in place of a network's outputs.

A new network cannot tell formulas apart: its target network equals it, and its values are all near
zero. So each output is replaced by a random number that depends only on the layer and on the state.
The recorder plants these numbers, and the judge can compute the same ones for any state.

A state is identified by its *key*, which is a checksum of its observation.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int64]
Floats = NDArray[np.float64]

# Values this small keep errors in the quadratic part of a Huber loss, and inside PPO's value clip.
VALUE_AMPLITUDE = 1 / 8
# The logits or quantiles of a distribution must differ more, to give different distributions.
DISTRIBUTION_AMPLITUDE = 1.0

# An episode is not played to a time limit beyond this, since that would take too long.
LONGEST_TIME_LIMIT = 2000

_LOG_PROB_SEED = 0
_SAMPLE_SEED = 1
FIRST_HEAD_SEED = 2
_POTENTIAL_SEED = 4095  # No head gets these seeds, unless a script has thousands of layers.
_POLICY_CHANGE_SEED = 4094
# A policy's step changes it in this share of the states. That keeps the KL divergence below the
# limits at which scripts stop an epoch, and leaves enough rows to show how advantages are scaled.
_SHARE_OF_CHANGED_STATES = 1 / 8
_LARGEST_POLICY_CHANGE = 0.7  # In a logit or a log-probability. PPO clips at about 0.2.
# The constants of the SplitMix64 generator's mixing function.
_MIXING_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


@dataclass(frozen=True)
class Potential:
    """A random number Φ(s) for each state, which is added to the critics and to the rewards.

    The critics get Φ(s). A reward gets Φ(s) − γ·(1 − terminated)·Φ(s′), divided by the factor that
    the script applies to rewards. So no TD error changes.
    """

    amplitude: float
    gamma: float
    reward_scale: float | None  # With None, the rewards are left as they are.

    def of(self, keys: Keys) -> Floats:
        return self.amplitude * random_table(_POTENTIAL_SEED, keys, 1)[:, 0]

    def extra_reward(self, state: int, next_state: int, terminated: bool) -> float:
        if self.reward_scale is None:
            return 0.0
        here, after = self.of(np.array([state, next_state]))
        return float(here - self.gamma * (not terminated) * after) / self.reward_scale


@dataclass(frozen=True)
class Planting:
    """Which numbers one run plants. The defaults are those of a script's first run.

    A repeated run changes the rewards or the critics, in ways that change no choice of action.
    """

    early_ends: bool = True  # Whether episodes end before the environment's own time limit.
    critic_seeds: frozenset[int] = frozenset()  # The heads that count as critics.
    critic_factor: float = 1.0
    reward_factor: float = 1.0
    potential: Potential | None = None
    surprises: bool = False  # Whether some steps get an extra reward.

    def changed_outputs(self, seed: int, keys: Keys, outputs: Floats) -> Floats:
        """What this run plants in a head for which the first run plants `outputs`."""
        if seed not in self.critic_seeds:
            return outputs
        if self.potential:
            return outputs + self.potential.of(keys)[:, None]
        return self.critic_factor * outputs

    def changed_reward(self, reward: float, state: int, next_state: int, terminated: bool) -> float:
        if self.potential:
            return reward + self.potential.extra_reward(state, next_state, terminated)
        return self.reward_factor * reward


def random_table(seed: int, keys: Keys, width: int) -> Floats:
    """[state, width] numbers between −1 and 1, which float32 holds exactly."""
    columns = np.arange(width, dtype=np.uint64) + np.uint64(seed << 20)
    bits = (keys.astype(np.uint64)[:, None] << np.uint64(32)) + columns
    for shift, factor in _MIXING_STEPS * 2:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    top_23_bits = bits >> np.uint64(41)
    return top_23_bits / 2.0**22 - 1


def planted_log_probs(keys: Keys, width: int) -> Floats:
    """What `log_prob` of a torch distribution returns in each state."""
    return VALUE_AMPLITUDE * random_table(_LOG_PROB_SEED, keys, width) - 0.5


def planted_policy_change(keys: Keys, width: int) -> Floats:
    """What an optimiser's step adds to a policy's logits, or to its log-probability."""
    table = random_table(_POLICY_CHANGE_SEED, keys, width + 1)
    is_changed = abs(table[:, :1]) < _SHARE_OF_CHANGED_STATES
    return _LARGEST_POLICY_CHANGE * table[:, 1:] * is_changed


def log_softmax(logits: Floats) -> Floats:
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


def planted_samples(keys: Keys, width: int) -> Floats:
    """What a normal distribution samples in each state, when the sample is not to be played."""
    return 0.5 * random_table(_SAMPLE_SEED, keys, width)
