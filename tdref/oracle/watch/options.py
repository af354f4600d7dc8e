"""What the user tells `watch` about a script."""

from dataclasses import dataclass

from tdref.oracle.references import FAULTS
from tdref.oracle.watch.report import Watch

DEFAULT_TIMEOUT = 300.0
_LONGEST_TIMEOUT = 1e8


@dataclass(frozen=True)
class WatchOptions:
    subject: str  # What the report calls the script.
    gamma: float | None = None
    lam: float | None = None
    declared: tuple[str, ...] = ()  # Faults that the script has on purpose.
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        for name, rate in (("gamma", self.gamma), ("lam", self.lam)):
            if rate is not None and not 0 <= rate <= 1:
                raise ValueError(f"{name} is {rate}; expected a number from 0 to 1")
        if not 0 < self.timeout < _LONGEST_TIMEOUT:
            raise ValueError(f"timeout is {self.timeout}; expected a positive number of seconds")
        for name in self.declared:
            if name not in FAULTS:
                raise ValueError(f"{name!r} is not in the fault catalogue: {', '.join(FAULTS)}")

    def empty_report(self) -> Watch:
        return Watch(subject=self.subject, reference="", declared=list(self.declared))
