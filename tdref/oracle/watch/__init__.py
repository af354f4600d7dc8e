"""`tdref.watch`: runs a training script on planted numbers, and reads its targets from gradients.

To *plant* a number is to replace a reward, an episode's end or a network's output with a value that
tdref chose. The work is divided between two processes:

    child:   the script and `recorders/`, inside `sandbox/`  ->  a `Trace` of plain NumPy data
    parent:  that `Trace`, and `judge/`                      ->  the report

`session.py` connects them. The parent imports neither torch nor Gymnasium.
"""
