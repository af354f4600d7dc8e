"""Runs a program under the recorders, and judges its traces until one allows a verdict.

A *trace* is everything that the recorders have seen so far. The child process sends longer and
longer ones. If the program ends, crashes or runs out of time first, its last trace is judged as it
is, and the report says how the program ended.

If no known formula explains a trace, the judge has the program run again on other numbers.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from tqdm import tqdm

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.advice import USE_CHECK_OR_AUDIT
from tdref.oracle.watch.endings import (
    explain_crash,
    explain_lack_of_training,
    explain_refused_write,
)
from tdref.oracle.watch.judge.optimizers import untrained_networks
from tdref.oracle.watch.judge.repeated_runs import Repeat
from tdref.oracle.watch.judge.tables.verdict import judge_tables
from tdref.oracle.watch.judge.verdict import judge
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.planted import Planting
from tdref.oracle.watch.report import Watch
from tdref.oracle.watch.sandbox.messages import Ending, Progress
from tdref.oracle.watch.sandbox.process import ChildProcess, Sandbox
from tdref.oracle.watch.table_trace import TableTrace
from tdref.oracle.watch.trace import Event, Trace

_MOST_RUNS = 8  # Each run after the first has one more large file or folder copied for it.
_SECONDS_BEFORE_PROGRESS_BAR = 5


@dataclass
class _Run:
    report: Watch | None = None  # Set if a verdict was reached before the program ended.
    trace: Trace | None = None  # The latest one.
    progress: Progress = field(default_factory=Progress)
    ending: Ending = field(default_factory=Ending)


def watch_program(
    sandbox: Sandbox, options: WatchOptions, listener: Callable[[object], None] | None = None
) -> Watch:
    """The report, whatever its verdict. `listener` is shown each message of the child."""
    sandbox.require_protection_or_consent()
    report, trace = _watch_with(Planting(), sandbox, options, listener)
    if trace and trace.is_repeatable and _ignores_ends_that_task_lacks(trace):
        second_report, trace = _watch_with(Planting(early_ends=False), sandbox, options, listener)
        if trace and Event.REAL_TERMINATION not in trace.events:
            return second_report
    return report


def _ignores_ends_that_task_lacks(trace: Trace) -> bool:
    """A script for a task that never terminates need not look at `terminated`."""
    events = trace.events
    return Event.STEP_AFTER_TERMINATION in events and Event.REAL_TERMINATION not in events


def _repeat(
    sandbox: Sandbox, first_child: ChildProcess, timeout: float, first: Trace, planting: Planting
) -> Trace | None:
    """The trace of another run, at the point where the first run's trace was taken."""
    first_child.stop()  # Two copies of the script might not fit in memory.
    planting = replace(planting, early_ends=Event.NO_EARLY_ENDS not in first.events)
    with sandbox.run(planting, show_output=False) as child:
        traces = (each for each in child.messages(timeout) if isinstance(each, Trace))
        return next((t for t in traces if t.training_seconds >= first.training_seconds), None)


def _watch_with(
    planting: Planting,
    sandbox: Sandbox,
    options: WatchOptions,
    listener: Callable[[object], None] | None,
) -> tuple[Watch, Trace | None]:
    """The report, and the trace that it is about. There is no trace if the program crashed."""
    for runs_left in reversed(range(_MOST_RUNS)):
        with sandbox.run(planting, show_output=True) as child:
            repeat = partial(_repeat, sandbox, child, options.timeout)
            run = _follow(child, options, listener, repeat)
            crash = run.ending.crash
            uncopied_path = child.uncopied_path_behind(crash) if crash else None
            refused_path = child.refused_path_behind(crash) if crash else None
        if run.report:
            return run.report, run.trace
        if uncopied_path is None or not runs_left:
            break
        sandbox.required_paths.append(uncopied_path)

    report = options.empty_report()
    trace = (
        run.trace if run.trace and (run.trace.records or untrained_networks(run.trace)) else None
    )
    if trace:
        # After a crash, what the script has not done yet is no fault.
        trace.is_final &= crash is None
        report = (
            _judge_safely(trace, options, can_wait=False, repeat=partial(repeat, trace)) or report
        )
    if crash and refused_path:
        report.doubts.insert(0, explain_refused_write(crash, refused_path))
    elif crash:
        report.doubts.insert(
            0, explain_crash(crash, run.progress, sandbox, child.seconds_run, options.timeout)
        )
    elif trace is None:
        report.doubts.append(explain_lack_of_training(run.progress, run.ending, options.timeout))
    return report, None if crash else trace


def _follow(
    child: ChildProcess,
    options: WatchOptions,
    listener: Callable[[object], None] | None,
    repeat: Callable[[Trace, Planting], Trace | None],
) -> _Run:
    run = _Run()
    progress_bar = tqdm(
        desc="tdref: watching",
        unit=" steps",
        delay=_SECONDS_BEFORE_PROGRESS_BAR,
        leave=False,
        disable=None,
    )
    with progress_bar:
        for message in child.messages(options.timeout):
            if listener:
                listener(message)
            if isinstance(message, Progress):
                run.progress = message
                progress_bar.update(message.steps - progress_bar.n)
            elif isinstance(message, Ending):
                run.ending = message
            elif isinstance(message, TableTrace):
                run.report, run.trace = _judge_safely(message, options, can_wait=False), None
                break
            elif isinstance(message, Doubt):  # The script cannot be followed.
                run.report = options.empty_report()
                run.report.doubts.append(message)
                run.trace = None
                break
            elif isinstance(message, Trace):
                run.trace = message
                if not message.is_final:
                    run.report = _judge_safely(
                        message, options, can_wait=True, repeat=partial(repeat, message)
                    )
                if run.report:
                    break
    return run


def _judge_safely(
    trace: Trace | TableTrace, options: WatchOptions, can_wait: bool, repeat: Repeat | None = None
) -> Watch | None:
    """A bug in the judge must not be mistaken for a verdict, or for an error of the user's."""
    try:
        if isinstance(trace, TableTrace):
            return judge_tables(trace, options)
        return judge(trace, options, can_wait, repeat)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        reason = (
            f"tdref failed while it judged this run, at {frame.filename}:{frame.lineno}: {error!r}"
        )
        remedy = f"This is a bug in tdref. Please report it.\n{USE_CHECK_OR_AUDIT}"
        report = options.empty_report()
        report.doubts.append(Doubt(reason, remedy))
        return report
