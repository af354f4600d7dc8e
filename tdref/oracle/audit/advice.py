"""Advice that several of an audit's messages give. A remedy is code for the user to paste."""

from tdref.oracle.audit.loading import names_option

SAVE_BOTH_FLAGS = "terminated=terminated, truncated=truncated,  # As env.step returned them."
SAVE_NEXT_VALUES = (
    "next_values=next_values,  # The value of each step's next observation, before any reset."
)
IF_ALREADY_BOOTSTRAPPED = (
    "If your rewards already include gamma times the final value at each time limit, as in "
    f"Stable-Baselines3, pass {names_option('bootstrapped_rewards', 'rewards')}."
)
