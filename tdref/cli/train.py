"""`tdref train`: learn a Gymnasium environment with the reference updates."""

import argparse
import json
import math
import sys
import warnings
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from tdref.cli import RIGHT
from tdref.maths.learner import TRACES
from tdref.training.settings import DEFAULT_MAX_STEPS, DEFAULTS, Settings

if TYPE_CHECKING:
    from tdref.training.result import Result

_QUICK_TO_SOLVE = 1000  # States.


def schedule(text: str) -> float | tuple[float, ...]:
    """One number, or FIRST:LAST."""
    return tuple(map(float, text.split(":"))) if ":" in text else float(text)


_OPTIONS: dict[str, tuple[Any, str]] = {
    "alpha": (schedule, "step size, or Adam's learning rate: a number, or FIRST:LAST"),
    "epsilon": (schedule, "chance of exploring: a number, or FIRST:LAST"),
    "gamma": (float, "discount (default 0.99)"),
    "lam": (float, "decay of the traces"),
    "n": (int, "rewards in each target"),
    "episodes": (int, "episodes in a run"),
    "steps": (int, "end a run with the episode that reaches this many steps"),
    "max-steps": (int, f"truncate episodes here (default: the time limit, or {DEFAULT_MAX_STEPS})"),
    "runs": (int, "independent runs to average (default 1)"),
    "seed": (int, "one seed gives one result (default 0)"),
    "replay": (int, "rows in a network's replay buffer; 0 for none"),
    "target-every": (int, "steps between copies to the target network; 0 for none"),
    "batch-size": (int, "rows in each update of a network"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV_ID", help="such as CliffWalking-v1 or CartPole-v1")
    parser.add_argument(
        "--method", required=True, choices=DEFAULTS, metavar="NAME", help=", ".join(DEFAULTS)
    )
    for name, (kind, summary) in _OPTIONS.items():
        parser.add_argument(f"--{name}", type=kind, help=summary)
    parser.add_argument("--trace", choices=TRACES, help="how a visit marks its trace")
    parser.add_argument(
        "--env-options",
        type=json.loads,
        default={},
        metavar="JSON",
        help="""arguments for gymnasium.make, such as '{"is_slippery": false}'""",
    )
    parser.add_argument("--plot", metavar="FILE", help="save the curve, and a grid world's policy")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from tdref.training import environments, train  # Gymnasium is an extra.

    if arguments.plot is not None:
        from tdref.training import plot

        plot.checked_path(arguments.plot)
    if not isinstance(arguments.env_options, dict):
        raise ValueError(f"--env-options is {arguments.env_options!r}; expected a JSON object")
    options = {name: value for name, value in vars(arguments).items() if name in Settings._fields}
    # What an environment prints must not get into the JSON.
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"tdref train: {message}")
        with environments.make(arguments.env, **arguments.env_options) as env:
            result = train.train(env, **options)
    if arguments.plot is not None:
        result.plot(arguments.plot)
    summary = _summary(result)
    print(json.dumps(_finite(summary)) if arguments.json else _as_text(summary))
    return RIGHT


def _summary(result: "Result") -> dict[str, Any]:
    from tdref.training.exact import NoExactValues

    summary = {
        "env": result.env,
        "method": result.method,
        "settings": result.settings,
        "compiled": result.model is not None,
        "steps": result.steps,
        "returns": result.returns.tolist(),
        "lengths": result.run_lengths.mean(0).tolist(),
    }
    if result.errors is not None:
        summary["errors"] = result.errors.tolist()
    if result.model and result.model.states <= _QUICK_TO_SOLVE:
        with suppress(NoExactValues):
            summary["greedy_value"], summary["optimal_value"] = result.start_values()
    return summary


def _finite(summary: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, which is what a policy that never finishes may be worth."""
    return {
        name: None if isinstance(value, float) and math.isinf(value) else value
        for name, value in summary.items()
    }


def _as_text(summary: dict[str, Any]) -> str:
    returns = summary["returns"]
    last = returns[-min(100, max(len(returns) // 5, 1)) :]
    loop = "in the compiled loop" if summary["compiled"] else "through the environment's API"
    lines = [
        f"{summary['method']} on {summary['env']}: {summary['steps']:,} steps {loop}",
        ", ".join(f"{name}={value}" for name, value in summary["settings"].items()),
        f"mean return of the last {len(last)} of {len(returns):,} episodes: "
        f"{sum(last) / len(last):.4g}",
    ]
    if "errors" in summary:
        errors = summary["errors"]
        lines.append(
            f"RMS error: {errors[-1]:.3g} at the end, {sum(errors) / len(errors):.3g} on average"
        )
    if "greedy_value" in summary:
        lines.append(
            f"exact value at the start: {summary['greedy_value']:.4g} for the first run's greedy "
            f"policy, {summary['optimal_value']:.4g} at best"
        )
    return "\n".join(lines)
