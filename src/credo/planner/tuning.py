"""The sizes at which the planner changes its mind, each with its reason.

They trade time and memory, and decide which exact rewrite or proof is tried. Tolerances that follow
from floating point stand beside the arithmetic that needs them.
"""

# Planning in parts

#: Every rule reads the joint again after each rewrite, so more unknowns are planned part by part.
MOST_UNKNOWNS_AT_ONCE = 64
#: An unknown that more declarations use is a hyperparameter, and does not tie their parts together.
MOST_USERS_IN_A_PART = 16

# Reducing rows

#: Fewer rows cost less to evaluate than to reduce by QR, or to sort for running sums.
FEWEST_ROWS_TO_REDUCE = 32
#: Fewer rows cost less to evaluate than to hash and merge.
FEWEST_ROWS_TO_MERGE = 200
#: A merged row costs more than a plain one, so merging must leave at most this share of them.
LARGEST_MERGED_SHARE = 0.6
#: The entries of a design that one QR takes, so that they stay in the cache.
QR_CHUNK_ENTRIES = 2**16

# Integrating out Gaussian unknowns

#: Effects below more levels of means stay centred, or each would load on all those above it.
DEEPEST_HIERARCHY = 6
#: The most entries in one group's block, whose cost is cubic in them at every evaluation.
BLOCK_LIMIT = 12
#: The most dense columns for one unknown. Factorising them, once, takes about a second.
COLUMN_LIMIT = 2000
#: The most coefficients whose precision is factorised at every evaluation.
MOST_FACTORISED = 40
#: The most entries of their design, if each evaluation must pass over the rows too.
MOST_REVISITED_ENTRIES = 2**16
#: So few coefficients that factorising costs a sampler next to nothing.
FEW_COEFFICIENTS = 6
#: The largest table of products that is stored to save forming A'A at every evaluation.
GRAM_TABLE_ENTRIES = 2**21
#: A shorter Gaussian process is cheap to invert, and may go together with the other coefficients.
FEWEST_PROCESS_VALUES = 12
#: A sampler copes with fewer effects than this.
FEWEST_EFFECTS = 5
#: The most scalars that importance sampling takes. Its proposals lose a share for each.
MOST_HYPERPARAMETERS = 16
#: How many gradients in all the unknowns a factorisation may cost: if a sampler takes what is
#: left, and if some hundreds of evaluations do.
GRADIENTS_PER_FACTORISATION = (10, 150)
#: The most entries of the right-hand sides that an exact variance or covariance may solve for.
LARGEST_SOLVE = 2**22
#: The multiply-adds of a Kalman filter for each value, past which a sparse factor is the quicker.
MOST_FILTERED_WORK = 1000
#: A joint law holds a dense covariance, so a longer vector gets the laws of its entries only.
LONGEST_JOINT_LAW = 200

# Summing out discrete unknowns

#: The most states that are listed at once: 32 MB for each array over them.
MOST_STATES = 2**22
#: The most entries of an array over states that is held, or computed at every evaluation.
LARGEST_STATE_ARRAY = 3e7
#: The most entries of one that is computed once, in pieces, which takes some seconds.
LARGEST_STATE_SUM = 1e9
#: The most joint states that a rewrite may tie together, and the most if an exact answer is asked.
MOST_TIED_STATES, MOST_TIED_STATES_IF_EXACT = 2**8, 2**16

# Summing long likelihoods in chunks

#: A chunk's entries of data, which stay in the cache together with what is computed from them.
CHUNK_ENTRIES = 2**15
#: Below this, the overhead of a chunk would show.
FEWEST_CHUNK_ROWS = 256
#: Data with fewer entries stay in the cache whole.
FEWEST_ENTRIES_TO_CHUNK = 2**19
#: Every chunk repeats what all rows share, so it needs this many rows for each such entry.
ROWS_PER_SHARED_ENTRY = 2

# Proving a posterior proper

#: The most entries and columns of a dense design to factorise. Past them, a caution is given.
LARGEST_DESIGN, MOST_COLUMNS = 3e7, 1500
#: A proof on this many groups of a wide flat effect holds for all, and is much cheaper.
THINNED_GROUPS = 30
#: Every subset of the scales is examined, so their number must be small.
MOST_SCALES = 6
#: The entries of one vector whose tails are followed. Each costs eight evaluations of the density.
MOST_TAIL_PROBES = 24
#: Rows beyond one for each coefficient that may refute an exact fit: at first, and if those fail.
SPARE_ROWS = (24, 300)
#: Beyond this many effects of one grouping, a sampler's many gradients take longer than the few
#: hundred sparse factorisations of importance sampling.
MOST_DENSE_EFFECTS = 1000
