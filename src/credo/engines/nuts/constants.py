"""The numbers that tune the sampler. They change its speed, and never what it converges to."""

import math

# Warm-up. Lengths are in draws of each chain; the chains pool theirs, so few are needed.

#: The initial phase runs in rounds of this length, until no chain's log density is still rising.
INITIAL_DRAWS, MAX_INITIAL_ROUNDS = 21, 24
#: In that phase a chain takes its scales from so few draws that they follow it into the bulk.
RECENT_DRAWS = 12
#: The length and the greatest tree depth of each window between fits of the metric. Early trees
#: are shallow, because a better metric gains more than a long trajectory under a poor one.
WINDOWS = ((15, 5), (21, 6), (40, 7), (100, 15))
#: A window is repeated while the log density rises, at most this often in all.
MAX_REPEATS = 12
#: A posterior is regular if its step size is this many times d^(-1/4), as a normal's is. If it is
#: also small, it skips the last windows.
REGULAR = 0.9
#: Other coordinates are compared with the present ones on this many draws, since fewer mislead,
#: and only below this step size, above which a draw costs a step or two and little can be saved.
COMPARISON_DRAWS, COMPARISON_STEP = 20, 1.0
#: The terminal phase tunes the step sizes and the integration time to the final metric.
TERMINAL_DRAWS = 48
#: No more coordinates than this are warped, since that fit takes cubic time.
MOST_WARPED = 100

# The choice between NUTS and static HMC.

#: At least one transition in so many is NUTS: in warm-up, where its trees measure the integration
#: time, and when sampling, where they reach into the tails.
WARM_UP_CYCLE, SAMPLING_CYCLE = 3, 20
#: Static HMC's integration time, as a share of NUTS's, whose draw lies about halfway along.
STATIC_SHARE = 0.45
#: Static HMC varies its integration time by this share, to avoid resonance.
TIME_JITTER = 0.3
#: Split HMC errs more in the tails, so it is used only if its steps are this much longer.
SPLIT_GAIN = 1.4

# Steps.

#: Every transition varies its step size by at least this share, for the same reason.
STEP_JITTER = 0.15
#: Split HMC takes a standard normal to an independent draw in this time. More would turn back.
QUARTER_PERIOD = math.pi / 2
#: With jitter, this is still inside the leapfrog's limit of stability, which is 2.
MAX_LEAPFROG_STEP = 1.7
#: A step that changes the energy by more than this is retaken in up to so many micro steps.
ENERGY_TOLERANCE, MAX_MICRO_STEPS = 2.0, 256
#: Those meet a tighter tolerance: the next step will need them too, and the errors add up.
MICRO_TOLERANCE_SHARE = 0.25
#: An energy error beyond this is a divergence, as in Stan.
MAX_ENERGY_ERROR = 1000.0

# The cost model, in units of `Kernel.work`.

#: What a step costs beside its gradient: fixed, per coordinate, and per entry of the metric.
STEP_WORK, COORDINATE_WORK, MATRIX_WORK = 5000.0, 60.0, 4.0
#: With less work than this for each chain, waking threads costs more than it saves.
THREAD_WORK = 5e6
#: A wide regression's coefficients are swapped for this share of the work of static HMC, but only
#: after so much of that, since each round of swaps takes some Python.
SWAP_SHARE, SWAP_INTERVAL = 0.25, 5e6
#: The metric's directions are sought in a subspace of this size, since that takes cubic time.
MAX_BASIS = 256
