"""Samples a few weights of each head at each optimiser's step, to show how networks are copied.

No optimiser really moves a weight under `watch`, so a target network would always equal its source.
Instead, each step that would have moved a head adds random numbers to the sampled weights. That
changes nothing else, since the head's outputs are planted.
"""

from array import array
from collections.abc import Collection, Mapping

import numpy as np
from torch import Tensor

from tdref.oracle.watch.recorders.tensors import to_tensor
from tdref.oracle.watch.trace import Head, WeightSamples

_SAMPLED = 4  # With several weights, no other network can be taken for a head's source.
_LARGEST_MOVE = 0.1  # A Polyak average with τ = 0.001 then moves by far more than rounding.


def sample_weights(matrix: Tensor) -> list[float]:
    sample = matrix.detach().reshape(-1)[:_SAMPLED].tolist()
    return sample + [0.0] * (_SAMPLED - len(sample))


class WeightRecorder:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._step_count = 0
        self._samples: dict[Head, array[float]] = {}  # Before and after each step, in turn.

    def record_step(self, matrices: Mapping[Head, Tensor], moved: Collection[Head]) -> None:
        heads = [head for head in matrices if not head.is_hidden]
        for head in heads:
            if head not in self._samples:
                self._samples[head] = array("d", [np.nan] * 2 * _SAMPLED * self._step_count)
            self._samples[head].extend(sample_weights(matrices[head]))
        for head in moved:
            weights = matrices[head].data.reshape(-1)[:_SAMPLED]
            moves = self._random.uniform(-_LARGEST_MOVE, _LARGEST_MOVE, len(weights))
            weights += to_tensor(moves, like=weights)
        for head in heads:
            self._samples[head].extend(sample_weights(matrices[head]))
        self._step_count += 1

    def samples(self) -> dict[Head, WeightSamples]:
        return {
            head: WeightSamples(*np.array(samples).reshape(-1, 2, _SAMPLED).swapaxes(0, 1))
            for head, samples in self._samples.items()
            if not head.is_hidden
        }
