"""Checks that the γ, λ and other numbers recovered from the targets are the ones that are meant."""

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.hyperparameters import Rate, nearly_equal

_SYMBOLS: dict[Rate, str] = {"gamma": "γ", "lam": "λ"}


def check_recovered_numbers(findings: Findings) -> None:
    known, formulas = findings.hyperparameters, findings.formulas
    unconfirmed: dict[str, float] = {}
    for formula in formulas:
        unconfirmed |= formula.unconfirmed_numbers(known)
    used_lams = [formula.lam or 0.0 for formula in formulas]
    if _stated_lam_is_unused(findings, used_lams):
        unconfirmed.setdefault("lam", max(used_lams))

    _check_for_swapped_rates(findings)
    _note_unused_value(findings, "gamma", [formula.gamma for formula in formulas])
    _note_unused_value(findings, "lam", used_lams)
    _check_reward_scale(findings, unconfirmed)
    if any(formula.reward.scale == 0 and not formula.reward.own for formula in formulas):
        findings.add_doubt(
            "The environment's rewards have no effect on the targets.",
            "If the script replaces the rewards on purpose, do that in an environment wrapper.",
        )
    for rate in _SYMBOLS:
        if rate in unconfirmed:
            _report_unconfirmed_rate(findings, rate, unconfirmed.pop(rate))
    for name, value in unconfirmed.items():
        findings.add_doubt(
            f"The script trains with {name} = {number(value)}, but none of its variables holds "
            "that number."
        )


def _check_reward_scale(findings: Findings, unconfirmed: dict[str, float]) -> None:
    scale = unconfirmed.get("a reward scale")
    if scale is not None and scale < 0:
        text, fix = "A higher reward lowers its step's target.", "add the reward to the target"
    elif scale is not None and nearly_equal(
        scale, [formula.gamma for formula in findings.formulas]
    ):
        text, fix = "Each step's own reward is multiplied by γ.", "discount only what follows it"
    else:
        return
    del unconfirmed["a reward scale"]
    findings.add_difference(text, fix, findings.trace.records)


def _slip_that_gives(findings: Findings, gamma: float) -> str | None:
    """How a wrong expression of the script's own numbers gives this discount, if one does."""
    known = findings.hyperparameters
    if len(known.stated("gamma")) != 1 or gamma in known.named("gamma|discount"):
        return None
    (stated,) = known.stated("gamma")
    slips = {1.0: "The discount is missing", 1 - stated: "That is 1 − γ"}
    if not known.named("skip|repeat"):  # A step that stands for several has a power of γ.
        slips |= {stated**n: f"That is γ to the power {n}" for n in known.window_lengths()[1:]}
    if (actions := findings.steps.info.num_actions) > 1:
        slips[stated / actions] = "That is γ divided by the number of actions"
    for lam in known.stated("lam"):
        slips |= {lam: "That is its λ", stated * lam: "That is γ·λ"}
    nearest = nearly_equal(gamma, slips, within=1e-5)
    return None if nearest is None else slips[nearest]


def _stated_lam_is_unused(findings: Findings, used_lams: list[float]) -> bool:
    known = findings.hyperparameters
    stated = known.stated("lam")
    # A one-step script may hold a λ that it does not need, such as an unused default.
    should_be_used = "lam" in known.given or (any(used_lams) and max(stated, default=1) < 1)
    return should_be_used and set(stated).isdisjoint(used_lams)


def _check_for_swapped_rates(findings: Findings) -> None:
    gammas, lams = (findings.hyperparameters.stated(rate) for rate in _SYMBOLS)
    for formula in findings.formulas:
        if formula.gamma != formula.lam and formula.lam in gammas and formula.gamma in lams:
            findings.add_doubt(
                "Some of the script's variables for γ hold the value of λ, and the reverse. A "
                "function call may have swapped the two.",
                "Pass --gamma and --lam with the values that you intend.",
            )


def _note_unused_value(findings: Findings, rate: Rate, used: list[float]) -> None:
    stated = set(findings.hyperparameters.stated(rate))
    unused = sorted(stated.difference(used))
    if not (unused and stated.intersection(used)):
        return
    if rate == "gamma":
        findings.add_doubt(
            f"The script trains with γ = {number(used[0])}, but it also holds "
            f"γ = {number(unused[0])}, and does not use it.",
            "Pass --gamma with the value that you intend.",
        )
    else:
        findings.add_note(
            f"The script also holds {_SYMBOLS[rate]} = {number(unused[0])}, but does not use it."
        )


def _report_unconfirmed_rate(findings: Findings, rate: Rate, value: float) -> None:
    known, symbol = findings.hyperparameters, _SYMBOLS[rate]
    trains_with = f"The script trains with {symbol} = {number(value)}"
    if rate in known.given:
        findings.report.differences.append(
            f"{trains_with}, and not with the {number(known.given[rate])} that you gave."
        )
        return
    if rate == "gamma" and (slip := _slip_that_gives(findings, value)):
        findings.add_difference(
            f"{trains_with}, but its variable for γ holds {number(known.stated(rate)[0])}. {slip}.",
            "multiply the next state's value by γ, once for each reward that comes before it",
            findings.trace.records,
        )
        return
    if stated := known.stated(rate):
        reason = f"its variable for {symbol} holds {' or '.join(map(number, stated))}"
    else:
        reason = "none of its variables holds that number"
    findings.add_doubt(
        f"{trains_with}, but {reason}.", f"Pass --{rate} with the value that you intend."
    )
