"""Plants the log-probabilities and Gaussian samples of `torch.distributions`.

The judge can then compute SAC's entropy term, and the gradient at a planted log-probability is the
weight that the actor's loss gives to it. A `Categorical` gets the log-probabilities of the first
policy's planted logits. So an old copy of the policy agrees with the policy, and so does a script
that takes the softmax of those logits by itself. Any other distribution gets a number that depends
on the state alone.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Normal
from torch.utils.weak import WeakIdKeyDictionary

from tdref.oracle.watch.planted import (
    Floats,
    Keys,
    log_softmax,
    planted_log_probs,
    planted_policy_change,
    planted_samples,
)
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.networks import NetworkRecorder
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.recorders.planted_outputs import (
    PolicyOutput,
    graph_up_to_planted_outputs,
    plant,
    plant_constant,
    planted_output_at,
)
from tdref.oracle.watch.recorders.tensors import is_under_function_transform, to_numpy, to_tensor
from tdref.oracle.watch.trace import Event, Head

Method = Callable[..., Tensor]

_SAME_LOG_PROBS = 1e-5
# Among this many planted samples, tanh departs from a line by far more than this tolerance.
_FEWEST_SAMPLES, _SAME_FACTOR = 16, 1e-5
_CATEGORICALS_INSPECTED = 8  # Of each batch size. The code that makes them does not change.
# Some played actions are put outside their bounds, to show whether the script stores them clipped.
_SHARE_OF_FAR_SAMPLES = 1 / 32
_FAR_SAMPLES = (1.05, 1.25)  # In units of the bound.
_LARGEST_BOUND = 3.0  # Beyond it, a policy that squashes its samples with tanh would saturate.


class _Policy(NamedTuple):
    """Where the parameters of a distribution came from."""

    keys: Keys
    trained_head: Head | None
    is_changed: bool  # Whether an optimiser's step has moved it since the rollout.


class PolicyRecorder:
    def __init__(
        self,
        patches: Patches,
        networks: NetworkRecorder,
        history: History,
        is_paused: Callable[[], bool],
    ) -> None:
        self._networks = networks
        self._history = history
        self._is_paused = is_paused
        self._policies = WeakIdKeyDictionary()  # From a distribution to its `_Policy`.
        self._samples = WeakIdKeyDictionary()  # From a Gaussian to its latest planted sample.
        self._log_probs_planted = 0
        self._first_policies: dict[int, Head | None] = {}  # By the number of actions.
        self._inspections: dict[int, int] = {}  # By the batch size.
        self._random = random.Random(0)

        patches.wrap(Distribution, "__init__", self._init)
        patches.wrap_in_subclasses(Distribution, log_prob=self._log_prob, entropy=self._entropy)
        patches.wrap(Normal, "sample", self._sample)
        patches.wrap(Normal, "rsample", self._sample)

    def _init(self, init: Method, distribution: Distribution, *args: object, **kw: object) -> None:
        init(distribution, *args, **kw)
        if self._is_paused() or is_under_function_transform():
            return
        parameters = [each for each in vars(distribution).values() if isinstance(each, Tensor)]
        outputs = map(planted_output_at, graph_up_to_planted_outputs(*parameters))
        changes, batch = self._networks.policy_changes, self._networks.tracker.batch
        width = parameters[0].shape[-1] if parameters and parameters[0].ndim else 1
        if nearest := next(filter(None, outputs), None):
            head = nearest.source if isinstance(nearest.source, Head) else None
            policy = _Policy(nearest.keys, nearest.trained_head, changes.is_changed(head, batch))
        elif batch is not None:  # Without gradients there is no graph to follow.
            head = changes.latest_policy(self._networks.called_heads, width)
            policy = _Policy(batch.keys, None, changes.is_changed(head, batch))
        else:
            return
        self._policies[distribution] = policy
        self._history.record(Event.TORCH_DISTRIBUTION)
        if isinstance(distribution, Categorical):
            logits_head = head if head and head.width == width else None
            self._first_policies.setdefault(width, logits_head)
            if logits_head and not policy.is_changed:
                self._inspect_softmax(distribution, logits_head, policy.keys)

    def _inspect_softmax(self, distribution: Categorical, head: Head, keys: Keys) -> None:
        self._inspections[len(keys)] = self._inspections.get(len(keys), 0) + 1
        parameter = distribution._param
        if self._inspections[len(keys)] > _CATEGORICALS_INSPECTED or head.width < 2:
            return
        if parameter.numel() != len(keys) * head.width:
            return
        got = to_numpy(parameter).reshape(len(keys), -1)
        with np.errstate(divide="ignore"):
            got = got if "logits" in vars(distribution) else np.log(got)
        logits = head.outputs(keys)
        if np.allclose(got, log_softmax(logits), rtol=0, atol=_SAME_LOG_PROBS):
            return
        over_batch = log_softmax(logits.T).T
        mistakes = {Event.SOFTMAX_TWICE: np.exp(log_softmax(logits))}
        if len(keys) > 1:  # For one row, it gives the uniform policy, which a script may intend.
            mistakes[Event.SOFTMAX_OVER_BATCH] = over_batch
        for event, wrong_logits in mistakes.items():
            if np.allclose(got, log_softmax(wrong_logits), rtol=0, atol=_SAME_LOG_PROBS):
                self._history.record(event)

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
        keys, width = policy.keys, output.numel() // len(policy.keys)
        value = torch.as_tensor(value)
        if distribution in self._samples and _is_squashed(value, self._samples[distribution]):
            self._history.record(Event.DENSITY_OF_SQUASHED_SAMPLE)
        if value.requires_grad:
            return plant(output, planted_log_probs(keys, width), PolicyOutput.FRESH_LOG_PROB, keys)
        actions = None
        if value.numel() % len(keys) == 0:
            actions = to_numpy(value).reshape(len(keys), -1).astype(float)

        first_policy = None
        if isinstance(distribution, Categorical) and width == 1:
            first_policy = self._first_policies.get(distribution._num_events)
        if first_policy and actions is not None:
            numbers, change = _categorical_log_probs(first_policy, keys, actions, policy.is_changed)
        else:
            numbers, change = planted_log_probs(keys, width), None
            if policy.is_changed:
                change = np.repeat(planted_policy_change(keys, 1) / width, width, axis=1)
        source = PolicyOutput.LOG_PROB
        return plant(output, numbers, source, keys, actions, policy.trained_head, change)

    def _sample(self, sample: Method, distribution: Normal, *args: object, **kw: object) -> Tensor:
        output = sample(distribution, *args, **kw)
        policy = self._policy_behind(distribution, output)
        if policy is None:
            return output
        # An action that is played stays random. Otherwise a script that wrongly draws a new action
        # for its loss would draw the same one.
        if self._networks.tracker.is_acting(policy.keys):
            return self._sometimes_out_of_bounds(output)
        numbers = planted_samples(policy.keys, output.numel() // len(policy.keys))
        self._samples[distribution] = numbers
        return plant_constant(output, to_tensor(numbers, like=output))

    def _sometimes_out_of_bounds(self, sample: Tensor) -> Tensor:
        bound = max(1, *self._history.environment.action_half_ranges, 0)
        is_left_alone = sample.requires_grad or bound > _LARGEST_BOUND
        if is_left_alone or self._random.random() > _SHARE_OF_FAR_SAMPLES:
            return sample
        return sample.sign() * bound * self._random.uniform(*_FAR_SAMPLES)

    def _entropy(self, entropy: Method, distribution: Distribution) -> Tensor:
        """Its gradient is kept away from the actor's head, where it would blur the weights."""
        output = entropy(distribution)
        policy = self._policy_behind(distribution, output)
        if policy is None or not output.requires_grad:
            return output
        numbers = to_numpy(output).reshape(len(policy.keys), -1).astype(float)
        return plant(output, numbers, PolicyOutput.ENTROPY, policy.keys)


def _is_squashed(value: Tensor, samples: Floats) -> bool:
    """Whether each column of `value` is a multiple of tanh of the samples."""
    if value.numel() != samples.size or len(np.unique(samples[:, 0])) < _FEWEST_SAMPLES:
        return False
    factors = to_numpy(value).reshape(samples.shape) / np.tanh(samples)
    return bool(factors.all() and np.allclose(factors, factors[0], rtol=_SAME_FACTOR, atol=0))


def _categorical_log_probs(
    head: Head, keys: Keys, actions: Floats, is_changed: bool
) -> tuple[Floats, Floats | None]:
    """The actions' log-probabilities in the rollout, and what a changed policy adds to them."""
    logits, columns = head.outputs(keys), actions[:, :1].astype(int)
    log_probs = np.take_along_axis(log_softmax(logits), columns, axis=1)
    if not is_changed:
        return log_probs, None
    changed = log_softmax(logits + planted_policy_change(keys, head.width))
    return log_probs, np.take_along_axis(changed, columns, axis=1) - log_probs
