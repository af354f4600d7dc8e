"""Tests other people's RL code against tdref's own implementations, and explains what differs.

`check/` calls a function on generated inputs, `audit/` reads a saved rollout, and `watch/` follows
a running training script. All three use `families/`, which describes each of tdref's functions and
the known mistakes in implementing it, and `diagnose/`, which finds the mistakes that explain the
numbers and writes the report. The modules beside this one hold their shared data types.
"""
