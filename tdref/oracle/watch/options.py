"""What the user tells `watch` about a script."""

from dataclasses import dataclass

from tdref.oracle.form import one_of
from tdref.oracle.references import FAULTS
from tdref.oracle.watch.report import Watch

DEFAULT_TIMEOUT = 300.0
# In seconds: about three years. It rules out infinity, and is above any real run's length.
_LONGEST_TIMEOUT = 1e8


@dataclass(frozen=True)
class WatchOptions:
    subject: str  # What the report calls the script.
    # The discount γ and the λ of GAE or of traces that the user intends. The script's targets must
    # use them. If one is None, tdref looks for it in the script's variables.
    gamma: float | None = None
    lam: float | None = None
    declared: tuple[str, ...] = ()  # Faults that the script has on purpose, given as `variant`.
    timeout: float = DEFAULT_TIMEOUT  # The most seconds for one run of the script.

    def __post_init__(self) -> None:
        for name, rate in (("gamma", self.gamma), ("lam", self.lam)):
            if rate is not None and not 0 <= rate <= 1:
                raise ValueError(f"{name} is {rate}; expected a number from 0 to 1")
        if not 0 < self.timeout < _LONGEST_TIMEOUT:
            raise ValueError(
                f"timeout is {self.timeout}; expected a number of seconds above 0 and below "
                f"{_LONGEST_TIMEOUT:,.0f}"
            )
        for name in self.declared:
            one_of("variant", name, FAULTS)

    def empty_report(self) -> Watch:
        return Watch(subject=self.subject, reference="", declared=list(self.declared))
