"""Judges a tabular script from the changes of its tables.

1. `layouts` lists the ways to read a container as rows of states and columns of actions.
2. `training_run` works out which entry belongs to each step, from where the changes fall.
3. `fitting` proposes methods whose α, γ and λ fit the changes inside episodes.
4. `replay` computes every change with tdref's own update formulas, and compares.
5. `verdict` turns the method that explains every change into a report.
"""
