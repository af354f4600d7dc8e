"""A trial is one call of the function under test (the subject): its outputs, or why it has none.

`tdref.check` makes one for each generated input (case). A reference describes the function of tdref
that the subject is compared with, and a form says which array library and dtype it gets.
"""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.extras import require
from tdref.oracle.case import Case
from tdref.oracle.check.subject import Subject
from tdref.oracle.check.transition_loop import Arguments
from tdref.oracle.diagnose import tolerance
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.form import Form
from tdref.oracle.plan import Plan
from tdref.oracle.signals import FaultSeen, Misuse

# What torch and JAX say when code asks for a GPU that the machine does not have.
_MISSING_DEVICE = re.compile(
    "not (compiled|linked) with|No CUDA GPUs|NVIDIA driver|invalid device ordinal|Unknown backend"
)
# These keep the traceback in a report to a few lines.
_FRAMES_SHOWN = 2
_LONGEST_MESSAGE = 300


class Problem(NamedTuple):
    """Why a call gave no numbers to compare.

    Its kind is "crash" for an exception, "shape" for an output of the wrong shape or type, and
    "seen" for a fault that a helper of `tdref.pipelines` detected while the subject ran.
    """

    kind: Literal["crash", "shape", "seen"]
    label: str  # The exception's type, or the fault's name.
    detail: str


@dataclass
class Trial:
    """One call of the subject on one generated case.

    Attributes:
        case: The input.
        outputs: The results by name, such as "advantages", as float64 [time, batch] arrays.
        problem: Why there are no outputs, if there are none.
        unsampled: The timesteps that the subject masked in its result, as never produced.
        is_pipeline: Whether the subject is a collector or buffer, which may hold timesteps back.
        field_names: The names of the fields, if the subject returned a named tuple.
        reference_outputs: The reference's results on this case, cached after their first use.
        plan: How the reference computes them, which a fault can change. It is cached too.
    """

    case: Case
    outputs: Outputs = field(default_factory=dict)
    problem: Problem | None = None
    unsampled: NDArray[np.bool_] | None = None
    is_pipeline: bool = False
    field_names: tuple[str, ...] = ()
    reference_outputs: Outputs | None = None
    plan: Plan | None = None

    @property
    def crashed(self) -> bool:
        return self.problem is not None and self.problem.kind == "crash"

    @property
    def rows_returned(self) -> int:
        """For how many timesteps there is a result, not counting masked tokens."""
        if self.problem:
            return 0
        returned = self.case.rows.get("mask", np.ones(self.case.shape, bool))
        if self.unsampled is not None:
            returned = returned & ~self.unsampled
        return int(returned.sum())

    @cached_property
    def magnitude(self) -> float:
        """The size of the case's rewards and values, which sets the size of rounding errors."""
        return tolerance.magnitude(self.case)

    def has_same_problem(self, other: "Trial") -> bool:
        """Whether both failed in the same way, such as with the same type of exception."""
        if self.problem is None or other.problem is None:
            return False
        return (self.problem.kind, self.problem.label) == (other.problem.kind, other.problem.label)


def call_subject(
    subject: Subject,
    arguments: Arguments,
    case: Case,
    read_result: Callable[[object, Arguments, Case], Trial],
) -> Trial:
    """Call the subject. Errors of its code become a `Problem`; errors of the setup are raised."""
    try:
        result = subject.call(arguments, case)
    except FaultSeen as seen:
        return Trial(case, problem=Problem("seen", seen.fault, str(seen)))
    except (Misuse, ImportError):
        raise
    except (Exception, SystemExit) as error:
        if _MISSING_DEVICE.search(str(error)):
            raise Misuse(
                f"{subject.name} uses a device that this machine does not have. Run the check on "
                f"a machine that has it, or let the function use the CPU. The error was: {error}"
            ) from error
        return Trial(case, problem=Problem("crash", type(error).__name__, _short_traceback(error)))
    try:
        return read_result(result, arguments, case)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        detail = f"it returned {_describe_type(result)}: {error}"
        return Trial(case, problem=Problem("shape", "", detail))


@contextmanager
def array_library_ready(form: Form, reference: Reference) -> Iterator[None]:
    """Checks the device, and turns on what the cases need: JAX's float64, or torch's gradients."""
    try:
        form.convert(np.zeros(1))
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f"device is {form.device!r}, which cannot be used on this machine. Leave `device` out "
            f"to use the CPU. The error was: {error}"
        ) from None
    with form.active():
        if form.array == "torch" and reference.is_loss:
            torch = require("torch", extra="torch")
            with torch.inference_mode(False), torch.enable_grad():
                yield
        else:
            yield


def _describe_type(result: object) -> str:
    if result is None:
        return "None"
    if isinstance(result, tuple):
        return f"a tuple of {len(result)}"
    return f"one {type(result).__name__}"


def subject_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The traceback from the subject's own code on, without tdref's frames before it."""
    frames = traceback.extract_tb(error.__traceback__)
    calling_file = Subject.call.__code__.co_filename
    last_call = max(index for index, frame in enumerate(frames) if frame.filename == calling_file)
    return frames[last_call + 1 :]


def _short_traceback(error: BaseException) -> str:
    frames = subject_frames(error)[-_FRAMES_SHOWN:]
    lines = [f"{frame.filename}:{frame.lineno}: {frame.line or frame.name}" for frame in frames]
    message = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    return "\n".join([*lines, message[:_LONGEST_MESSAGE]])
