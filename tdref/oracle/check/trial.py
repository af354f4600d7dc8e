"""One call of the subject: what came back, or why nothing did."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tdref.extras import require
from tdref.oracle.case import Case
from tdref.oracle.check.subject import Subject
from tdref.oracle.diagnose import tolerance
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.form import Form
from tdref.oracle.signals import FaultSeen, Misuse

_NO_DEVICE = re.compile(
    "not (compiled|linked) with|No CUDA GPUs|NVIDIA driver|invalid device ordinal|Unknown backend"
)


class Problem(NamedTuple):
    """Why a call gave nothing to compare."""

    kind: str  # "crash", "shape" or "seen"
    label: str  # The exception's type, or the fault's name.
    detail: str


@dataclass
class Trial:
    """One call of the subject."""

    case: Case
    outputs: Outputs = field(default_factory=dict)
    problem: Problem | None = None
    unsampled: np.ndarray | None = None  # The rows that the subject masked as never produced.
    may_wait: bool = False  # Only a pipeline may hold rows back.
    labels: tuple[str, ...] = ()  # The fields of a named tuple that it returned.
    reference_outputs: Outputs | None = None

    @property
    def crashed(self) -> bool:
        return self.problem is not None and self.problem.kind == "crash"

    @property
    def rows(self) -> int:
        """How many came back, other than masked tokens."""
        kept = self.case.rows.get("mask", np.ones(self.case.shape, bool))
        came_back = kept if self.unsampled is None else kept & ~self.unsampled
        return 0 if self.problem else int(came_back.sum())

    @cached_property
    def magnitude(self) -> float:
        return tolerance.magnitude(self.case)


def attempt(
    subject: Subject, arguments: dict[str, Any], case: Case, read: Callable[..., Trial]
) -> Trial:
    try:
        result = subject.call(arguments)
    except FaultSeen as seen:
        return Trial(case, problem=Problem("seen", seen.fault, str(seen)))
    except (Misuse, ImportError):
        raise
    except (Exception, SystemExit) as error:
        if _NO_DEVICE.search(str(error)):
            raise Misuse(f"the subject needs a device that is missing: {error}") from error
        return Trial(case, problem=Problem("crash", type(error).__name__, _traceback(error)))
    try:
        return read(result, arguments, case)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        detail = f"it returned {_described(result)}: {error}"
        return Trial(case, problem=Problem("shape", "", detail))


@contextmanager
def ready(form: Form, reference: Reference) -> Iterator[None]:
    """The subject's array library, set up as the cases need it."""
    try:
        form.convert(np.zeros(1))
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"device is {form.device!r}, which cannot be used here: {error}") from None
    with form.active():
        if form.array == "torch" and reference.outputs == ("loss",):
            torch = require("torch", extra="torch")
            with torch.inference_mode(False), torch.enable_grad():
                yield
        else:
            yield


def _described(result: Any) -> str:
    if isinstance(result, tuple):
        return f"a tuple of {len(result)}"
    return "None" if result is None else f"one {type(result).__name__}"


def subject_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The frames from the subject's own on, without tdref's or those of `jax.grad` before it."""
    frames, call = traceback.extract_tb(error.__traceback__), Subject.call.__code__.co_filename
    return frames[max(k for k, frame in enumerate(frames) if frame.filename == call) + 1 :]


def _traceback(error: BaseException) -> str:
    """The error, after the subject's last two frames."""
    frames = subject_frames(error)[-2:]
    lines = [f"{frame.filename}:{frame.lineno}: {frame.line or frame.name}" for frame in frames]
    message = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    return "\n".join([*lines, message[:300]])
