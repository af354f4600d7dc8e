"""`tdref.audit`: tests the advantages and returns that a real run saved.

A *row* is one timestep of one environment or sequence, and a *column* is all the rows of one
environment or sequence. An audit goes through these modules, starting from `auditor`:

1. Load the arrays: `loading`, `formats`, `conversion`.
2. Turn them into the inputs of GAE: `parsing`, `gae_inputs`, `layout`, `sequences`, `rollout`.
3. Compare each saved row with what its inputs give: `residuals`, `excerpts`, `context`, `scaling`.
4. Decide, and name the faults: `verdict`, `fault_search`, `kl_faults`, `chance`, `flattened`.
5. Write the report: `reporting`, `doubts`, `suspect_inputs`, `remarks`, `hints`, `report`, `plot`.

GRPO and RLOO have no sum over time. `group_inputs` and `groups` audit those.
"""
