"""How code inside a subject tells the oracle of what no number would show."""


class FaultSeen(Exception):
    """Raised inside a subject. The oracle reports it under `fault`, a name from the catalogue."""

    def __init__(self, fault: str, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Misuse(ValueError):
    """The subject does not play the case as it is meant to, so its results say nothing."""
