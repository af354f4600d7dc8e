"""What the parent process asks of the child, and what the child reports besides a `Trace`."""

from dataclasses import dataclass

from tdref.oracle.watch.planted import Planting

# Files in the temporary folder that both processes use.
JOB_FILE = "job"
MESSAGE_FILE = "messages"


@dataclass(frozen=True)
class Job:
    program: bytes  # The pickle of a function of no arguments.
    working_folder: str
    import_path: list[str]
    confined: bool
    planting: Planting | None  # None runs the program with no hooks.


@dataclass(frozen=True)
class Progress:
    steps: int = 0
    backward_passes: int = 0


@dataclass(frozen=True)
class Crash:
    """An exception that ended the program, or the death of its process."""

    kind: str  # The exception's class, or the signal's name.
    message: str
    location: str = ""  # The last line of the user's code that ran, if that is known.
    is_refusal: bool = False  # It reads like the operating system's refusal of a write.
    paths: tuple[str, ...] = ()  # Absolute paths that the error may be about, likeliest first.


@dataclass(frozen=True)
class Ending:
    """The last message of a run."""

    crash: Crash | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class CellStepped:
    """A cell of a notebook has taken its first environment step."""

    number: int


@dataclass(frozen=True)
class CellFailed:
    """A cell raised an error after an earlier one had been interrupted."""

    number: int


@dataclass(frozen=True)
class NotebookFinished:
    """Its last cell has run."""
