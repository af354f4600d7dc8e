"""The report on one tabular agent."""

from dataclasses import dataclass

from tdref.oracle.watch.report import Watch


@dataclass(kw_only=True, eq=False, repr=False)
class TableWatch(Watch):
    """A `Watch` whose `line` is where the script steps its environment.

    Attributes:
        alpha: The step size, or None if it changes during training.
        trace: The kind of eligibility trace, or None if there is none.
    """

    alpha: float | None = None
    trace: str | None = None

    _never_judged = "exploration, the choice of α, or how observations become states"

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"alpha": self.alpha, "trace": self.trace}

    def _extent(self) -> str:
        return f"{self.compared:,} steps"

    def _evidence(self) -> list[list[str]]:
        paragraphs = [row.split("\n") for row in self.rows]
        if self.line:
            paragraphs.append([f"The loop steps at {self.line}"])
        return paragraphs
