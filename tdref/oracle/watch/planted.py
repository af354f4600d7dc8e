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
# The constants of the SplitMix64 generator's mixing function.
_MIXING_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


@dataclass(frozen=True)
class Planting:
    """Which numbers one run plants."""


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


def planted_samples(keys: Keys, width: int) -> Floats:
    """What a normal distribution samples in each state, when the sample is not to be played."""
    return 0.5 * random_table(_SAMPLE_SEED, keys, width)
