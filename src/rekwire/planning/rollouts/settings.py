"""The tuned numbers of the rollouts planner. benchmarks/control.py has the ablations."""

# When to refit and replan: after the first steps, then as the data grows.
FIRST_STEPS_PER_COLUMN, FIRST_STEPS = 8, (30, 300)
GROWTH, ROUND_STEPS = 0.12, (20, 250)
EPISODE_GROWTH, EPISODE_STEPS = 0.04, 5  # for a round at the end of an episode
# The work that a step earns: more while data is scarce, and less in a very long run.
SCARCITY, SCARCE_STEPS, LONG_RUN = 2500, 500, 16_000
DISCOVERY = 600  # more, in steps' worth, for a reward far above any before, or a lost cache

# The actor and the critic.
WIDTH = 64
STRIDES = 256  # simulated for one update
ROLLOUT, WIDE_ROLLOUT = 16, 8  # strides in each lane; a model of many columns drifts sooner
CHUNK = 10  # updates in one compiled call
UPDATES_PER_STEP, FIRST_UPDATES, MOST_UPDATES = 1.0, 250, 4000
ACTOR_RATE, CRITIC_RATE = 2e-3, 3e-3
# The weight decay, Adam's betas, and the limit on the gradient's norm.
ACTOR_DESCENT, CRITIC_DESCENT = (0.05, (0.7, 0.95), 1.0), (0.1, (0.9, 0.99), 1.0)
TARGET_RATE, AVERAGE_RATE, MOMENT_RATE = 0.05, 0.02, 0.02
LAMBDA = 0.95
RETURN_WEIGHT, LIKELIHOOD_RATIO = 2.0, 8.0  # in the actor's gradient; the second is for labels
INWARD_SLOPE = 0.3  # of an action at its bound
ENTROPY, LABEL_ENTROPY = 0.035, 0.07  # in deviations of the reward
MOST_NOISE = 0.6  # of an action, before it is squashed
FIRST_NOISE_SHARE, FIRST_ACTOR_NOISE = 4.0, (0.015, 0.4)  # of the actions' spread; its bounds
JITTER, JITTERED_SHARE = 0.15, 0.5  # of a rollout's first state, in its units; and of lanes
EARLY_SHARE, EARLY_HORIZON = 0.25, 250  # of lanes, which start early; fewer in longer episodes
FORGETFUL_SHARE = 0.25  # of lanes, in which the actor has no memory, as in `best_action`
# Strides, or steps where there are falls. A longer view magnifies errors, and favours stalling.
LOOK_AHEAD = 10, 100
LEAST_STRIDE_AHEAD = 3  # a gait is quick, and yet pays off slowly
SHORT_HORIZON = 100  # up to which the actor knows the stage

# Charges for leaving the data before any trial, in deviations of the reward.
LOG_STRAY_COST, PASS_COST = 10.0, 1.0  # of going well past it, and of a pass

# Exploring.
FIRST_NOISE = 0.12, 1.2  # it grows from the one to the other until the first fit
NOISE_MEMORY = 0.7
# Shares of the actor's noise, in turn, each for an episode or so many strides. The quiet turns test
# the recommended policy.
NOISE_LEVELS, NOISE_STRIDES = (0.6, 0.0, 1.2), 100
DITHER, EARLY_DITHER = 1.5, 7.0  # in the faintest actions that show above the noise
MOST_FAINT = 0.23  # what counts as that, where no action shows
SEARCHES, SPARSE_SEARCHES = 0.2, 1.6  # times the root of the episodes, at most
SEARCH_ROUNDS, SEARCH_NOISE = 5, 0.3  # rounds in an episode, at least
FAR, DOUBT = 0.3, 0.5  # the distance that counts, in a column's range; the extra for a pass
OUTWARD = 0.1  # the worth of distance from the data's mean
UNEXPLAINED = 1e-3  # of the rewards' variance, below which the state has no part in them
STALL = 0.01  # an episode's change in simulated return, as a share of the size of its rewards
STUCK_STRIDES, STILL = 16, 0.3  # the stretch that is judged; its motion, in columns' spreads

# Model-predictive control while training.
CANDIDATES, ELITE, PLAN_STRIDES = 64, 8, 10
PLAN_ROUNDS, REALTIME_PLAN_ROUNDS = 2, 1
CORRECTIONS, LABEL_CORRECTION, TEMPERATURE = (0.07, 1.2), 3.3, 0.3
CORRECTION_COST = 0.5  # in deviations of the reward; real steps must test the actor's own plans

# The contest for the recommended policy.
CONTEST_LANES, CONTEST_STRIDES, START_JITTER, BENEFIT = 32, 400, 0.3, 0.01

# The shield. A radius is in halves of an action's range.
LEAST_RADIUS, WIDENING, NARROWING = 0.01, 1.07, 0.7
ESCAPE = 1.5  # the widening where there is no fallback, and no safe action
RECOVERY_STRIDES, RECOVERY = 10, 30  # how far it looks ahead; the second is the most steps
UNCOUNTERED = 3  # steps of noise that it allows for
SHIELD_BANDS = 1.5  # its margin, in bands of a forecast
BUDGET = 0.3  # of the size of the fallback's rewards in an episode
TRIALS_JUDGED, MATCH = 2, 0.1  # the latest; and the share of that by which they may fall short
BACKUP_LABELS = 16  # the most common, which it may recover with
