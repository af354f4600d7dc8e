"""Plants the log-probabilities and Gaussian samples of `torch.distributions`.

Each then depends on its state alone, so the judge can compute SAC's entropy term, and the gradient
at a planted log-probability is the weight that the actor's loss gives to it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal
from torch.utils.weak import WeakIdKeyDictionary

from tdref.oracle.watch.planted import Keys, planted_log_probs, planted_samples
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.recorders.planted_outputs import (
    PolicyOutput,
    graph_up_to_planted_outputs,
    plant,
    plant_constant,
    planted_output_at,
)
from tdref.oracle.watch.recorders.state_tracking import StateTracker
from tdref.oracle.watch.recorders.tensors import is_under_function_transform, to_numpy, to_tensor
from tdref.oracle.watch.trace import Head

Method = Callable[..., Tensor]


class _Policy(NamedTuple):
    """Where the parameters of a distribution came from."""

    keys: Keys
    trained_head: Head | None


class PolicyRecorder:
    def __init__(
        self, patches: Patches, tracker: StateTracker, is_paused: Callable[[], bool]
    ) -> None:
        self._tracker = tracker
        self._is_paused = is_paused
        self._policies = WeakIdKeyDictionary()  # From a distribution to its `_Policy`.
        self._log_probs_planted = 0

        patches.wrap(Distribution, "__init__", self._init)
        patches.wrap_in_subclasses(Distribution, log_prob=self._log_prob, entropy=self._entropy)
        patches.wrap(Normal, "sample", self._sample)
        patches.wrap(Normal, "rsample", self._sample)

    def _init(self, init: Method, distribution: Distribution, *args: object, **kw: object) -> None:
        init(distribution, *args, **kw)
        if self._is_paused():
            return
        parameters = [each for each in vars(distribution).values() if isinstance(each, Tensor)]
        outputs = map(planted_output_at, graph_up_to_planted_outputs(*parameters))
        if nearest := next(filter(None, outputs), None):
            self._policies[distribution] = _Policy(nearest.keys, nearest.trained_head)
        elif self._tracker.batch is not None:  # Without gradients there is no graph to follow.
            self._policies[distribution] = _Policy(self._tracker.batch.keys, None)

    def _policy_behind(self, distribution: Distribution, output: object) -> _Policy | None:
        """The distribution's origin, if `output` has the same number of entries for each state."""
        policy = self._policies.get(distribution)
        if policy is None or not isinstance(output, Tensor) or is_under_function_transform():
            return None
        return policy if output.numel() and output.numel() % len(policy.keys) == 0 else None

    def _log_prob(
        self,
        log_prob: Method,
        distribution: Distribution,
        value: Tensor,
        *args: object,
        **kw: object,
    ) -> Tensor:
        planted_before = self._log_probs_planted
        output = log_prob(distribution, value, *args, **kw)
        policy = self._policy_behind(distribution, output)
        wraps_another_distribution = self._log_probs_planted != planted_before
        if policy is None or wraps_another_distribution:
            return output

        self._log_probs_planted += 1
        rows = len(policy.keys)
        numbers = planted_log_probs(policy.keys, output.numel() // rows)
        value = torch.as_tensor(value)
        if value.requires_grad:
            return plant(output, numbers, PolicyOutput.FRESH_LOG_PROB, policy.keys)
        actions = None
        if value.numel() % rows == 0:
            actions = to_numpy(value).reshape(rows, -1).astype(float)
        return plant(
            output, numbers, PolicyOutput.LOG_PROB, policy.keys, actions, policy.trained_head
        )

    def _sample(self, sample: Method, distribution: Normal, *args: object, **kw: object) -> Tensor:
        output = sample(distribution, *args, **kw)
        policy = self._policy_behind(distribution, output)
        # An action that is played stays random. Otherwise a script that wrongly draws a new action
        # for its loss would draw the same one.
        if policy is None or self._tracker.is_acting(policy.keys):
            return output
        numbers = planted_samples(policy.keys, output.numel() // len(policy.keys))
        return plant_constant(output, to_tensor(numbers, like=output))

    def _entropy(self, entropy: Method, distribution: Distribution) -> Tensor:
        """An entropy bonus is not judged, so its gradient is kept away from the actor's head."""
        output = entropy(distribution)
        if self._policy_behind(distribution, output) is None:
            return output
        return plant_constant(output, output.detach())
