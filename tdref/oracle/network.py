"""The network that the subject of a loss is given."""

from typing import TYPE_CHECKING

from tdref.extras import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", extra="torch")


class OneHotNetwork(torch.nn.Linear):
    """A linear layer with no matrix product, which TF32 and autocast would round."""

    def __init__(self, values: torch.Tensor) -> None:
        states, actions = values.shape
        super().__init__(states, actions, bias=False, device="meta")  # Leaves torch's seed alone.
        self.weight = torch.nn.Parameter(values.T.clone())

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return (input.unsqueeze(-2) * self.weight).sum(-1)
