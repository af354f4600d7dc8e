"""Hooks gymnax environments and their wrappers while the script is traced.

As in Gymnasium, episode ends are planted at the core, in `step_env`, so that the automatic reset
and the wrappers act on them. Rewards are planted at the outermost wrapper, where the observations
are recorded too. The wrappers share no base class, so they are found by the parameters of `step`.

The observations pass through the callback. XLA may otherwise compute them twice, with different
rounding, and the script would get other bytes than were recorded.
"""

import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from gymnax.environments.environment import Environment, EnvParams
from jax import Array

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.gymnax_episodes import (
    GymnaxEpisodes,
    StepResult,
    Tag,
)
from tdref.oracle.watch.recorders.jax_scripts.host import HostFunction, Tree
from tdref.oracle.watch.recorders.patches import Patches, with_subclasses

Method = Callable[..., tuple[Tree, ...]]
_STEP_PARAMETERS = re.compile(r"self \w*(key|rng)\w* \w*state\w* \w*act")
_STEP_RESULT_LENGTHS = (5, 6)  # With one flag or two.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TaggedState:
    """Stands in for the core's state, and has its attributes."""

    untagged: Tree
    tag: Array

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or name == "untagged":
            raise AttributeError(name)
        return getattr(self.untagged, name)

    def replace(self, **changes: object) -> "TaggedState":
        return TaggedState(self.untagged.replace(**changes), self.tag)


class _TracedEnvironment(threading.local):
    is_inside_wrapper = False
    is_inside_core = False


class GymnaxRecorder:
    def __init__(
        self,
        patches: Patches,
        episodes: GymnaxEpisodes,
        is_inside_gymnasium: Callable[[], bool],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._patches = patches
        self._episodes = episodes
        self._is_inside_gymnasium = is_inside_gymnasium
        self._give_up = give_up
        self._tracing = _TracedEnvironment()
        self._hooked_classes: set[type] = set()
        self._latest_core: Environment = None  # That was reset.
        self.has_traced_step = False

        episodes.has_time_limits = hasattr(Environment, "is_truncated")
        patches.wrap_in_subclasses(
            Environment, step_env=self._step_core, reset_env=self._reset_core
        )
        Environment.__new__ = staticmethod(self._new_environment)

    @property
    def is_inside_environment(self) -> bool:
        return self._tracing.is_inside_wrapper or self._tracing.is_inside_core

    def _new_environment(self, cls: type, *args: object, **kwargs: object) -> Environment:
        """By now the script has defined or imported its wrappers."""
        for each in with_subclasses(object):
            if each not in self._hooked_classes and _has_step_like_gymnax(each):
                self._hooked_classes.add(each)
                for name, hook in (("step", self._step), ("reset", self._reset)):
                    if name in vars(each):
                        self._patches.wrap(each, name, hook)
        return object.__new__(cls)

    @contextmanager
    def _inside(self, flag: str) -> Iterator[None]:
        setattr(self._tracing, flag, True)
        try:
            yield
        finally:
            setattr(self._tracing, flag, False)

    def _reset_core(self, reset: Method, env: Environment, *args: Tree, **kwargs: Tree) -> Tree:
        if self._tracing.is_inside_core:
            return reset(env, *args, **kwargs)
        self._latest_core = env
        with self._inside("is_inside_core"):
            observation, state = reset(env, *args, **kwargs)
        return observation, TaggedState(state, jnp.array(Tag(), jnp.uint32))

    def _step_core(
        self,
        step: Method,
        env: Environment,
        key: Array,
        state: Tree,
        action: Tree,
        params: EnvParams,
    ) -> tuple[Tree, ...]:
        if self._tracing.is_inside_core:
            return step(env, key, state, action, params)
        if not isinstance(state, TaggedState):  # The script made this state itself.
            state = TaggedState(state, jnp.array(Tag(), jnp.uint32))
        with self._inside("is_inside_core"):
            observation, stepped, reward, done, info = step(
                env, key, state.untagged, action, params
            )
            first_observation, restarted = env.reset_env(key, params)

        tag = Tag(*(state.tag > 0))
        terminated = jnp.where(tag.environment, tag.must_terminate, done)
        restarts = jnp.logical_and(
            done, ~terminated
        )  # The planted episode goes on, from a new start.
        if hasattr(stepped, "time") and hasattr(params, "max_steps_in_episode"):
            # gymnax truncates an episode whose clock has reached the limit.
            time = jnp.where(tag.must_truncate, params.max_steps_in_episode, stepped.time)
            time = time.astype(jnp.result_type(stepped.time))
            stepped, restarted = stepped.replace(time=time), restarted.replace(time=time)
        observation, stepped = jax.tree.map(
            lambda new, old: jnp.where(restarts, new, old),
            (first_observation, restarted),
            (observation, stepped),
        )
        if "discount" in info:
            info = {**info, "discount": jnp.where(terminated, 0.0, 1.0)}
        new_tag = state.tag.at[Tag._fields.index("really_terminated")].set(
            restarts.astype(jnp.uint32)
        )
        return observation, TaggedState(stepped, new_tag), reward, terminated, info

    def _reset(self, reset: Method, env: Environment, *args: Tree, **kwargs: Tree) -> Tree:
        if self.is_inside_environment or self._is_inside_gymnasium():
            return reset(env, *args, **kwargs)
        with self._inside("is_inside_wrapper"):
            result = reset(env, *args, **kwargs)
        tags = _tags_in(result[1]) if isinstance(result, tuple) and len(result) == 2 else None
        if tags is None:
            return result
        observation, state = jax.tree.map(jnp.asarray, result[0]), result[1]
        params = next((each for each in (*args[1:], *kwargs.values()) if _is_params(each)), None)
        described = env if hasattr(env, "action_space") else self._latest_core
        if params is None:
            params = getattr(env, "default_params", None) or self._latest_core.default_params
        num_actions, half_ranges, limit = _describe(described, params)
        batch = tags.shape[:-1]
        tags, observation = HostFunction(self._episodes.reset, (num_actions,)).add_to_program(
            (tags, observation),
            tags,
            observation,
            jnp.broadcast_to(half_ranges, (*batch, half_ranges.size)),
            jnp.broadcast_to(limit, batch),
        )
        return observation, _with_tags(state, tags)

    def _step(self, step: Method, env: Environment, *args: Tree, **kwargs: Tree) -> Tree:
        if self.is_inside_environment or self._is_inside_gymnasium():
            return step(env, *args, **kwargs)
        with self._inside("is_inside_wrapper"):
            result = step(env, *args, **kwargs)
        _, _, old_state, action, *_ = inspect.signature(step).bind(env, *args, **kwargs).args
        tags = _tags_in(old_state)
        if tags is None:
            return result
        has_usual_form = isinstance(result, tuple) and len(result) in _STEP_RESULT_LENGTHS
        if not has_usual_form or _tags_in(result[1]) is None or not isinstance(result[-1], dict):
            self._give_up(limits.unreadable_step(type(env).__name__))
            return result

        self.has_traced_step = True
        observation, state, real_reward, *flags, info = result
        batch = tags.shape[:-1]
        observations = jax.tree.map(jnp.asarray, (observation, info.get("final_observation")))
        actions = [jnp.reshape(jnp.asarray(each), (*batch, -1)) for each in jax.tree.leaves(action)]
        stepped = StepResult(
            tags,
            _tags_in(state),
            jnp.concatenate(actions, axis=-1),
            [jnp.reshape(flag, batch) for flag in flags],
            *observations,
        )
        results_like = (tags, jax.ShapeDtypeStruct(batch, jnp.float32), *observations)
        tags, reward, observation, final_observation = HostFunction(
            self._episodes.step
        ).add_to_program(results_like, stepped)
        if final_observation is not None:
            info = {**info, "final_observation": final_observation}
        reward = reward.reshape(jnp.shape(real_reward)).astype(jnp.result_type(real_reward, float))
        return observation, _with_tags(state, tags), reward, *flags, info


def _has_step_like_gymnax(cls: type) -> bool:
    if "step" not in vars(cls) and "reset" not in vars(cls):
        return False
    try:
        names = inspect.signature(inspect.getattr_static(cls, "step")).parameters
    except (AttributeError, TypeError, ValueError):
        return False
    return bool(_STEP_PARAMETERS.match(" ".join(names)))


def _is_params(value: object) -> bool:
    return hasattr(value, "max_steps_in_episode")


def _describe(env: Environment, params: EnvParams) -> tuple[int, Array, Array]:
    """The number of discrete actions, half the range of continuous ones, and the time limit."""
    space = env.action_space(params)
    limit = jnp.asarray(getattr(params, "max_steps_in_episode", 0))
    if not hasattr(space, "high"):
        return int(getattr(space, "n", 0)), jnp.zeros(0), limit
    half_ranges = jnp.asarray(space.high) / 2 - jnp.asarray(space.low) / 2
    return 0, jnp.broadcast_to(half_ranges, space.shape).ravel(), limit


def _is_tagged(value: object) -> bool:
    return isinstance(value, TaggedState)


def _tags_in(state: Tree) -> Array | None:
    """A wrapper's state holds the core's somewhere inside."""
    return next((each.tag for each in jax.tree.leaves(state, _is_tagged) if _is_tagged(each)), None)


def _with_tags(state: Tree, tags: Array) -> Tree:
    def retag(part: Tree) -> Tree:
        fits = _is_tagged(part) and part.tag.shape == tags.shape
        return TaggedState(part.untagged, tags) if fits else part

    return jax.tree.map(retag, state, is_leaf=_is_tagged)
