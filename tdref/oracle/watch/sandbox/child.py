"""The child process: it confines itself, installs the recorders, and runs the user's program.

It never exits by itself. After its last message it waits for the parent, which ends it together
with every process that it started. So the program's exit handlers do not run.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

from tdref.oracle.watch.sandbox.confinement import confine_this_process
from tdref.oracle.watch.sandbox.crashes import describe_crash
from tdref.oracle.watch.sandbox.message_file import MessageWriter
from tdref.oracle.watch.sandbox.messages import JOB_FILE, MESSAGE_FILE, Crash, Ending, Job

_SECONDS_BETWEEN_CHECKS_OF_PARENT = 0.5
# With Python's default, garbage collection takes a tenth of the time in which torch is imported.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def main(temporary_folder: str) -> None:
    folder = Path(temporary_folder)
    job: Job = pickle.loads((folder / JOB_FILE).read_bytes())
    if job.confined:
        confine_this_process(folder)
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    run_job(job, folder)
    threading.Event().wait()


def run_job(job: Job, folder: Path) -> None:
    # These import NumPy, which starts threads. Landlock confines only the threads that start later.
    from tdref.oracle.watch.recorders.recording import Recording
    from tdref.oracle.watch.recorders.seeding import seed_random_generators

    messages = MessageWriter(folder / MESSAGE_FILE)
    seed_random_generators(seed=0)
    recording = Recording(job.planting, folder, messages.send) if job.planting else None
    os.chdir(job.working_folder)
    sys.path[:] = job.import_path

    own_process = os.getpid()
    crash = _run_program(job.program)
    if os.getpid() != own_process:  # The program called `os.fork`, and this is its fork.
        os._exit(0)
    if recording:
        recording.finish(crash)
    messages.send(Ending(crash))


def _run_program(program: bytes) -> Crash | None:
    try:
        pickle.loads(program)()
    except SystemExit as exit_request:
        return describe_crash(exit_request) if exit_request.code else None
    except BaseException as error:
        return describe_crash(error)
    return None


def _end_with_parent(parent: int) -> None:
    """If the parent is killed, nothing else would stop the program. It runs on POSIX systems."""
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS_OF_PARENT)
    os.killpg(os.getpgrp(), signal.SIGKILL)
