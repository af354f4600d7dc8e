"""The torch network that `tdref.check` passes to a user's loss function in order to test it.

Each weight is one action value of one state. So tdref chooses the network's outputs exactly, and
the gradient of a weight shows how the loss trains that action value.
"""

from typing import TYPE_CHECKING

from tdref.extras import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", extra="torch")


class OneHotNetwork(torch.nn.Linear):
    """A linear layer whose output for the one-hot state s is exactly `values[s]`.

    It uses no matrix product, because TF32 and autocast would round that.
    """

    def __init__(self, values: torch.Tensor) -> None:
        states, actions = values.shape
        # On the meta device, initialisation draws nothing from the user's random generator.
        super().__init__(states, actions, bias=False, device="meta")
        self.weight = torch.nn.Parameter(values.T.clone())

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return (input.unsqueeze(-2) * self.weight).sum(-1)
