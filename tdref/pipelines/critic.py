"""The lookup critic as a torch module."""

from typing import TYPE_CHECKING

from tdref.extras import require
from tdref.oracle.case import Case

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", extra="torch")


class LookupCritic(torch.nn.Module):
    """Stands in for a value network or Q-network, and gives the values of the case.

    Observations [..., 3] give values [..., 1], or action values [..., actions]. A library may train
    it: its one parameter has gradient 0 and never changes the output.

    Args:
        case: The case to look values up in.
        of: Another row to look up, such as "target_q" for a target network.
    """

    def __init__(self, case: Case, of: str | None = None) -> None:
        super().__init__()
        self.case, self.of = case, of
        self.unused = torch.nn.Parameter(torch.zeros((), device=case.form.device))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        values = self.case.critic(observations, self.of) + 0 * self.unused
        return values.unsqueeze(-1) if values.ndim < observations.ndim else values
