"""Hooks the distributions of Distrax and of TensorFlow Probability.

Every log-probability is marked, since the gradient there is the weight that the actor's loss gives
to it. Entropies and KL divergences are marked too, to keep their gradients apart from that.

A Gaussian's sample is planted unless it is to be played, and so is that sample's log-probability.
Both then depend on the state alone, so the judge can compute SAC's entropy term. A distribution
does not know its states. They are those of the recent call whose planted outputs are its mean.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tdref.oracle.watch.planted import Floats, planted_log_probs, planted_samples
from tdref.oracle.watch.recorders.jax_scripts.host import HostFunction
from tdref.oracle.watch.recorders.jax_scripts.markers import Marker, MarkerKind, Markers
from tdref.oracle.watch.recorders.jax_scripts.planted_calls import PlantedCalls
from tdref.oracle.watch.recorders.patches import Patches

Method = Callable[..., Array]
PairMethod = Callable[..., tuple[Array, Array]]
_SAME_SAMPLE = 1e-4  # A sample may have gone through tanh and back.


class Gaussian(Protocol):
    @property
    def loc(self) -> Array | None: ...


class _Nesting(threading.local):
    """Distributions are built from others. Only the outermost call of a kind is hooked."""

    is_inside = False

    @contextmanager
    def enter(self) -> Iterator[bool]:
        """Gives whether this call is the outermost."""
        was_inside, self.is_inside = self.is_inside, True
        try:
            yield not was_inside
        finally:
            self.is_inside = was_inside


class DistributionRecorder:
    def __init__(
        self,
        patches: Patches,
        calls: PlantedCalls,
        markers: Markers,
        is_paused: Callable[[], bool],
    ) -> None:
        self._patches = patches
        self._calls = calls
        self._markers = markers
        self._is_paused = is_paused
        self._marking = _Nesting()
        self._planting = _Nesting()

    def hook_distrax(self, distrax: ModuleType) -> None:
        self._mark_methods(distrax.Distribution, sample_and_log_prob=self._mark_pair)
        for gaussian in (distrax.Normal, distrax.MultivariateNormalDiag):
            # A distribution that is built from these calls their private methods.
            self._patches.wrap(gaussian, "_sample_n", self._plant_sample)
            self._patches.wrap(gaussian, "_sample_n_and_log_prob", self._plant_pair)
            self._patches.wrap(gaussian, "log_prob", self._plant_log_prob)

    def hook_tensorflow_probability(self, distributions: ModuleType) -> None:
        self._mark_methods(
            distributions.Distribution, experimental_sample_and_log_prob=self._mark_pair
        )
        for gaussian in (distributions.Normal, distributions.MultivariateNormalDiag):
            self._patches.wrap(gaussian, "sample", self._plant_sample)
            self._patches.wrap(gaussian, "experimental_sample_and_log_prob", self._plant_pair)
            # A transformed distribution asks for the log-probability through this method.
            self._patches.wrap(gaussian, "experimental_local_measure", self._plant_measure)
            self._patches.wrap(gaussian, "log_prob", self._plant_log_prob)

    def _mark_methods(self, base: type, **more_hooks: Callable[..., object]) -> None:
        self._patches.wrap_in_subclasses(
            base,
            log_prob=self._mark_log_prob,
            entropy=partial(self._mark_result, MarkerKind.ENTROPY),
            kl_divergence=partial(self._mark_result, MarkerKind.NOT_JUDGED),
            **more_hooks,
        )

    def _mark_log_prob(
        self, log_prob: Method, distribution: object, value: Array, *args: object, **kw: object
    ) -> Array:
        with self._marking.enter() as is_outermost:
            result = log_prob(distribution, value, *args, **kw)
        return self._marked(result, value) if is_outermost else result

    def _mark_pair(self, method: PairMethod, *args: object, **kw: object) -> tuple[Array, Array]:
        with self._marking.enter() as is_outermost:
            sample, log_prob = method(*args, **kw)
        return sample, self._marked(log_prob, sample) if is_outermost else log_prob

    def _marked(self, log_prob: Array, action: Array) -> Array:
        if self._is_paused():
            return log_prob
        # Under `vmap`, this reshape also moves the mapped axis to the front, where the states' is.
        actions = jnp.asarray(jax.tree.leaves(action)[0]).reshape(1, 1, -1)
        return self._markers.mark(Marker(MarkerKind.LOG_PROB), log_prob, actions)

    def _mark_result(self, kind: MarkerKind, method: Method, *args: object, **kw: object) -> Array:
        with self._marking.enter() as is_outermost:
            result = method(*args, **kw)
        if not is_outermost or self._is_paused():
            return result
        return self._markers.mark(Marker(kind), result)

    def _plant_sample(
        self, sample: Method, gaussian: Gaussian, *args: object, **kw: object
    ) -> Array:
        with self._planting.enter() as is_outermost:
            result = sample(gaussian, *args, **kw)
        return self._with_planted_sample(gaussian, result) if is_outermost else result

    def _plant_log_prob(
        self, log_prob: Method, gaussian: Gaussian, value: Array, *args: object, **kw: object
    ) -> Array:
        with self._planting.enter() as is_outermost:
            result = log_prob(gaussian, value, *args, **kw)
        return self._with_planted_log_prob(gaussian, value, result) if is_outermost else result

    def _plant_measure(
        self, method: PairMethod, gaussian: Gaussian, value: Array, *args: object, **kw: object
    ) -> tuple[Array, object]:
        with self._planting.enter() as is_outermost:
            log_prob, tangent_space = method(gaussian, value, *args, **kw)
        if is_outermost:
            log_prob = self._with_planted_log_prob(gaussian, value, log_prob)
        return log_prob, tangent_space

    def _plant_pair(
        self, method: PairMethod, gaussian: Gaussian, *args: object, **kw: object
    ) -> tuple[Array, Array]:
        with self._planting.enter() as is_outermost:
            sample, log_prob = method(gaussian, *args, **kw)
        if not is_outermost:
            return sample, log_prob
        sample = self._with_planted_sample(gaussian, sample)
        return sample, self._with_planted_log_prob(gaussian, sample, log_prob)

    def _means_like(self, gaussian: Gaussian, sample: Array) -> Array | None:
        """The means as [row, dimension], if there is one sample for each."""
        means = gaussian.loc
        if self._is_paused() or means is None or not jnp.ndim(means):
            return None
        return means.reshape(-1, means.shape[-1]) if means.size == jnp.size(sample) else None

    def _with_planted_sample(self, gaussian: Gaussian, sample: Array) -> Array:
        means = self._means_like(gaussian, sample)
        if means is None:
            return sample
        planted = HostFunction(self._sample_on_host).add_to_program(sample, means, sample)
        return self._markers.mark(Marker(MarkerKind.NOT_JUDGED), _in_place_of(sample, planted))

    def _with_planted_log_prob(self, gaussian: Gaussian, sample: Array, log_prob: Array) -> Array:
        means = self._means_like(gaussian, sample)
        if means is None:
            return log_prob
        plant = HostFunction(self._log_prob_on_host)
        return _in_place_of(log_prob, plant.add_to_program(log_prob, means, sample, log_prob))

    def _sample_on_host(self, means: Floats, sample: Floats) -> Floats:
        keys = self._calls.states_with_outputs(means[..., 0].ravel())
        if keys is None or self._calls.recogniser.is_acting(keys):
            return sample
        return planted_samples(keys, means.shape[-1]).reshape(sample.shape).astype(sample.dtype)

    def _log_prob_on_host(self, means: Floats, sample: Floats, log_prob: Floats) -> Floats:
        keys, size = self._calls.states_with_outputs(means[..., 0].ravel()), means.shape[-1]
        if keys is None:
            return log_prob
        if not np.allclose(sample.ravel(), planted_samples(keys, size).ravel(), atol=_SAME_SAMPLE):
            return log_prob
        planted = planted_log_probs(keys, size)
        if planted.size != log_prob.size:  # The distribution adds up an action's dimensions.
            planted = planted.sum(axis=1)
        return planted.reshape(log_prob.shape).astype(log_prob.dtype)


def _in_place_of(real: Array, planted: Array) -> Array:
    """The planted numbers, with the gradient of the real ones."""
    return planted + (real - jax.lax.stop_gradient(real))
