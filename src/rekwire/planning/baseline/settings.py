"""The tuned numbers of advice and of the shield. They steer, and no promise rests on them."""

# Advice
CAUTION = 2.5  # standard errors that are taken off an action's value
RARITY = 3.0  # and this many more, over the root of its visits
LEAST_RESPECT, RESPECT = 0.2, 1.5  # the share of both that is kept, by the usual actions' lead
POOLED_SAMPLES = 4.0  # the weight of all pairs' variance in each one's own
MAX_SWEEPS = 2000  # further from the horizon than this, all stages are planned alike

# The forecast of the gain
GAIN_ERRORS = 2.4  # standard errors on each side: Student's t at 95%, for seven splits

# Guessing how far an action moves the observation, from the nearest states that tried it
WINDOW = 1000  # states found before and after one, among which its neighbours are sought
SAMPLES, STEADY_STATES = 40, 3  # that make a guess; or states, if nothing has been random
RECOVERY_STEPS = 6  # for which the fallback is imagined to act after an unsure action

# The risk of passing a limit
GUESSED_RISK = 0.5  # of an untried action that is guessed to pass one
RISK_DISCOUNT, RISK_SWEEPS = 0.9, 64
RISK_RATIO, NO_RISK = 1.1, 1e-3  # to the least risk, and above it, for an action to be allowed

# What an episode may lose by leaving the recommended policy
ALLOWANCE = 0.75  # of the size of the fallback's return
BLIND_TRIES = 3  # the most untried actions that this pays for
HOPE = 2.0  # standard errors by which a tried action may yet turn out better
ROUTE_DISCOUNT, ROUTE_SWEEPS = 0.99, 200  # of a try that lies some steps away
MAX_GUESSED_PAIRS = 2**16  # in a space that is searched for shortcuts
