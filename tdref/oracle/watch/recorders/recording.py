"""Installs the recorders in the script's process, and sends what they record to the parent.

Each recorder is installed when the script imports its library, and not before: the script may set
environment variables first. A `Trace` of everything so far is sent each time that the number of
updates has grown by a fifth. The parent judges those traces in order, and stops the script at the
first that allows a verdict. Nothing here depends on the clock, so that trace is always the same
one.
"""

import multiprocessing.process
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, ClassVar

import wrapt

from tdref.oracle.watch.planted import Planting
from tdref.oracle.watch.recorders.cells import CellRecorder
from tdref.oracle.watch.recorders.discounting_lines import find_discounting_lines
from tdref.oracle.watch.recorders.environments import EnvironmentRecorder
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.recorders.script_numbers import collect_numbers
from tdref.oracle.watch.recorders.seeding import seed_random_generators
from tdref.oracle.watch.recorders.tables import TableRecorder
from tdref.oracle.watch.sandbox.messages import Crash, Progress
from tdref.oracle.watch.trace import ScriptNumbers, Trace

if TYPE_CHECKING:
    from tdref.oracle.watch.recorders.jax_scripts.recorder import JaxRecorder
    from tdref.oracle.watch.recorders.networks import NetworkRecorder
    from tdref.oracle.watch.recorders.updates import UpdateRecorder

_GROWTH_BETWEEN_TRACES = 1.2
_SECONDS_BETWEEN_PROGRESS_MESSAGES = 0.1
# A script that trains on stored data may never step again, so a trace cannot always wait for that.
_MOST_UPDATES_WITHOUT_A_STEP = 2000
# Rough costs under `watch` on a typical processor. They decide how long tdref waits for rare
# events.
_SECONDS_PER_STEP = 1e-4
_SECONDS_PER_MODULE_CALL = 6e-5
_SECONDS_PER_BACKWARD_PASS = 2e-3
_SECONDS_PER_MULTIPLICATION = 5e-11
# A number for a worker's own workers is its number times this, plus theirs.
_MOST_WORKERS = 10_000


class Recording:
    current: ClassVar["Recording | None"] = None  # The one of this process.

    def __init__(
        self,
        planting: Planting,
        folder: Path,
        send: Callable[[object], None],
        worker_number: int = 0,
    ) -> None:
        Recording.current = self
        self._planting = planting
        self._folder = folder
        self._send = send
        self._patches = Patches()
        self._history = History(folder, planting, worker_number)
        self._numbers = ScriptNumbers()
        self._cells = CellRecorder(send)
        self._tables = TableRecorder(send)
        self._environments = EnvironmentRecorder(
            self._patches,
            self._history,
            self._tables,
            self._cells,
            self._before_step,
            self._after_step,
        )
        self._networks: NetworkRecorder | None = None
        self._updates: UpdateRecorder | None = None
        self._jax: JaxRecorder | None = None

        self._workers_started = count(1)
        self._lines_with_backward: set[str] = set()
        self._backward_passes = 0
        self._backward_passes_at_last_step = 0
        self._next_trace_at = 1.0  # A number of backward passes.
        self._seconds_before_training = 0.0
        self._next_progress_at = 0.0  # A time.

        self._patches.wrap(multiprocessing.process.BaseProcess, "start", self._start_worker)
        self._patches.wrap(time, "sleep", self._tables.skip_sleep)
        if worker_number == 0:
            wrapt.register_post_import_hook(self._hook_torch, "torch")
            wrapt.register_post_import_hook(self._hook_jax, "jax")

    def finish(self, crash: Crash | None) -> None:
        """Call this when the script has ended."""
        self._history.read_from_workers()
        self._send(Progress(self._history.step_count, self._backward_passes))
        self._tables.finish(crash)
        self._send_trace(is_final=True)

    def become_worker(self, number: int) -> None:
        self._history.worker_number = number
        self._workers_started = count(1)
        self._environments.start_as_worker()

    def _hook_torch(self, torch: ModuleType) -> None:
        from tdref.oracle.watch.recorders.eager_mode import keep_eager
        from tdref.oracle.watch.recorders.networks import NetworkRecorder
        from tdref.oracle.watch.recorders.policies import PolicyRecorder
        from tdref.oracle.watch.recorders.updates import UpdateRecorder

        patches = Patches()
        keep_eager(patches)
        for method in ("register_parameter", "__setstate__"):  # A network is built, or unpickled.
            patches.wrap(torch.nn.Module, method, self._tables.before_new_network)
        self._networks = NetworkRecorder(patches, self._history, self._is_outside_learner)
        PolicyRecorder(patches, self._networks, self._history, self._is_outside_learner)
        self._updates = UpdateRecorder(
            patches, self._history, self._networks, self._before_backward, self._send
        )

    def _hook_jax(self, jax: ModuleType) -> None:
        from tdref.oracle.watch.recorders.jax_scripts.recorder import JaxRecorder, Listeners

        self._tables.stop()
        listeners = Listeners(
            self._is_outside_learner, self._after_step, self._count_backward_pass, self._send
        )
        self._jax = JaxRecorder(self._history, self._numbers, listeners)

    def _is_outside_learner(self) -> bool:
        """A network that runs in a worker, or inside an environment, is left as it is."""
        if self._environments.is_inside_environment:
            return True
        return not self._history.is_main_process

    def _start_worker(
        self, start: Callable[..., None], process: multiprocessing.process.BaseProcess
    ) -> None:
        number = self._history.worker_number * _MOST_WORKERS + next(self._workers_started)
        vars(process)["run"] = _RunWithRecorders(process, number, self._planting, self._folder)
        start(process)

    def _before_step(self, states: list[int]) -> None:
        if self._networks:
            self._networks.tracker.before_step(states)
        if self._jax:
            self._jax.before_step(states)

    def _after_step(self) -> None:
        # A trace is sent only after a step, so that it holds every update of its last round.
        self._backward_passes_at_last_step = self._backward_passes
        self._send_progress()
        self._send_trace_if_due()
        self._tables.give_up_on_vector(self._history.step_count)

    def _before_backward(self, frame: FrameType, line: str) -> None:
        if line not in self._lines_with_backward:
            self._lines_with_backward.add(line)
            collect_numbers(frame, self._numbers)
            self._numbers.discounting_lines = find_discounting_lines(frame)
        self._count_backward_pass()

    def _count_backward_pass(self) -> None:
        self._history.read_from_workers()
        # A script that steps its environments through another method still gets its traces.
        has_stepped = bool(self._history.rounds) and (
            sum(self._history.rounds[-1].values()) != self._history.step_count
        )
        passes_since_step = self._backward_passes - self._backward_passes_at_last_step
        if has_stepped or passes_since_step > _MOST_UPDATES_WITHOUT_A_STEP:
            self._send_trace_if_due()

        if self._backward_passes == 0:
            self._seconds_before_training = self._estimated_seconds()
        self._backward_passes += 1
        self._cells.count_backward_pass()
        self._send_progress()

    def _estimated_seconds(self) -> float:
        seconds = self._history.step_count * _SECONDS_PER_STEP
        seconds += self._backward_passes * _SECONDS_PER_BACKWARD_PASS
        if self._networks:
            seconds += self._networks.module_calls * _SECONDS_PER_MODULE_CALL
            seconds += self._networks.multiplications * _SECONDS_PER_MULTIPLICATION
        if self._jax:
            seconds += self._jax.estimated_seconds
        return seconds

    def _send_progress(self) -> None:
        if time.monotonic() >= self._next_progress_at or self._backward_passes == 1:
            self._next_progress_at = time.monotonic() + _SECONDS_BETWEEN_PROGRESS_MESSAGES
            self._send(Progress(self._history.step_count, self._backward_passes))

    def _send_trace_if_due(self) -> None:
        if self._backward_passes >= self._next_trace_at:
            self._next_trace_at = self._backward_passes * _GROWTH_BETWEEN_TRACES + 1
            self._send_trace(is_final=False)

    def _send_trace(self, is_final: bool) -> None:
        if self._jax and self._jax.has_gradients:
            seconds = self._estimated_seconds() - self._seconds_before_training
            self._send(self._jax.trace(seconds, is_final))
            return
        history, networks, updates = self._history, self._networks, self._updates
        if (
            networks is None
            or updates is None
            or not (history.step_count and self._backward_passes)
        ):
            return
        trace = Trace(
            environment=history.environment,
            steps={environment: log.steps for environment, log in history.logs.items()},
            rounds=history.rounds,
            events=history.events,
            heads=[head for head in networks.heads if not head.is_hidden],
            records=updates.applied,
            critic_gradients=updates.critic_gradients,
            actor_temperature=updates.actor_temperature,
            numbers=self._numbers,
            changed_observations=networks.tracker.changed_observations(),
            training_seconds=self._estimated_seconds() - self._seconds_before_training,
            is_final=is_final,
            is_repeatable=True,
            weights=updates.weights.samples(),
            unapplied=updates.unapplied(),
            scalar_gradients=updates.scalar_gradients,
        )
        self._send(trace)


@dataclass
class _RunWithRecorders:
    """Stands in for the `run` method of a worker process, whichever start method the script chose.

    A forked worker inherits the hooks. Any other worker gets this object by pickle, and installs
    them.
    """

    process: multiprocessing.process.BaseProcess
    number: int
    planting: Planting
    folder: Path

    def __call__(self) -> None:
        seed_random_generators(self.number)
        if Recording.current is None:
            Recording(self.planting, self.folder, lambda message: None, self.number)
        else:
            Recording.current.become_worker(self.number)
        type(self.process).run(self.process)
