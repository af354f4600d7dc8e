"""One run of the user's program in a child process, as the parent process sees it."""

import codecs
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import TextIO

import psutil

from tdref.oracle.watch.planted import Planting
from tdref.oracle.watch.sandbox import confinement
from tdref.oracle.watch.sandbox.message_file import MessageReader
from tdref.oracle.watch.sandbox.messages import JOB_FILE, MESSAGE_FILE, Crash, Ending, Job
from tdref.oracle.watch.sandbox.programs import FunctionProgram, NotebookProgram, ScriptProgram
from tdref.oracle.watch.sandbox.project_copy import ProjectCopy
from tdref.oracle.watch.user_code import ROOT_OF_COPY, STARTING_FOLDER, is_user_file

_SECONDS_BETWEEN_POLLS = 0.01
# The child gets the parent's import path, so that it finds the same tdref.
_START_CHILD = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tdref.oracle.watch.sandbox.child import main; main(sys.argv[2])"
)
_NO_WINDOWS_OR_UPLOADS = {"WANDB_MODE": "disabled", "MPLBACKEND": "Agg", "SDL_VIDEODRIVER": "dummy"}
_TEMPORARY_FOLDER_VARIABLES = (
    *("TMPDIR", "TEMP", "TMP"),
    *("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)


@dataclass
class Sandbox:
    """A program, and the conditions under which it is run."""

    program: ScriptProgram | NotebookProgram | FunctionProgram
    unconfined: bool = False  # Whether the user agreed to run it without protection.
    required_paths: list[Path] = field(default_factory=list)  # To copy whatever their size is.

    def missing_protection(self) -> str | None:
        """A warning, if files cannot be protected and the user has not agreed to that."""
        reason = confinement.why_unavailable(self.program.project_folders())
        if reason is None or self.unconfined:
            return None
        return (
            f"This system cannot refuse the writes of {self.program.name}: {reason}. It would run "
            "in a temporary copy of its project, but it could change any file outside that copy."
        )

    def require_protection_or_consent(self) -> None:
        if ROOT_OF_COPY in os.environ:
            raise ValueError(
                "tdref.watch was called by a program that is itself being watched. Put the call "
                'under `if __name__ == "__main__":`, or watch the training script directly.'
            )
        if danger := self.missing_protection():
            raise PermissionError(
                f"{danger} To accept that, pass --unconfined (in Python, unconfined=True)."
            )

    @contextmanager
    def run(self, planting: Planting | None, show_output: bool) -> Iterator["ChildProcess"]:
        """Start the program in a new copy of its project. Leaving the block removes all of it."""
        with _cleanup_on_termination(), ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix="tdref-")).resolve()
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            yield ChildProcess(self, planting, show_output, folder, cleanup)


class ChildProcess:
    def __init__(
        self,
        sandbox: Sandbox,
        planting: Planting | None,
        show_output: bool,
        folder: Path,
        cleanup: ExitStack,
    ) -> None:
        self.folder = folder
        # An old Linux cannot give the whole guarantee, but its protection is worth having.
        self._is_confined = not sandbox.unconfined or confinement.has_incomplete_landlock()
        self.project = ProjectCopy(
            folder / "root",
            sandbox.program.project_folders(),
            sandbox.required_paths,
            use_links=not sandbox.unconfined,
        )
        environment = self._environment_variables(mirror_home=not sandbox.unconfined)
        import_path = [os.path.abspath(entry) for entry in sys.path]
        job = Job(
            program=sandbox.program.prepare(self.project),
            working_folder=str(self.project.path_in_copy(Path.cwd())),
            import_path=[self._translate_import_folder(entry) for entry in import_path],
            confined=self._is_confined,
            planting=planting,
        )
        (folder / JOB_FILE).write_bytes(pickle.dumps(job))

        self._messages = MessageReader(folder / MESSAGE_FILE)
        cleanup.callback(self._messages.close)
        self._outputs = [
            _OutputRelay(folder / "stdout", sys.stdout if show_output else None, cleanup),
            _OutputRelay(folder / "stderr", sys.stderr if show_output else None, cleanup),
        ]
        prefix = confinement.command_prefix(folder) if self._is_confined else []
        self._started_at = time.monotonic()
        self.seconds_run = 0.0
        self._is_stopped = False
        self._process = subprocess.Popen(
            [*prefix, sys.executable, "-u", "-c", _START_CHILD, json.dumps(import_path), folder],
            cwd=folder,
            env=environment,
            stdout=self._outputs[0].file_for_child,
            stderr=self._outputs[1].file_for_child,
            start_new_session=True,
        )
        cleanup.callback(self.stop)

    def messages(self, timeout: float) -> Iterator[object]:
        """The child's messages as they arrive. The last one is always an `Ending`."""
        while True:
            status = self._process.poll()  # Asked first, so that no last message is missed.
            for message in self._messages.receive():
                self._relay_output_and_count_time()
                if isinstance(message, Ending):
                    yield self._with_real_paths(message)
                    return
                yield message
                if self.seconds_run > timeout:
                    break
            self._relay_output_and_count_time()
            if self.seconds_run > timeout:
                yield Ending(timed_out=True)
                return
            if status is not None:
                yield Ending(_crash_from_exit_status(status))
                return
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def uncopied_path_behind(self, crash: Crash) -> Path | None:
        """A file or folder that the crash is about, and that was not really copied."""
        for path in map(Path, crash.paths):
            real_path = self.project.real_path(path)
            if real_path and self.project.can_copy_more_of(real_path):
                return real_path
        return None

    def refused_path_behind(self, crash: Crash) -> Path | None:
        """The path outside the temporary folder, if a refused write to it caused the crash."""
        if not (crash.is_refusal and self._is_confined):
            return None
        for path in map(Path, map(os.path.realpath, crash.paths)):
            # The user may lack the right to read a file. That is no refusal of tdref's.
            is_unreadable = os.path.exists(path) and not os.access(path, os.R_OK)
            if not (path.is_relative_to(self.folder) or path == path.parent or is_unreadable):
                return path
        return None

    def _with_real_paths(self, ending: Ending) -> Ending:
        if ending.crash is None:
            return ending
        message = self.project.with_real_paths(ending.crash.message)
        return Ending(replace(ending.crash, message=message))

    def _relay_output_and_count_time(self) -> None:
        self.seconds_run = time.monotonic() - self._started_at
        for output in self._outputs:
            output.relay()

    def _translate_import_folder(self, folder: str) -> str:
        return self.project.translate(folder) if is_user_file(folder + os.sep) else folder

    def _environment_variables(self, mirror_home: bool) -> dict[str, str]:
        temporary = self.folder / "tmp"
        temporary.mkdir()
        variables = {"PYTHONHASHSEED": "0", **os.environ, **_NO_WINDOWS_OR_UPLOADS}
        variables |= dict.fromkeys(_TEMPORARY_FOLDER_VARIABLES, str(temporary))
        variables |= {ROOT_OF_COPY: str(self.folder / "root"), "PYTHONIOENCODING": "utf-8"}
        variables["PWD"] = variables[STARTING_FOLDER] = str(self.project.path_in_copy(Path.cwd()))
        if mirror_home and os.path.isdir(home := os.path.expanduser("~")):
            variables["HOME"] = str(self.project.mirror_home_folder(Path(home).resolve()))
        return variables

    def stop(self) -> None:
        """End the child and every process that it started."""
        if self._is_stopped:  # Its process id may belong to another process by now.
            return
        # The process group misses processes that left it, and the family tree misses orphans.
        family: Sequence[psutil.Process] = []
        if self._process.poll() is None:
            with suppress(psutil.Error):
                family = psutil.Process(self._process.pid).children(recursive=True)
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        self._is_stopped = True


class _OutputRelay:
    """Copies what the child prints to a stream of the parent, which may be a notebook's."""

    def __init__(self, path: Path, stream: TextIO | None, cleanup: ExitStack) -> None:
        self.file_for_child = cleanup.enter_context(path.open("ab"))
        self._reader = cleanup.enter_context(path.open("rb", buffering=0))
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stream = stream

    def relay(self) -> None:
        if self._stream is not None and (text := self._decoder.decode(self._reader.read())):
            encoding = self._stream.encoding or "utf-8"
            self._stream.write(text.encode(encoding, errors="replace").decode(encoding))
            self._stream.flush()


def _crash_from_exit_status(status: int) -> Crash | None:
    if status == 0:
        return None
    if status > 0:
        return Crash(f"status {status}", f"its process exited with status {status}")
    description = signal.strsignal(-status)
    return Crash(f"signal {-status}", f"its process was killed by signal {-status} ({description})")


class _Terminated(BaseException):
    """Unwinds the stack after a signal that would have ended this process at once."""


@contextmanager
def _cleanup_on_termination() -> Iterator[None]:
    """Delay the effect of SIGTERM and SIGHUP until the cleanup inside this block has run."""
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # A second signal must not interrupt the cleanup.
            raise _Terminated

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread may set a signal's handler.
    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
