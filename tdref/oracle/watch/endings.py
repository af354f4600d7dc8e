"""Explains why a script ended before it could be judged, and what the user can do about it."""

from pathlib import Path

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.advice import USE_CHECK_OR_AUDIT
from tdref.oracle.watch.sandbox.messages import Crash, Ending, Progress
from tdref.oracle.watch.sandbox.process import Sandbox

# Without hooks a script is faster, but its episodes are longer. It gets twice the time that it
# took to crash, and this much more.
_EXTRA_SECONDS_WITHOUT_HOOKS = 3.0


def explain_refused_write(crash: Crash, path: Path) -> Doubt:
    return Doubt(
        f"The script tried to write to {path}{_at(crash)}. That path is outside the temporary copy "
        "of its project, so the write was refused and the script stopped. No file was changed.",
        "Give the script a relative path for its output, or switch that output off.\n"
        "With --unconfined the write is allowed, but what it saves is trained on made-up rewards.",
    )


def explain_crash(
    crash: Crash, progress: Progress, sandbox: Sandbox, seconds_to_crash: float, timeout: float
) -> Doubt:
    """Run the script again without tdref's hooks, to learn whose fault the crash is."""
    seconds = min(2 * seconds_to_crash + _EXTRA_SECONDS_WITHOUT_HOOKS, timeout)
    with sandbox.run(planting=None, show_output=False) as child:
        ending = next(each for each in child.messages(seconds) if isinstance(each, Ending))

    what = f"The script crashed{_at(crash)}"
    if progress.steps:
        what += f", after {progress.steps:,} {'step' if progress.steps == 1 else 'steps'}"
    what += f": {crash.message.rstrip('.')}."
    if ending.crash:
        is_same = (ending.crash.kind, ending.crash.location) == (crash.kind, crash.location)
        how = "in the same way" if is_same else f"too{_at(ending.crash)} ({ending.crash.message})"
        return Doubt(
            f"{what} Without tdref's hooks it crashes {how}, so the cause is in the script, its "
            "arguments or its installation.",
            "Run the script by itself with the same arguments, and fix the error that it shows.",
        )
    outcome = (
        "ran on with no error until tdref stopped it" if ending.timed_out else "ran to its end"
    )
    return Doubt(
        f"{what} Without tdref's hooks it {outcome}, so tdref caused this crash. tdref replaces "
        "the rewards and the networks' outputs, and ends episodes early.",
        "If that line runs only after an episode ends, check that it works there. Otherwise this\n"
        "is a limit of tdref: skip that line while you watch, and please report it.\n"
        f"{USE_CHECK_OR_AUDIT}",
    )


def explain_lack_of_training(progress: Progress, ending: Ending, timeout: float) -> Doubt:
    ended = f"was stopped after {timeout:g} s" if ending.timed_out else "ended"
    if not progress.steps:
        return Doubt(
            f"The script {ended} without stepping an environment.",
            "Pass the arguments that start training, after the script's name. An environment is\n"
            f"any object with `reset()` and `step(action)`.\n{USE_CHECK_OR_AUDIT}",
        )
    if not progress.backward_passes:
        return Doubt(
            f"The script {ended} without a backward pass in torch or a gradient in JAX. It took "
            f"{progress.steps:,} steps.",
            f"Shorten the script's warm-up, or raise --timeout.\n{USE_CHECK_OR_AUDIT}",
        )
    return Doubt(
        f"The script {ended}, and no torch optimiser had applied a gradient of a network's output.",
        f"Call the optimiser's `step` after `backward`.\n{USE_CHECK_OR_AUDIT}",
    )


def _at(crash: Crash) -> str:
    return f" at {crash.location}" if crash.location else ""
