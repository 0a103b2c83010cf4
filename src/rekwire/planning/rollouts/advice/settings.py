"""The tuned numbers of advice from logs. docs/benchmarks/advice.md has what they were tried on."""

# Regression.
CENSORING_ROUNDS = 12
RICHER = 0.93  # the share of the squared error that more regressors must bring it under
NEGLIGIBLE = 1e-6  # of the variance; an error under it calls for no more
MOST_CROSSED = 15  # columns of a step, up to which a reward reads each pair

# A step departs from the clone if its action is off by more than this share of the range logged.
DEPARTURE = 0.04
DITHERED = 0.02  # the share of steps that must

# How far the actor may go from the clone, in deviations of the dither. Any distance is tried too.
RADII = 1.5, 4.0

# The simulation that judges.
SPLITS, LANES = 4, 12  # of the episodes into halves; simulated episodes for each half and policy
FEWEST_EPISODES, FEWEST_STEPS, MOST_STEPS = 4, 16, 1000
# The share of the posterior's deviation by which a member's weights are drawn. Halves differ by
# chance too, but with no dither they all confound the action with the observations alike.
DOUBT, UNDITHERED_DOUBT = 0.2, 1.0
GAIN_ERRORS = 2.4  # deviations among the halves, on each side: Student's t at 95%
GAIN_SHARE, SIZE_SHARE = 0.2, 0.01  # more, of the gain and of the size of an episode's rewards
MOST_MISS = 0.5  # of that size, by which held-out returns may be missed if anything is to be known
