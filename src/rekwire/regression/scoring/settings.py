"""The tuned numbers of scoring."""

# The sample
MAX_ROWS = 65536
MAX_CELLS = 2**22
STALE = 1.25  # A fit serves until the rows learned one by one have grown by this factor.

# The folds
FOLDS = 5
HELD_OUT = 2500  # No more folds are fitted once this many rows have been held out.
POWERS = (1.0, 0.5, 0.0)  # of the target, among which a linear fit chooses
MAX_RANKS = 128  # With more numbers than this, the linear fit does without their ranks.
PENALTY = 3.0  # in rows: on a leaf's value, and at first on the linear fit

# The trees
RATE = 0.15
LEAF = 16  # The rows to a leaf, which set the depth.
ROUND = 20  # trees between two looks at the held-out error
MAX_TREES = 400
PROGRESS = 0.001  # A round that cuts that error by less is the last.
HUBER = 2.0  # A residual pulls in full up to this many times the mean one.
FEW_LEVELS = 32  # With more, a category must outweigh its penalty to be shown to the trees.

# The intervals
SIZE_DEPTH = 3  # of the trees that learn the size of the errors
FLOOR = 0.2  # This share of the mean error is added to each row's expected error.

# What is declined
REACH = 0.1  # How far past a dense end of the values a row may lie, as a share of their span,
REACH_AHEAD = 0.4  # and how far along a column on which forecasts have been tried.

# Rows that lie ahead
ORIGINS = (0.4, 0.55, 0.7, 0.85)  # The shares of the past from which the rest is forecast.
LEVELS = (1, 8, 64)  # The mean residuals of so many latest rows may be leaned on.
JUMP = 4.0  # A residual is wild if it moves by this many times what 19 in 20 stay within.
TICKS = 4  # A clock has shown more values than this.
EDGE = 16  # A row past the range by more than its last so many values span is no accident.
DOUBT = 3.0  # Errors worth n independent ones widen an interval by 1 + DOUBT / n.
