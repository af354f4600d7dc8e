"""A torch module that stands in for a critic, and looks up the values of a generated test case.

In a test case, an observation is three numbers: its timestep t, its column in the batch, and 1 if
it is the final observation of an episode. So they can be used as indices into a table of values.
"""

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
        # Every observation, as an array of shape [t, column, final, 3].
        observations = np.moveaxis(np.indices((length + 1, columns, 2), dtype=float), 0, -1)
        values = torch.as_tensor(case.critic(observations, of))
        # Not a torch buffer: copying one network's state into another must not change its values.
        self.table = values.reshape(length + 1, columns, 2, -1)
        self.unused = torch.nn.Parameter(torch.zeros(()))  # An optimiser needs a parameter.

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        t, column, final = observations.long().unbind(-1)
        dtype = torch.promote_types(observations.dtype, torch.float32)
        table = self.table.to(observations.device, dtype)
        return table[t.clamp(max=len(table) - 1), column, final] + 0 * self.unused
