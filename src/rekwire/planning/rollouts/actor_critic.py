"""Training an actor by the gradient of the λ-return through the model, and a critic beside it.

It descends from stochastic value gradients (Heess and others 2015) and Dreamer (Hafner and others
2020). Rollouts are short, and start from real states as in MBPO (Janner and others 2019).
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rekwire.core import trees
from rekwire.core.xla import compiled
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.encoding import ActionCoding
from rekwire.models.continuous.ensemble import (
    Ensemble,
    Move,
    barring,
    exogenous_rewards,
    limit_cost,
    passing,
    payoff,
    predict,
    straying,
)
from rekwire.models.continuous.fitting import Examples
from rekwire.planning.rollouts import actor as actors
from rekwire.planning.rollouts import settings
from rekwire.planning.rollouts.actor import Actor, Setting
from rekwire.planning.rollouts.batches import RolloutBatch, batches
from rekwire.stats import soap
from rekwire.stats.mlp import Array, Layers, mlp, new_layers
from rekwire.stats.soap import Optimiser

_KEEP_PRODUCTS = jax.checkpoint_policies.dots_saveable  # the rest is cheaper to work out again
_BARRED = np.float32(100)


class Moments(NamedTuple):
    """Running scales, which make learning indifferent to the size and offset of rewards."""

    mean: Array  # of returns
    spread: Array
    reward_spread: Array
    rate: Array  # at which they move: at once the first time

    def forfeit(self, setting: Setting) -> tuple[Array, Array]:
        """What a penalised ending costs besides, and what a plain one does.

        The first must not be a way out of costs that a better actor would avoid. The second loses
        rewards beyond those that the critic looks ahead to.
        """
        return jnp.maximum(-self.mean, 0), setting.beyond * jnp.maximum(self.mean, 0)


class ActorCritic(NamedTuple):
    actor: Actor
    average: Actor  # of the recent actors, which is steadier than any
    critic: Layers
    target: Layers
    moments: Moments
    optimisers: tuple[Optimiser, ...]  # the actor's and the critic's


def new_actor_critic(
    state_size: int, coding: ActionCoding, taken: Array, rng: np.random.Generator
) -> ActorCritic:
    """For states of so many numbers. `taken` are the free columns of some real actions."""
    actor = actors.new_actor(state_size + 2, coding, taken, rng)
    critic = new_layers([state_size + 2, settings.WIDTH, settings.WIDTH, 1], 0.01, rng)
    optimisers = soap.new_optimiser(actor), soap.new_optimiser(critic)
    moments = Moments(*(np.array(x, np.float32) for x in (0, 1e-3, 1, 1)))
    return ActorCritic(actor, actor, critic, critic, moments, optimisers)


def value(critic: Layers, moments: Moments, x: Array) -> Array:
    """The discounted return that `critic` expects."""
    return moments.mean + moments.spread * mlp(jnp, critic, x, normalised=True)[..., 0]


def features(ensemble: Ensemble, setting: Setting, states: Array, output: Array) -> Array:
    """Those of the action that an actor's `output` stands for."""
    free = len(setting.free)
    scores = output[..., free:] - _handicaps(ensemble, states)
    labels = setting.labels[scores.argmax(axis=-1)]
    return jnp.concatenate([jnp.tanh(output[..., :free]), labels], axis=-1)


def _handicaps(ensemble: Ensemble, states: Array) -> Array:
    """What to take from the labels' scores, so that those which a mask would bar are not chosen."""
    return _BARRED * (barring(ensemble, states) > 0)


def train(
    learner: ActorCritic, model: Dynamics, setting: Setting, examples: Examples, updates: int,
    is_untried: bool, rng: np.random.Generator,
) -> ActorCritic:  # fmt: skip
    """Make so many updates. If it `is_untried`, the steps are all from logs."""
    assert model.fit is not None
    trained = learner
    for chunk in itertools.islice(batches(model, examples, rng), -(-updates // settings.CHUNK)):
        trained = _improve(trained, model.fit.ensemble, setting, chunk, is_untried)
        trained = trained._replace(optimisers=tuple(map(soap.realigned, trained.optimisers)))
    return trained if trees.is_finite(trained) else learner


@compiled
def _improve(
    learner: ActorCritic,
    ensemble: Ensemble,
    setting: Setting,
    chunk: RolloutBatch,
    is_untried: Array,
) -> ActorCritic:
    def update(learner: ActorCritic, batch: RolloutBatch) -> tuple[ActorCritic, None]:
        gradient, seen = jax.grad(_actor_loss, has_aux=True)(
            learner.actor, learner, ensemble, setting, batch, is_untried
        )
        rate = settings.ACTOR_RATE / ensemble.units.noise_gain  # less where the model is surprised
        actor, actor_optimiser = soap.descend(
            learner.actor, gradient, learner.optimisers[0], rate, *settings.ACTOR_DESCENT
        )
        x, returns, weights, rewards, offset = seen
        moments = _followed(learner.moments, returns, rewards, weights, setting.discount)
        critic, target = (_rescaled(net, learner.moments, moments) for net in learner[2:4])

        def critic_loss(critic: Layers) -> Array:
            errors = abs(value(critic, moments, x) - returns) / moments.spread
            return (weights * jnp.where(errors < 1, errors**2 / 2, errors - 0.5)).mean()  # Huber's

        gradient, rate = jax.grad(critic_loss)(critic), settings.CRITIC_RATE
        critic, critic_optimiser = soap.descend(
            critic, gradient, learner.optimisers[1], rate, *settings.CRITIC_DESCENT
        )
        average = trees.toward(learner.average, actor, settings.AVERAGE_RATE)
        slow = trees.toward(target, critic, settings.TARGET_RATE)
        # A Newton step on the critic's level, which descent would take thousands of updates over.
        moments = moments._replace(mean=moments.mean + settings.MOMENT_RATE * offset)
        optimisers = actor_optimiser, critic_optimiser
        return ActorCritic(actor, average, critic, slow, moments, optimisers), None

    return jax.lax.scan(update, learner, chunk)[0]


def _actor_loss(
    actor: Actor, learner: ActorCritic, ensemble: Ensemble, setting: Setting, batch: RolloutBatch,
    is_untried: Array,
) -> tuple[Array, Any]:  # fmt: skip
    ahead = ensemble.units.stride * np.arange(len(batch.shocks) + 1)[:, None, None]
    stages, unit = batch.stages + ahead, learner.moments.reward_spread

    @functools.partial(jax.checkpoint, prevent_cse=False, policy=_KEEP_PRODUCTS)
    def step(states: Array, given: Any) -> tuple[Array, Any]:
        stage, noise, shocks, replayed = given
        # Each action gets the slope of its own λ-return. Plain slopes of all the returns would also
        # credit it for the later states' values, at no cost, and teach the actor to hoard.
        held = jax.lax.stop_gradient(states)
        states = held + setting.discount * settings.LAMBDA * (states - held)
        x = actors.inputs(jnp, setting, states, stage, batch.recall)
        if len(setting.labels) > 1:  # a choice among labels has no true slope in the state
            x = jax.lax.stop_gradient(x)
        actions, entropy, log_odds = _sampled(
            ensemble, setting, states, *actors.outputs(jnp, actor, x), noise
        )
        move = predict(ensemble, states, actions, stage, shocks, replayed)
        return move.states, (move, entropy, log_odds)

    path, entropy, log_odds = jax.lax.scan(step, batch.states, (stages[:-1], *batch[3:]))[1]
    states = jnp.concatenate([batch.states[None], path.states])
    # The critic sees the past in every lane, and is told whether the actor does.
    x = actors.inputs(jnp, setting, states, stages, 1.0).at[..., -1:].set(1 - batch.recall)
    values = value(learner.target, learner.moments, x)
    later = values[1:]
    forfeit = learner.moments.forfeit(setting)
    rewards, going = jax.vmap(lambda move: payoff(ensemble, move, forfeit))(path)
    if batch.replayed is not None:  # less what no policy changes, which would swamp the critic
        baseline = jax.vmap(functools.partial(exogenous_rewards, ensemble))
        rewards -= jax.lax.stop_gradient(baseline(states[:-1], stages[:-1], path.arrivals))
    earned = rewards  # their spread sets the noise, which penalties must not feed back into
    rewards -= limit_cost(ensemble.units, path)
    rewards -= jax.lax.cond(
        is_untried, lambda: _cost_of_leaving_logs(ensemble, path), lambda: jnp.zeros_like(going)
    )
    going *= stages[1:] < setting.horizon

    def back(total: Array, given: Any) -> tuple[Array, Array]:
        reward, goes, later = given
        total = reward + setting.discount * goes * (later + settings.LAMBDA * (total - later))
        return jax.lax.stop_gradient(total), total

    returns = jax.lax.scan(back, later[-1], (rewards, going, later), reverse=True)[1]
    alive = jnp.concatenate([jnp.ones_like(going[:1]), jnp.cumprod(going, axis=0)[:-1]])
    weights = jax.lax.stop_gradient(alive)
    gain = settings.RETURN_WEIGHT * (weights * returns).mean()
    # Slopes miss what a label does abruptly, such as an ending. The likelihood ratio does not.
    advantages = weights * (rewards + setting.discount * going * later - values[:-1])
    gain += settings.LIKELIHOOD_RATIO * (jax.lax.stop_gradient(advantages) * log_odds).mean()
    loss = -gain / unit - (weights * entropy).mean()
    offset = advantages.sum() / (weights * (1 - setting.discount * going)).sum()
    return loss, (x[:-1], returns, weights, earned, offset)


def _cost_of_leaving_logs(ensemble: Ensemble, path: Move) -> Array:
    """For each stride. Until there is a trial, nothing corrects what an actor makes of logs."""
    asked = jax.lax.stop_gradient((path.inputs, path.means))
    unknown = jax.vmap(functools.partial(passing, ensemble))(*asked)
    outside = straying(ensemble.units, path.states)
    cost = settings.PASS_COST * unknown + settings.LOG_STRAY_COST * outside
    return ensemble.units.rewards.spread * cost


def _sampled(
    ensemble: Ensemble, setting: Setting, states: Array, output: Array, log_noise: Array,
    noise: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The features of a random action, the bonus for entropy, and the log of the label's chance."""
    free, surprise = len(setting.free), ensemble.units.noise_gain
    scores = output[..., free:]
    logs = jax.nn.log_softmax(scores - _handicaps(ensemble, states))
    odds, drawn = jnp.exp(logs), output[..., :free] + jnp.exp(log_noise) * noise[..., :free]
    chosen = jax.nn.one_hot((logs + noise[..., free:]).argmax(axis=-1), scores.shape[-1])
    labels = (chosen + odds - jax.lax.stop_gradient(odds)) @ setting.labels  # straight through
    slopes = 2 * (np.float32(np.log(2)) - drawn - jax.nn.softplus(-2 * drawn))  # of tanh, as logs
    # Noise smooths over the model's errors, so it is worth more where those are larger than fitted.
    entropy = settings.ENTROPY * surprise / max(free, 1) ** 0.5 * (log_noise + slopes).sum(axis=-1)
    entropy -= settings.LABEL_ENTROPY * ((odds * logs).sum(-1) + 1e-3 * (scores**2).mean(-1))
    return (
        jnp.concatenate([_squashed(drawn), labels], axis=-1),
        entropy,
        (chosen * logs).sum(axis=-1),
    )


@jax.custom_gradient  # type: ignore[untyped-decorator]
def _squashed(x: Array) -> Any:
    """tanh, with some slope left for the way back from a bound (Hausknecht and Stone 2016)."""
    y = jnp.tanh(x)
    return y, lambda g: g * (1 - y * y + settings.INWARD_SLOPE * y * y * (g * y > 0))


def _followed(
    old: Moments, returns: Array, rewards: Array, weights: Array, discount: Array
) -> Moments:
    def mean(x: Array) -> Array:
        return (weights * x).sum() / weights.sum()

    centre = mean(returns)
    spread = jnp.sqrt(mean((returns - centre) ** 2)) + 1e-3 * jnp.abs(centre) + 1e-9
    reward_spread = mean(jnp.abs(rewards - mean(rewards))) + (1 - discount) * spread
    rate, seen = jnp.maximum(old.rate, settings.MOMENT_RATE), (centre, spread, reward_spread, 0.0)
    return Moments(*(x + rate * (new - x) for x, new in zip(old, seen, strict=True)))


def _rescaled(critic: Layers, old: Moments, new: Moments) -> Layers:
    """The same function under `new` moments (Pop-Art: van Hasselt and others 2016)."""
    weights, biases = critic[-1]
    biases = (biases * old.spread + old.mean - new.mean) / new.spread
    return [*critic[:-1], (weights * old.spread / new.spread, biases)]
