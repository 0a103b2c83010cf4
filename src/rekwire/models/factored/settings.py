"""The tuned numbers of the factored models. They steer, and no promise rests on them."""

# Columns, by how many values they have
FEW = 3  # up to this many, a change says no more than the value
WIDE = 6  # past this many, neighbouring values may share their dice and their rewards
MAX_LABELS = 256  # past this many, only the values seen get a face
CUTS = 16  # places tried for a cut at each end of a wide column; twice as many lie between
COVERED_BINS = 8  # the stretches of a column, in each of which every action is tried
KNOTS = 6  # of a quantity, in the features that values are projected on

# Searches. Prices are in nats.
SHIFT_PRICE = 5.0  # of a column in a sum, or of an action with a sum of its own
SHIFT_MOVES, MAX_WEIGHT = 3, 64  # the columns tried at each turn; the largest weight of one
INSIDE_ROWS = 8  # results off the bounds, from which on only those choose a sum
MAX_SPLITS = 48  # of the regions that share a die
MAX_TERMS = 16  # of a reward's curve
BEND_PRIOR = 8.0  # the steps' worth of trust in that curve, at each value

# Falling back on a pair's own results
STEADY_REPEATS = 8  # with no difference, before results are taken never to vary
CLEAR_GAIN, CLEAR_REWARD_GAIN = 2.0, 5.0  # in log-likelihood

# The default agent's choice between structure and a table
FIRST_REVIEW, REVIEW_GROWTH = 24, 1.5  # in steps
LEAD, LEAD_PER_STEP = 10.0, 0.1  # by which structure must have predicted better, in nats
SLIP = 0.02  # the share of a structured prediction that is left to the table
REWARD_GRAIN = 0.01  # of the rewards' variance: smaller squared errors earn no more credit
LOOKS = 32, 64, 128, 256, 512, 1024  # the steps at which a lone column is judged
ENOUGH_VISITS, ENOUGH_STEPS = 20, 2**16  # a pair, or in all: structure that trails then is dropped
MAX_STEPS = 2**20  # that the structure is fitted to
MAX_COLUMNS, MAX_ACTIONS, MAX_SWEEPS, MAX_CHANGES = 64, 128, 1000, 512  # past these, a table only
THRIFT = 3  # it waits so many times as long as `Factored` to ask for more tries of each cell
