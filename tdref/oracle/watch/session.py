"""Runs a program under the recorders, and judges its traces until one allows a verdict.

A *trace* is everything that the recorders have seen so far. The child process sends longer and
longer ones. If the program ends, crashes or runs out of time first, its last trace is judged as it
is, and the report says how the program ended.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from tqdm import tqdm

from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.watch.endings import (
    explain_crash,
    explain_lack_of_training,
    explain_refused_write,
)
from tdref.oracle.watch.judge.tables.verdict import judge_tables
from tdref.oracle.watch.judge.verdict import judge
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.planted import Planting
from tdref.oracle.watch.report import USE_CHECK_OR_AUDIT, Watch
from tdref.oracle.watch.sandbox.messages import Ending, Progress
from tdref.oracle.watch.sandbox.process import ChildProcess, Sandbox
from tdref.oracle.watch.table_trace import TableTrace
from tdref.oracle.watch.trace import Trace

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
    for runs_left in reversed(range(_MOST_RUNS)):
        with sandbox.run(Planting(), show_output=True) as child:
            run = _follow(child, options, listener)
            crash = run.ending.crash
            uncopied_path = child.uncopied_path_behind(crash) if crash else None
            refused_path = child.refused_path_behind(crash) if crash else None
        if run.report:
            return run.report
        if uncopied_path is None or not runs_left:
            break
        sandbox.required_paths.append(uncopied_path)

    report = options.empty_report()
    if run.trace and run.trace.records:
        report = _judge_safely(run.trace, options, can_wait=False) or report
    if crash and refused_path:
        report.doubts.insert(0, explain_refused_write(crash, refused_path))
    elif crash:
        report.doubts.insert(
            0, explain_crash(crash, run.progress, sandbox, child.seconds_run, options.timeout)
        )
    elif not (run.trace and run.trace.records):
        report.doubts.append(explain_lack_of_training(run.progress, run.ending, options.timeout))
    return report


def _follow(
    child: ChildProcess, options: WatchOptions, listener: Callable[[object], None] | None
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
                run.report = _judge_safely(message, options, can_wait=False)
                break
            elif isinstance(message, Doubt):  # The script cannot be followed.
                run.report = options.empty_report()
                run.report.doubts.append(message)
                break
            elif isinstance(message, Trace):
                run.trace = message
                if not message.is_final:
                    run.report = _judge_safely(message, options, can_wait=True)
                if run.report:
                    break
    return run


def _judge_safely(trace: Trace | TableTrace, options: WatchOptions, can_wait: bool) -> Watch | None:
    """A bug in the judge must not be mistaken for a verdict, or for an error of the user's."""
    try:
        if isinstance(trace, TableTrace):
            return judge_tables(trace, options)
        return judge(trace, options, can_wait)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        reason = (
            f"tdref failed while it judged this run, at {frame.filename}:{frame.lineno}: {error!r}"
        )
        remedy = f"This is a bug in tdref. Please report it.\n{USE_CHECK_OR_AUDIT}"
        report = options.empty_report()
        report.doubts.append(Doubt(reason, remedy))
        return report
