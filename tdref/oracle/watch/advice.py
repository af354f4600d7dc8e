"""What to do next, for the many reports in which it is the same."""

USE_CHECK_OR_AUDIT = (
    "Test the function that computes the targets with `tdref check FILE:FUNCTION`,\n"
    "or save one rollout and test it with `tdref audit`."
)
TRAIN_LONGER = (
    "Let the script train for longer, or raise --timeout.\n"
    "If that does not help, use `tdref check` or `tdref audit`."
)
