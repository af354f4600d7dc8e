"""Watches a notebook, which may train several agents in different cells.

A run ends at its first verdict. The notebook is then run again, with each cell that has stepped an
environment so far interrupted, until a run finds no more training.
"""

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

from tdref.extras import require
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.report import Watch
from tdref.oracle.watch.sandbox.messages import CellFailed, CellStepped, NotebookFinished
from tdref.oracle.watch.sandbox.process import Sandbox
from tdref.oracle.watch.sandbox.programs import NotebookProgram
from tdref.oracle.watch.session import watch_program
from tdref.oracle.watch.several_agents import agents_of, combine
from tdref.oracle.watch.table_trace import TableTrace
from tdref.oracle.watch.trace import Trace

_CELL_TYPES = ("code", "markdown", "raw")


def read_notebook(name: str) -> NotebookProgram:
    nbformat = require("nbformat", extra="notebook")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About cell ids, which do not matter here.
            text = Path(name).read_text("utf-8-sig")
            notebook = nbformat.convert(nbformat.reader.reads(text), to_version=4)
        for position, cell in enumerate(notebook.cells, start=1):
            if cell.get("cell_type") not in _CELL_TYPES or not isinstance(cell.get("source"), str):
                raise ValueError(f"its cell number {position} has no valid type or source")
        cells = tuple(cell.source for cell in notebook.cells if cell.cell_type == "code")
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise ValueError(
            f"{name} cannot be read as a Jupyter notebook ({error}). Save it again from Jupyter."
        ) from None
    language = notebook.metadata.get("kernelspec", {}).get("language", "python")
    if not language.lower().startswith("python"):
        raise ValueError(f"{name} is a notebook in {language}; expected one in Python")
    return NotebookProgram(name, cells)


@dataclass
class _NotebookRun:
    """What the messages of one run say about the cells."""

    stepped_cells: set[int] = field(default_factory=set)
    failed_cells: set[int] = field(default_factory=set)
    has_trained: bool = False
    is_finished: bool = False

    def listen(self, message: object) -> None:
        if isinstance(message, CellStepped):
            self.stepped_cells.add(message.number)
        elif isinstance(message, CellFailed):
            self.failed_cells.add(message.number)
        elif isinstance(message, NotebookFinished):
            self.is_finished = True
        elif isinstance(message, Trace):
            self.has_trained |= bool(message.records)
        elif isinstance(message, TableTrace):
            self.has_trained |= bool(message.tables)


def watch_notebook(notebook: NotebookProgram, sandbox: Sandbox, options: WatchOptions) -> Watch:
    reports: list[Watch] = []
    failed_cells: set[int] = set()
    idle_cells: set[int] = set()
    while True:
        run = _NotebookRun()
        report = watch_program(replace(sandbox, program=notebook), options, run.listen)
        failed_cells |= run.failed_cells
        if run.has_trained or not reports:
            reports.append(report)
        else:
            idle_cells = run.stepped_cells
        last_cell = max(run.stepped_cells, default=len(notebook.cells))
        if run.is_finished or not run.has_trained or last_cell == len(notebook.cells):
            break
        interrupted = sorted({*notebook.interrupted_cells, *run.stepped_cells})
        notebook = replace(notebook, interrupted_cells=tuple(interrupted))

    not_covered = agents_of(reports[-1])[-1].not_covered
    if idle_cells:
        not_covered.append(f"{_cells(idle_cells)}, where tdref saw steps but no training")
    if failed_cells:
        not_covered.append(f"{_cells(failed_cells)}, which failed once training was cut short")
    return combine(reports)


def _cells(numbers: set[int]) -> str:
    return f"{'cell' if len(numbers) == 1 else 'cells'} {', '.join(map(str, sorted(numbers)))}"
