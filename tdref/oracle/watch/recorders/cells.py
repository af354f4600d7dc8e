"""Reports which cells of a notebook step an environment, and interrupts a cell on request."""

from collections.abc import Callable
from typing import ClassVar

from tdref.oracle.watch.sandbox.messages import CellStepped

# A cell with fewer updates only tries its agent out, and a later cell trains it.
_FEWEST_BACKWARD_PASSES = 20


class Interrupted(BaseException):
    """Ends a cell, as Jupyter's stop button does."""


class CellRecorder:
    current: ClassVar["CellRecorder | None"] = None  # None in a run without hooks.

    def __init__(self, send: Callable[[object], None]) -> None:
        CellRecorder.current = self
        self.send = send
        self._cell: int | None = None  # Until its first step.
        self._should_interrupt = False
        self._has_stepped = False
        self._backward_passes = 0

    @property
    def has_trained_network(self) -> bool:
        return self._backward_passes >= _FEWEST_BACKWARD_PASSES

    def start_cell(self, number: int, interrupt: bool) -> None:
        self._cell, self._should_interrupt = number, interrupt

    def before_step(self) -> None:
        if self._should_interrupt:
            raise Interrupted
        if self._cell is not None:
            self.send(CellStepped(self._cell))
        self._cell, self._has_stepped = None, True

    def count_backward_pass(self) -> None:
        self._backward_passes += self._has_stepped
