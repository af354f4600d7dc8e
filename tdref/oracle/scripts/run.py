"""Runs a script until its targets can be judged, and then stops it."""

import math
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from tqdm import tqdm

from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.scripts import sandbox
from tdref.oracle.scripts.environments import Environments
from tdref.oracle.scripts.gradients import Updates
from tdref.oracle.scripts.history import History
from tdref.oracle.scripts.judge import has_met_ends, judge
from tdref.oracle.scripts.ledger import ELSEWHERE, LONGER, Ledger
from tdref.oracle.scripts.networks import Networks
from tdref.oracle.scripts.patches import Patches
from tdref.oracle.scripts.policies import Policies
from tdref.oracle.scripts.report import Watch
from tdref.oracle.scripts.variables import Variables

# Seconds of the script's own work after its first update, until a rare kind of end is given up,
# and until any is. A busy machine does not shorten them.
_PATIENCE, _MOST_PATIENCE = 5.0, 30.0


class Stop(BaseException):
    """Unwinds the script. It passes through `except Exception`."""


class Watcher:
    def __init__(self, subject: str, declared: list[str], timeout: float, **rates: Any) -> None:
        self._subject, self._declared, self._timeout = subject, declared, timeout
        self._variables = Variables(**rates)
        self._lines: set[str] = set()
        self._report: Watch | None = None
        self._judging: int | None = None  # The thread that is.
        self._is_late = self._has_alarm = False
        self._first_update, self._due, self._updated_at = math.inf, 1.0, 0

    def of(self, train: Callable[[], object]) -> Watch:
        self._frame, self._start, crash = sys._getframe(), time.monotonic(), None
        with Patches() as patches:
            log = os.path.join(patches.enter_context(tempfile.TemporaryDirectory()), "events")
            with open(log, "ab", 0) as writer, open(log, "rb") as reader:
                self._history = History(writer, reader)
                self._install(patches)
                try:
                    with Patches() as alarm:
                        self._set_alarm(alarm)
                        train()
                except Stop:
                    pass
                except (Exception, SystemExit) as error:
                    crash = None if isinstance(error, SystemExit) and not error.code else error
                if not self._history.is_home:  # A fork of the script's own.
                    os._exit(0)
        return self._report or self._last_word(crash)

    def _install(self, patches: Patches) -> None:
        bar = tqdm(desc="tdref: watching", unit=" steps", delay=3, leave=False, disable=None)
        patches.callback(os.chdir, os.getcwd())
        self._progress = patches.enter_context(bar)
        # Judging may fill Numba's cache, which is no file of the script's.
        sandbox.contain(patches, lambda: self._judging == threading.get_ident())
        self._networks = Networks(patches, self._history)
        Policies(patches, self._networks.follower)
        self._gradients = Updates(patches, self._history, self._networks, self._on_update)
        Environments(patches, self._history, self._networks.follower.acted_on, self._tick)

    def _set_alarm(self, patches: Patches) -> None:
        """For a script that hangs between steps. It rings again if the script catches it."""

        def ring(*_: Any) -> None:
            self._is_late = True
            if self._judging is None:
                raise Stop

        if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
            patches.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, ring))
            earlier = signal.setitimer(signal.ITIMER_REAL, self._timeout, 1)
            patches.callback(signal.setitimer, signal.ITIMER_REAL, *earlier)
            self._has_alarm = True

    def _on_update(self, frame: FrameType, line: str) -> None:
        self._history.listen()
        self._tick()
        if line not in self._lines:
            self._lines.add(line)
            self._variables.collect(frame, self._frame)
        self._first_update = min(self._first_update, time.thread_time())
        self._updated_at = self._history.count

    def _tick(self) -> None:
        """Judge now and then, once the script has gone on from an update to another step."""
        count, updates = self._history.count, self._gradients.updates
        self._progress.update(count - self._progress.n)
        self._is_late |= time.monotonic() > self._start + self._timeout
        if count != self._updated_at and updates >= self._due and not self._report:
            now, self._judging = time.thread_time(), threading.get_ident()
            self._report = self._verdict(now - self._first_update)
            self._first_update += time.thread_time() - now
            self._due, self._judging = updates * 1.2 + 1, None
            if self._report and self._has_alarm:  # In case `Stop` is caught, or ends only a thread.
                signal.setitimer(signal.ITIMER_REAL, 2, 1)
        if self._report or self._is_late:
            raise Stop

    def _blank(self) -> Watch:
        return Watch(subject=self._subject, reference="", declared=self._declared)

    def _verdict(self, waited: float) -> Watch | None:
        """The report, unless it is worth waiting for more."""
        report, recorded = self._blank(), (self._history, self._networks, self._gradients)
        try:
            ledger = Ledger(report, *recorded, self._variables)
            if not has_met_ends(ledger) and waited < _PATIENCE:
                return None
            judge(ledger)
        except Exception as error:  # It must not pass for the script's crash, or for a verdict.
            failure = f"tdref failed to read this run{_place(error, own=True)}: {error!r}"
            report = self._blank()
            report.doubts.append(Doubt(failure, f"report it to tdref, and meanwhile\n{ELSEWHERE}"))
            return report
        patience = _MOST_PATIENCE if ledger.needs_more else _PATIENCE * ledger.wants_more
        return report if waited >= patience else None

    def _last_word(self, crash: BaseException | None) -> Watch:
        """The script ended, crashed or ran out of time before a verdict was sure."""
        steps, gradients = self._history.count, self._gradients
        report = (steps and gradients.lessons and self._verdict(math.inf)) or self._blank()
        ending = f"was stopped after {self._timeout:g} s" if self._is_late else "ended"
        if crash is not None:
            message = traceback.format_exception_only(type(crash), crash)[-1].strip()[:500]
            reason = f"The script crashed{_place(crash)}, after {steps:,} steps: {message}"
            early = "; if it runs alone, it may fail whenever an episode ends" * bool(steps)
            report.doubts.insert(0, Doubt(reason, f"mend that{early}"))
        elif not steps:
            reason = f"The script {ending} without stepping a Gymnasium environment."
            remedy = "use `gymnasium`, not `gym`, and pass the arguments that start training"
            report.doubts.append(Doubt(reason, f"{remedy}; or\n{ELSEWHERE}"))
        elif not gradients.updates:
            reason = f"The script {ending}, {steps:,} steps in, without a backward pass in torch."
            report.doubts.append(Doubt(reason, f"shorten its warm-up, {LONGER}; or\n{ELSEWHERE}"))
        elif not gradients.lessons:
            reason = "No gradient of a network's output reached the step of a torch optimiser."
            report.doubts.append(Doubt(reason, f"call `step` after `backward`; or\n{ELSEWHERE}"))
        return report


def _place(error: BaseException, own: bool = False) -> str:
    """Its last line in the user's code, or else in a library's. With `own`, in tdref's."""
    frames, here = traceback.extract_tb(error.__traceback__), os.path.dirname(__file__)
    frames_of = [f for f in frames if (os.path.dirname(f.filename) == here) == own]
    users = [frame for frame in frames_of if sandbox.is_users(frame.filename)]
    return "".join(f" at {f.filename}:{f.lineno}" for f in (users or frames_of)[-1:])
