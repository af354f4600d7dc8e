"""What `check`, `audit` and `watch` share to explain a difference from a reference.

Each command collects its own evidence, and says which of it a hypothesis gets wrong. The rest
is here:

- `hypotheses`: faults, and the reference with some faults applied.
- `search`: the fewest faults that explain the evidence.
- `regression`, `fit` and `normalization`: γ, λ, a scale and a shift, fitted to the evidence.
- `readings`: ways in which tdref may have misread the input, and the hint for each.
- `tolerance` and `pattern`: which entries are wrong, and what they have in common.
- `report` and `console`: the verdict, and its text.

Nothing here imports torch, JAX or Gymnasium.
"""
