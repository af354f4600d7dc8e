"""Installs each JAX hook when the script imports its library, and makes the `Trace`."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import wrapt

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.distributions import DistributionRecorder
from tdref.oracle.watch.recorders.jax_scripts.flax_modules import FlaxRecorder
from tdref.oracle.watch.recorders.jax_scripts.gradients import GradientRecorder
from tdref.oracle.watch.recorders.jax_scripts.gymnax_episodes import GymnaxEpisodes
from tdref.oracle.watch.recorders.jax_scripts.host import HostFunction
from tdref.oracle.watch.recorders.jax_scripts.markers import Markers
from tdref.oracle.watch.recorders.jax_scripts.modules import ModuleTracer
from tdref.oracle.watch.recorders.jax_scripts.planted_calls import PlantedCalls
from tdref.oracle.watch.recorders.jax_scripts.updates import Update, UpdateLog
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.recorders.script_numbers import collect_numbers
from tdref.oracle.watch.trace import EnvironmentInfo, GradientKind, ScriptNumbers, Trace

if TYPE_CHECKING:
    from tdref.oracle.watch.recorders.jax_scripts.gymnax_environments import GymnaxRecorder

_SECONDS_PER_CALLBACK = 4e-4  # Roughly, on a typical processor.
_NARROWEST_HIDDEN_LAYER = 16
_KINDS_WITHOUT_TARGET = (GradientKind.UNSUPPORTED, GradientKind.LINEAR, GradientKind.COUPLED_ROWS)


@dataclass(frozen=True)
class Listeners:
    """What the JAX recorders need from the rest of the recording."""

    is_paused: Callable[[], bool]  # True in a worker, and inside a Gymnasium environment.
    after_step: Callable[[], None]
    count_gradient: Callable[[], None]
    give_up: Callable[[Doubt], None]


class JaxRecorder:
    def __init__(self, history: History, numbers: ScriptNumbers, listeners: Listeners) -> None:
        self._history = history
        self._numbers = numbers
        self._listeners = listeners
        self._patches = Patches()
        self._gymnax: GymnaxRecorder | None = None
        self._lines_with_gradient: set[str] = set()

        # The networks are not computed, so an accelerator would only make the callbacks slower.
        # And a call must have finished before the script steps an environment, or ends.
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)

        give_up = listeners.give_up
        self._markers = Markers(give_up)
        self._calls = PlantedCalls(history, give_up)
        self.before_step = self._calls.recogniser.before_step
        self._episodes = GymnaxEpisodes(history, self.before_step, listeners.after_step, give_up)
        shapes = self._episodes.stepped_shapes
        self._log = UpdateLog(
            history, self._calls, numbers, shapes, listeners.count_gradient, give_up
        )
        gradients = GradientRecorder(
            self._patches, self._markers, self._log, self._is_paused, self._before_reading, give_up
        )
        distributions = DistributionRecorder(
            self._patches, self._calls, self._markers, self._is_paused
        )
        tracer = ModuleTracer(self._calls, self._markers)
        self._flax = FlaxRecorder(self._patches, tracer, self._is_paused, give_up)
        hooks = {
            "flax.linen": self._flax.hook_linen,
            "flax.nnx": self._flax.hook_nnx,
            "gymnax": self._hook_gymnax,
            "optax": gradients.hook_optax,
            "distrax": distributions.hook_distrax,
            "tensorflow_probability.substrates.jax.distributions": (
                distributions.hook_tensorflow_probability
            ),
        }
        for module, hook in hooks.items():
            wrapt.register_post_import_hook(hook, module)

    @property
    def has_gradients(self) -> bool:
        return self._log.has_gradients

    @property
    def estimated_seconds(self) -> float:
        return HostFunction.calls * _SECONDS_PER_CALLBACK

    def trace(self, training_seconds: float, is_final: bool) -> Trace:
        """Of the first run, if `vmap` makes several."""
        history, runs = self._history, self._calls.runs
        networks = [each for each in self._calls.networks.all() if each.place.is_in_first_run(runs)]
        heads = [head for each in networks for head in (each.online, each.target) if head]
        updates = self._log.applied_updates(heads, is_final)
        if doubt := _why_unreadable(updates, history.environment):
            self._listeners.give_up(doubt)
        other_runs = self._episodes.outside_first_run(runs)
        return Trace(
            environment=history.environment,
            steps={name: log.steps for name, log in history.logs.items() if name not in other_runs},
            rounds=history.rounds,
            events=history.events,
            heads=heads,
            records=[record for update in updates for record in update.records],
            critic_gradients=[record for update in updates for record in update.critic_gradients],
            actor_temperature=_latest_temperature(updates),
            numbers=self._numbers,
            changed_observations=self._calls.recogniser.changed_observations(),
            training_seconds=training_seconds,
            is_final=is_final,
        )

    def _hook_gymnax(self, gymnax: ModuleType) -> None:
        from tdref.oracle.watch.recorders.jax_scripts.gymnax_environments import GymnaxRecorder

        self._gymnax = GymnaxRecorder(
            self._patches, self._episodes, self._listeners.is_paused, self._listeners.give_up
        )

    def _is_paused(self) -> bool:
        is_inside_gymnax = self._gymnax is not None and self._gymnax.is_inside_environment
        return is_inside_gymnax or self._listeners.is_paused()

    def _before_reading(self, line: str) -> None:
        if line in self._lines_with_gradient:
            return
        self._lines_with_gradient.add(line)
        collect_numbers(limits.calling_frame(), self._numbers)
        # This is known before the script is compiled, which can take minutes for a simulator.
        has_environment = self._history.logs or (self._gymnax and self._gymnax.has_traced_step)
        if not has_environment and limits.other_environment_library():
            self._listeners.give_up(limits.no_known_environment(line))


def _why_unreadable(updates: list[Update], environment: EnvironmentInfo) -> Doubt | None:
    """The judge would blame the form of the loss for what tdref could not plant."""
    has_log_probs = any(update.is_policy for update in updates)
    for update in updates:
        for record in update.records:
            head, has_no_target = record.head, record.kind in _KINDS_WITHOUT_TARGET
            if head is None:
                continue
            is_wide = (
                head.width >= _NARROWEST_HIDDEN_LAYER and head.width != environment.num_actions
            )
            if has_no_target and is_wide:
                return limits.custom_last_layer(update.line, head.width)
            # A Gaussian policy that is written by hand pulls at the actor's own outputs.
            may_be_actor = environment.action_half_ranges and not head.takes_actions
            is_pulled = update.critic_gradients or record.kind is GradientKind.UNSUPPORTED
            if may_be_actor and is_pulled and not has_log_probs:
                return limits.hand_written_policy(update.line)
    return None


def _latest_temperature(updates: list[Update]) -> float:
    for update in reversed(updates):
        if critic_weight := sum(abs(float(each.values.sum())) for each in update.critic_gradients):
            return update.entropy_weight / critic_weight
    return 0.0
