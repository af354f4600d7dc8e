"""The lookup critic as a torch module."""

from typing import TYPE_CHECKING

import numpy as np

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
        length, columns = case.shape
        positions = np.moveaxis(np.indices((length + 1, columns, 2), dtype=float), 0, -1)
        # Not a buffer: copying one network's state into another must not change its values.
        self.table = torch.as_tensor(case.critic(positions, of)).reshape(length + 1, columns, 2, -1)
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        t, column, final = observations.long().unbind(-1)
        dtype = torch.promote_types(observations.dtype, torch.float32)
        table = self.table.to(observations.device, dtype)
        return table[t.clamp(max=len(table) - 1), column, final] + 0 * self.unused
