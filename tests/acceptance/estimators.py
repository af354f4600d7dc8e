"""The estimators and targets as a user would write them, each with switches for known faults.

Nothing here calls tdref. `faults` is a set of names. Where a fault has several forms, the form
follows a colon, as in "episode-boundary-leak:terminated".
"""

import numpy as np

from tests.acceptance.language import sequences


def has(faults, name):
    """Whether the fault is on, in any form."""
    return any(fault.partition(":")[0] == name for fault in faults)


def rows_of(faults, name, terminated, truncated):
    """The episode ends at which a fault shows."""
    time_limits = truncated & ~terminated
    forms = {name: terminated | truncated, f"{name}:terminated": terminated}
    forms[f"{name}:truncated"] = time_limits
    return next((forms[fault] for fault in faults if fault in forms), np.zeros_like(terminated))


def misread(faults, flags):
    """The flags as code with an index slip reads them."""
    if "done-flag-off-by-one" in faults:
        return np.append(flags[1:], False)
    if "done-flag-off-by-one:earlier" in faults:
        return np.append(False, flags[:-1])
    return flags


def ends(faults, rewards, values, next_values, gamma, terminated, truncated):
    """Each row's reward, what it bootstraps from, where sums stop, and the rows thrown away."""
    terminated, truncated = (misread(faults, flags != 0) for flags in (terminated, truncated))
    time_limits = truncated & ~terminated
    stops = terminated | truncated
    bootstraps = np.array(next_values)
    following = np.append(values[1:], next_values[-1:])
    if "truncation-as-termination" in faults:
        bootstraps[time_limits] = 0
    if "truncation-bootstraps-own-value" in faults:
        bootstraps[time_limits] = values[time_limits]
    if "truncation-bootstraps-reset-value" in faults or "truncation-ignored" in faults:
        bootstraps[time_limits] = following[time_limits]
    if "stale-last-value" in faults and not stops[-1]:
        bootstraps[-1] = values[-1]
    if "stale-last-value:always" in faults:
        bootstraps[-1] = values[-1]
    if "last-value-dropped" in faults and not stops[-1]:
        bootstraps[-1] = 0
    if "last-value-dropped:always" in faults:
        bootstraps[-1] = 0
    if "last-value-used-twice" in faults and len(rewards) > 1:
        bootstraps[-2] = bootstraps[-1]
    if "done-flag-off-by-one:in-bootstrap" in faults:  # As `terminated[t - 1]` reads.
        bootstraps[np.roll(terminated, 1)] = 0
    elif not has(faults, "terminal-bootstrap"):
        bootstraps[terminated] = 0
    if "done-flag-off-by-one:in-sum" in faults:
        stops = terminated | np.roll(truncated, 1)
    if "integer-reward-truncation" in faults and rewards.dtype.kind == "i":
        rewards = rewards.copy()
        rewards[time_limits] = rewards[time_limits] + gamma * bootstraps[time_limits]
        bootstraps[time_limits] = 0
    if "truncation-ignored" in faults:
        stops = terminated
    for name in ("episode-boundary-leak", "n-step-crosses-episode"):
        stops = stops & ~rows_of(faults, name, terminated, truncated)
    dropped = time_limits & ("truncation-drops-step" in faults)
    return rewards.astype(values.dtype), bootstraps, stops, dropped


def backward_sum(deltas, decays, stops, dropped):
    sums, running = np.zeros_like(deltas), 0.0
    decays = np.broadcast_to(decays, deltas.shape)
    for t in reversed(range(len(deltas))):
        running = deltas[t] if stops[t] else deltas[t] + decays[t] * running
        if dropped[t]:
            running = 0.0
        sums[t] = running
    return sums


def decayed_sum(faults, deltas, gamma, lam, stops, dropped):
    decay = lam if "decay-missing-gamma" in faults else gamma * lam
    sums = backward_sum(deltas, decay, stops, dropped)
    if "first-hop-missing-lambda" in faults:
        later = np.where(stops, 0, np.append(sums[1:], 0))
        return np.where(dropped, 0, deltas + gamma * later).astype(deltas.dtype)
    return sums


def gae(faults, rewards, values, next_values, gamma, lam, terminated, truncated):
    rewards, bootstraps, stops, dropped = ends(
        faults, rewards, values, next_values, gamma, terminated, truncated
    )
    return decayed_sum(faults, rewards + gamma * bootstraps - values, gamma, lam, stops, dropped)


def td_errors(faults, rewards, values, next_values, gamma, terminated, truncated):
    return gae(faults, rewards, values, next_values, gamma, 0.0, terminated, truncated)


def lambda_returns(faults, rewards, values, next_values, gamma, lam, terminated, truncated):
    if (
        "last-value-used-twice" in faults
        and len(rewards) > 1
        and not terminated[-2] + truncated[-2]
    ):
        values = np.append(values[:-1], next_values[-1])  # As the step before it reads it.
    return values + gae(faults, rewards, values, next_values, gamma, lam, terminated, truncated)


def discounted_returns(faults, rewards, values, next_values, gamma, terminated, truncated):
    return lambda_returns(faults, rewards, values, next_values, gamma, 1.0, terminated, truncated)


def gae_from_td_errors(faults, td_errors, gamma, lam, terminated, truncated):
    zeros = np.zeros_like(td_errors)
    return gae(faults, td_errors, zeros, zeros, gamma, lam, terminated, truncated)


def bootstrap_discount(faults, gamma, n, length):
    if "n-step-gamma-not-powered" in faults:
        return gamma
    return gamma ** (n if "n-step-short-window-discount" in faults else length)


def n_step_returns(faults, rewards, values, next_values, gamma, n, terminated, truncated):
    rewards, bootstraps, stops, dropped = ends(
        faults, rewards, values, next_values, gamma, terminated, truncated
    )
    returns = np.zeros_like(values)
    for t in range(len(rewards)):
        total = 0.0
        for last in range(t, min(t + n, len(rewards))):
            if dropped[last]:
                total += gamma ** (last - t) * values[last]
                break
            total += gamma ** (last - t) * rewards[last]
            if stops[last]:
                break
        if not (dropped[last] or ("terminal-bootstrap:in-windows" in faults and terminated[t])):
            total += bootstrap_discount(faults, gamma, n, last - t + 1) * bootstraps[last]
        returns[t] = total
    return returns


def n_step_advantages(faults, rewards, values, next_values, gamma, n, terminated, truncated):
    arguments = rewards, values, next_values, gamma, n, terminated, truncated
    return n_step_returns(faults, *arguments) - values


def ewma(faults, samples, lam, debias):
    averages, average = np.zeros_like(samples), 0.0
    for t, sample in enumerate(samples):
        average = lam * average + (1 - lam) * sample
        count = t + 2 if "ewma-debias-off-by-one" in faults else t + 1
        averages[t] = average / (1 - lam**count) if debias else average
    return averages


def token_gae(faults, rewards, values, mask, gamma, lam, next_values, terminated, truncated):
    parts = [
        _sequence_gae(faults, rewards[tokens], values[tokens], mask[tokens] != 0, gamma, lam, last)
        for tokens, last in sequences(faults, terminated, truncated, next_values)
    ]
    return np.concatenate(parts)


def _sequence_gae(faults, rewards, values, mask, gamma, lam, last):
    if "padding-leak" in faults:  # The plain loop over every position, masked afterwards.
        rewards, kept = rewards * mask, np.ones_like(mask)
    elif "masked-tokens-as-steps" in faults or "mask-as-terminal" in faults:
        rewards, values, kept = rewards * mask, values * mask, np.ones_like(mask)
    else:
        kept = mask
    advantages = np.zeros_like(rewards)
    if kept.any():
        rewards, values = rewards[kept], values[kept]
        stops = np.append(~mask[kept][1:], True) & ("mask-as-terminal" in faults)
        following = np.append(values[1:], values[-1] if has(faults, "stale-last-value") else last)
        deltas = rewards + gamma * following - values
        advantages[kept] = decayed_sum(faults, deltas, gamma, lam, stops, np.zeros_like(stops))
    return advantages * mask


def vtrace(
    faults, rewards, values, next_values, ratios, gamma, lam, rho_max, c_max, pg_rho_max,
    terminated, truncated,
):  # fmt: skip
    rewards, bootstraps, stops, dropped = ends(
        faults, rewards, values, next_values, gamma, terminated, truncated
    )
    rhos, cs = np.minimum(ratios, rho_max), lam * np.minimum(ratios, c_max)
    errors = rewards + gamma * bootstraps - values
    decays = cs if "decay-missing-gamma" in faults else gamma * cs
    corrections = backward_sum(rhos * errors, decays, stops, dropped)
    later = np.where(stops, 0, np.append(corrections[1:], 0))
    later = lam * later if "vtrace-advantage-mixes-lambda" in faults else later
    pg_rhos = np.minimum(ratios, rho_max if pg_rho_max is None else pg_rho_max)
    return values + corrections, np.where(dropped, 0, pg_rhos * (errors + gamma * later))


def retrace(faults, rewards, action_values, next_values, ratios, gamma, lam, terminated, truncated):
    rewards, bootstraps, stops, dropped = ends(
        faults, rewards, action_values, next_values, gamma, terminated, truncated
    )
    cs = lam * np.minimum(np.append(ratios[1:], 0), 1)
    decays = cs if "decay-missing-gamma" in faults else gamma * cs
    errors = rewards + gamma * bootstraps - action_values
    return action_values + backward_sum(errors, decays, stops, dropped)


def taken(q, actions):
    return q[np.arange(len(q)), actions]


def allowed(faults, q, legal):
    return q if "illegal-action-in-max" in faults else np.where(legal, q, -np.inf)


def sarsa_targets(
    faults, rewards, q_values, next_q, actions, next_actions, gamma, n, terminated, truncated
):
    if "sarsa-uses-max" in faults:
        actions, next_actions = q_values.argmax(1), next_q.argmax(1)
    values = taken(q_values, actions), taken(next_q, next_actions)
    return n_step_returns(faults, rewards, *values, gamma, n, terminated, truncated)


def q_learning_targets(
    faults, rewards, q_values, next_q, legal_now, legal, gamma, n, terminated, truncated
):
    values = allowed(faults, q_values, legal_now).max(1), allowed(faults, next_q, legal).max(1)
    return n_step_returns(faults, rewards, *values, gamma, n, terminated, truncated)


def expected_sarsa_targets(
    faults, rewards, q_values, next_q, policy, next_policy, gamma, n, terminated, truncated
):
    values = (q_values * policy).sum(1), (next_q * next_policy).sum(1)
    if "sarsa-uses-max" in faults:
        values = q_values.max(1), next_q.max(1)
    return n_step_returns(faults, rewards, *values, gamma, n, terminated, truncated)


def double_q_targets(
    faults, rewards, q_values, next_q, target_q, next_target_q, legal_now, legal, gamma, n,
    terminated, truncated,
):  # fmt: skip
    if "double-q-as-plain" in faults:
        q_values, next_q = target_q, next_target_q
    if "double-q-as-plain:online" in faults:
        target_q, next_target_q = q_values, next_q
    values = taken(target_q, allowed(faults, q_values, legal_now).argmax(1))
    next_values = taken(next_target_q, allowed(faults, next_q, legal).argmax(1))
    return n_step_returns(faults, rewards, values, next_values, gamma, n, terminated, truncated)
