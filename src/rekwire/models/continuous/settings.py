"""The tuned numbers of the ensemble model. benchmarks/control.py has the ablations."""

MEMBERS = 4
WIDTH, WIDE_WIDTH = 64, 96  # of the motion network, which has three hidden layers
WIDE_FROM = 20  # inputs
OUTCOME_WIDTH, POTENTIAL_WIDTH, MASK_WIDTH = 48, 32, 32
POTENTIAL_GAIN = 5.0  # a move is a small part of a column's spread

# Fitting.
BATCH, SMALL_BATCH, SMALL_UP_TO = 128, 64, 6  # rows a member, and the columns that get the fewer
CHUNK = 10  # updates in one compiled call
RATE, WEIGHT_DECAY, SPARSITY = 5e-3, 0.1, 0.02
BETAS, GRADIENT_LIMIT = (0.9, 0.99), 4.0
PRIOR_ROWS = 800  # from then on, the decay and the sparsity count for ever less
UPDATES_PER_STEP, FIRST_UPDATES, MOST_UPDATES = 0.7, 200, 2500
RARE_REWARDS, RARE_SWITCHES = 1.0, 0.3  # the weights of their squared errors
DENOISING = 3.0  # half the inputs are blurred by so many residuals, so that rollouts do not drift

# The sample that a round of fitting draws from.
SAMPLE = 4096
RECENCY = 1.2  # the extra weight of the latest row
ENDING_SHARE = 0.05  # of the sample, at least, once there are any
CURRENT_SHARE = 0.7  # about as much is from after a change of the plant, at least
LABELLED_SHARE = 0.25  # of the sample, made up and labelled by the user's reward function

# Scales.
FINEST = 0.05  # a column's unit, as a share of its standard deviation, at least
OUTLIER, REWARD_OUTLIER = 1e3, 1e4  # in typical deviations
SETTLED_ROWS, SCALE_RATE = 300, 0.2  # from then on, scales follow the data slowly
# In a column's ranges beyond its data: where simulation stops, and where support does.
MARGIN, STRAY = 0.5, 0.15
VISITED = 512  # rows that distances are taken to
SATURATIONS = 3  # returns to exactly a column's extreme that show it to be a limit
SATURATED_SLOPE = 0.3  # kept past such a limit, so that an actor can learn to leave it
PENALTY = 4.0  # deviations of the reward by which a penalised ending pays less than usual
MOST_NOISE_GAIN = 3.0

# A model passes from the disagreement that this share of its data stays under, and does so
# fully at e^PASS_SPAN times that.
PASS_QUANTILE, PASS_SPAN = 0.9, 2.5

# Limits. The margin is in bands of a forecast, and in a column's range at least.
LIMIT_MARGIN, LEAST_LIMIT_MARGIN = 1.1, 0.01
LIMIT_COST = 2.0  # of going a column's range past one, in ranges of the reward

# The forecaster.
FIRST_FORECAST = 10  # rows
LAGS, LAGGED_REGRESSORS = 8, 160  # steps that it reads, if they make no more regressors than this
WAVES, WAVE_LENGTHS = 128, (0.5, 2.5)  # in spreads, for each root of a column
MOST_MISFIT = 8.0  # deviations of one error that count
RARE_STOPS = 0.05  # the share of rows at a stop, below which they are left out
LEAST_NOISE = 0.04  # of a usual move
UNSEEN_VARIANCE = 0.5  # of a weight that the data leaves open, at least
LEVERAGE_PENALTY, TESTED_LEVERAGE, MOST_LEVERAGE = 0.1, 0.25, 2.5
HELD_OUT = 0.45, 0.7, 0.85, 1.0  # where the stretches that calibrate it begin and end
COVERAGE, LEAST_WIDTH, LEAST_GAIN = 0.965, 2.5, 0.8
CHANCE_SHARE = 0.7  # of a move's variance: with more left over, only the side of an error counts
# This share of held-out stretches, of so many steps, must show less than this log of evidence.
QUIET_SHARE, STRETCH, QUIET_EVIDENCE = 0.9, 50, 4.0
BIAS = 1.0  # in `LEAST_NOISE`, which a column with no noise of its own is always allowed
GAUSSIAN_WIDTH = 3.0  # in deviations: wider bounds show heavy tails
ALARM_DELTA, RELEARN_DELTA = 0.05, 1e-3
# To relearn, an alarm must stand for so many steps, and for this share of the fresh steps whose
# leverage is within this quantile of the old ones'.
LASTING, LASTING_SHARE, USUAL_LEVERAGE = 12, 0.6, 0.95

# Time scales.
STRIDE_MOVE = 0.3  # of a column's spread: how far one simulated step should take it
LONGEST_STRIDE, FEWEST_STRIDES = 6, 40  # steps in one, and strides in an episode
LONGEST_STRIDE_TO_ENDINGS = 3  # how an episode ends turns on its last few steps
MEMORIES = 0, 1, 2, 4, 8  # earlier strides in the state
MEMORY_ROWS, FIRST_MEMORY_TEST = 300, 50
MEMORY_GAIN, ONE_COLUMN_GAIN = 0.65, 0.1  # the share of the error that memory must bring it under

# Exogenous columns. Errors are mean squares, as shares of a move's variance.
EXOGENOUS_REWARDS = 0.4  # the share of their variance that these explain, to count as a baseline
RESTLESS = 0.3  # the share of steps on which one moves, at least
NEGLIGIBLE_ERROR, CHANCE_ERROR = 0.003, 0.05  # one of them must be unpredictable by the second
EXOGENOUS_SLACK = 2.0  # is added to the next two, as a multiple, for a column once found
SHUFFLED_ERROR = 2.0  # how much worse its forecast may get when all else is shuffled
INFLUENCE, INFLUENCE_STRIDES = 0.12, (1, 4, 12)  # how much of its future all else may explain
CHANCE_INFLUENCE = 5.0  # and this much more, over the number of separate futures
