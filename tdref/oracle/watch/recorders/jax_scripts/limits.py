"""What to tell the user about a JAX script that cannot be followed."""

import sys
from collections.abc import Mapping
from types import FrameType

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.advice import USE_CHECK_OR_AUDIT
from tdref.oracle.watch.user_code import source_location

_NETWORK_LIBRARIES = {"equinox": "Equinox", "haiku": "Haiku"}
_ENVIRONMENT_LIBRARIES = {
    "brax": "Brax",
    "mujoco_playground": "MuJoCo Playground",
    "jumanji": "Jumanji",
    "jaxmarl": "JaxMARL",
    "pgx": "Pgx",
    "navix": "NAVIX",
    "xminigrid": "XLand-MiniGrid",
    "envpool": "EnvPool",
}
_FRAMEWORKS = ("tdref.", "jax.", "flax.", "optax.", "equinox.", "chex.", "contextlib")


def calling_frame() -> FrameType:
    """The innermost frame of the script, or of the RL library that it uses."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_FRAMEWORKS):
        frame = frame.f_back
    return frame


def calling_line() -> str:
    frame = calling_frame()
    return source_location(frame.f_code.co_filename, frame.f_lineno)


def other_environment_library() -> str | None:
    return _first_imported(_ENVIRONMENT_LIBRARIES)


def _first_imported(libraries: Mapping[str, str]) -> str | None:
    return next((name for module, name in libraries.items() if module in sys.modules), None)


def _limit(reason: str) -> Doubt:
    return Doubt(reason, USE_CHECK_OR_AUDIT)


def no_known_environment(line: str) -> Doubt:
    library = other_environment_library()
    imports = f" It imports {library}." if library else ""
    return _limit(
        f"The script takes a gradient at {line}, but it has not called `step` of a gymnax or "
        f"Gymnasium environment.{imports} In a JAX script, tdref can follow only those two."
    )


def no_planted_layer(line: str, uses_flax: bool) -> Doubt:
    library = None if uses_flax else _first_imported(_NETWORK_LIBRARIES)
    imports = f" The script imports {library}." if library else ""
    return _limit(
        f"The gradient at {line} does not train a network that ends in Flax's `Dense` or "
        f"`Linear` layer.{imports} In a JAX script, tdref can follow only such networks."
    )


def custom_last_layer(line: str, width: int) -> Doubt:
    return _limit(
        f"The last `Dense` or `Linear` layer before the loss at {line} has {width} outputs, and "
        "they are not values, atoms or quantiles. tdref cannot follow a network that ends in "
        "another kind of layer, or a loss on a network's features."
    )


def recurrent_network(cell: str) -> Doubt:
    return _limit(
        f"The script calls a recurrent network ({cell}) at {calling_line()}. tdref can follow only "
        "networks whose output depends on one observation."
    )


def half_precision(dtype: str) -> Doubt:
    return _limit(
        f"A network's last layer returns {dtype}. tdref needs float32 or float64 there, to read "
        "the targets exactly."
    )


def not_a_dueling_sum() -> Doubt:
    return _limit(
        "A module combines a layer of one output with a wider layer, but not by adding them as a "
        "dueling network does. tdref cannot tell what its output means."
    )


def network_inside(operation: str, line: str) -> Doubt:
    return _limit(
        f"The loss at {line} calls a network or a policy inside `{operation}`, as a recurrent "
        "network or a rollout inside the loss does. tdref cannot read gradients there."
    )


def other_derivative() -> Doubt:
    return _limit(
        f"The script differentiates a network at {calling_line()} without `jax.grad` or "
        "`jax.value_and_grad`. tdref can follow only those two."
    )


def unreadable_step(name: str) -> Doubt:
    return _limit(
        f"`{name}.step` does not return what gymnax's `step` returns, so tdref cannot find the "
        "reward and the flags in it."
    )


def unexplained_done() -> Doubt:
    return _limit(
        "A wrapper ends episodes by itself, and returns only `done`. tdref cannot tell whether "
        "those ends are terminations or time limits."
    )


def hand_written_policy(line: str) -> Doubt:
    return _limit(
        f"The loss at {line} trains a policy for continuous actions, but not through `log_prob` "
        "of a Distrax or TensorFlow Probability distribution, nor only through a critic. tdref "
        "cannot read a log-probability that is written by hand."
    )


def never_applied(line: str, count: int) -> Doubt:
    return Doubt(
        f"The script took the gradient at {line} {count} times, and the weights of its network "
        "did not change.",
        "Keep the parameters that `apply_gradients` or `optax.apply_updates` returns, and use\n"
        "them in the next update. Check that the learning rate is not 0.",
    )
