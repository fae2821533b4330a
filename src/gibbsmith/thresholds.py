"""The thresholds that decide which updates run, how they are tuned and when a run stops.

They affect speed, run length and the verdict, never the distribution that an update preserves. A
cost is an estimated instruction count, as computed by `native.instruction_cost`. A value with no
stated derivation or source is empirical: it was chosen on the benchmark and conformance models.
"""

# Adaptation windows, in sweeps unless stated.
MIN_WARMUP_SWEEPS = 1000
WINDOW_ENDS = (0, 16, 40, 80, 200, 280, 420, 740, 940, 1700)  # later ends double
MIN_WINDOW_ROWS, MAX_WINDOW_ROWS = 8, 320  # recorded states per window
MAX_WINDOW_VALUES = 4_000_000  # recorded values per window: 32 MB
MAX_UNCORRELATED_TIME = 1.5  # window rows; a lower estimate is not scaled by the thinning

# Enabling the joint updates.
FIRST_ASSESSMENT_SWEEP = 200  # when the base updates' autocorrelation is first estimated
MAX_AUTOCORRELATION_TIME = 3.0  # sweeps per effective draw, without a joint update
LOW_SWEEP_COST = 2000  # per sweep; below it, compiling another update takes longer than the run
HIGH_INEXACT_COST = 1e6  # per sweep; above it, inexact updates are assessed early
MAX_INEXACT_COST_FRACTION = 0.5  # of a sweep, without a joint update
MAX_DENSITY_EVALUATIONS = 40  # per high-cost sweep; above it, joint updates start at sweep 0

# Dividing the cost between the base updates and the joint updates.
SECONDARY_COST_FRACTION = 0.1  # the cost of the secondary updates, relative to the primary
MIN_JOINT_ADAPTATION_SWEEPS = 20  # before a joint update can stay primary
FIRST_COMPARISON_SWEEP = 940  # when the joint updates are first compared with the base updates
MIN_COMPARISON_SWEEP_RATIO = 3  # of the comparison sweep to the joint updates' first sweep
MAX_COMPETITIVE_AUTOCORRELATION_TIME = 12  # sweeps; slower base updates never become primary again
BASE_EFFICIENCY_MARGIN = 1.3  # the factor by which the base updates must be more efficient

# Selecting base updates. Costs are in evaluations of a block's conditional density.
MAX_SUBBLOCKS = 4  # into which a block is split in search of exact updates
MAX_UNROLLED_OUTCOMES = 8  # each outcome adds a copy of the terms to the code
SEQUENTIAL_ENUMERATION_OVERHEAD = 1.25  # cost per outcome, which unrolling reduces to 1
SLICE_DENSITY_EVALUATIONS = 6  # per call
SLICE_AUTOCORRELATION_TIME = 2.6  # calls; so a count with over 12 values is slice sampled
MAX_FFBS_STATES = 16  # the code is unrolled over states
MAX_FFBS_TABLE_ENTRIES = 50_000_000  # elements times states squared: 400 MB
MAX_PRECISION_ENTRIES = 40_000_000  # contributions to a Gaussian block's precision matrix
# The cube of a Gaussian block's dense order is limited to a fixed cost plus a cost per load.
DENSE_COST_ALLOWANCE, DENSE_COST_PER_LOAD = 2e6, 1000

# Variable elimination. A clique's size is the number of configurations of its variables.
MAX_STATE_COUNT = 16  # values of one variable; the draw is unrolled over them
MAX_STATE_CHAIN_LENGTH = 200  # operands of a sum or product that becomes a chain of states
MAX_CLIQUE_SIZE = 4096
MAX_MEAN_CLIQUE_SIZE = 256  # per variable; the cost of a pair of 16-valued neighbours
MAX_ELIMINATION_ENTRIES = 20_000_000  # over all cliques: 160 MB
MIN_ROUND_FRACTION = 1 / 64  # of the remaining variables; bounds the number of rounds
MAX_UNROLLED_CIRCUIT_LAYERS = 6  # deeper circuits are evaluated by a loop over levels

# Selecting and tuning joint updates.
MAX_ELLIPTICAL_DIMENSION = 8  # of an elliptical slice update
MIN_MARGINALISED_SIZE = 4  # elements; HMC moves smaller conjugate blocks directly
HMC_TARGET_ACCEPTANCE_RATE = 0.8  # as in Stan
HMC_MAX_LEAPFROG_STEPS = 100
HMC_INITIAL_INTEGRATION_TIME = 1.7  # just over pi / 2, a quarter period for a standard normal
HMC_MAX_INTEGRATION_TIME = 4 * HMC_INITIAL_INTEGRATION_TIME
HMC_MAX_AUTOCORRELATION_TIME = 4  # draws; above it, the integration time grows
HMC_INTEGRATION_TIME_GROWTH = 1.5  # per window
HMC_MAX_RANK = 40  # of the low-rank part of the inverse mass matrix
CENTRING_NOISE_LEVEL = 0.15  # an estimated centring weight below this is taken as zero
SLICE_SCALE_PER_SD = 0.8  # the pseudo-target's scale, in posterior standard deviations

# The length of burn-in.
MAX_TRACE_ROWS, MAX_TRACE_COLUMNS = 50, 2000  # of its trace; recording slows adaptation
MIN_BURN_IN = 250  # sweeps
MAX_DRIFT_BURN_IN_FACTOR = 64  # times the initial length, while the chains drift
MAX_SEPARATION_BURN_IN_FACTOR = 8  # times the initial length, while the chains are separated
FIXED_LENGTH_BURN_IN_FACTOR = 4  # times the initial length if `draws` is given and is no longer
CHI_SQUARE_MARGIN = 12  # added to the approximate maximum over columns under stationarity

# The run lengths at which convergence is checked.
INITIAL_DRAWS_PER_EFFECTIVE_DRAW = 4  # of `target_ess`, at the first check
MIN_INITIAL_ROWS, MAX_INITIAL_ROWS = 250, 1000  # draws per chain, at the first check
MIN_GROWTH_FACTOR, MAX_GROWTH_FACTOR = 1.3, 4.0  # the ratio of consecutive lengths
UNEXPLORED_GROWTH_FACTOR = 2  # the same ratio, if only the auxiliary chains found a problem
LENGTH_SAFETY_FACTOR = 1.15  # multiplies the estimated required length
ROW_COUNT_MULTIPLE = 50  # draws; lengths are rounded up to a multiple of it
MIN_SWEEPS_BEFORE_ABORT = 30_000  # allowed for chains to leave local modes or to start moving

# Default starting values.
MAX_CENTRED_COUNT = 1000  # the largest discrete value under `centre_at_zero`
JITTER_RANGE_FRACTION = 0.6  # of the interval around the centre, so values avoid its bounds
# A strategy is acceptable if its log density is within
# FACTOR * (|best log density| + free element count + OFFSET) of the best.
DENSITY_TOLERANCE_FACTOR, DENSITY_TOLERANCE_OFFSET = 20, 100
MAX_REDISTRIBUTION_ITERATIONS = 60  # passes that divide a fixed sum among its elements
SUM_TOLERANCE = 1e-12  # the absolute error allowed in a fixed sum

# Overdispersed starting values.
PRIOR_RADIUS = 2.5  # prior spreads; it covers 99% of a normal prior
MAX_LOG10_MAGNITUDE = 3  # a value of unknown scale is within this many decades of 1
MAX_DATA_SAMPLE_SIZE = 200  # observations per statement that may suggest a value
MAX_UNIFORM_RANGE = 1000  # values; a discrete element with more is drawn from its prior

# The search for modes.
MAX_PILOT_COUNT = 24  # a basin that attracts a quarter of the starts is missed once in 1,000
MULTIMODAL_BUDGET_FACTOR = 4  # multiplies the pilots and their allowance, given two modes
MAX_EXTENDED_SEARCH_ELEMENTS = 40  # continuous ones, above which that factor does not apply
MIN_PILOT_SWEEPS = 300  # over all pilots: 4% of the shortest default run
PILOT_COST_ALLOWANCE = 2e7  # a few milliseconds, within which the pilots may run more sweeps
MAX_PILOT_SWEEP_COST = 3e7  # per sweep; above it, the pilots would delay the start by seconds
PILOT_WINDOW_COUNT, PILOT_WINDOW_SWEEPS = 2, 10  # a pilot's tuning windows
PILOT_ROW_COUNT = 32  # draws from which a pilot's region is estimated
MAX_PILOT_TRACES = 3  # of that length, while the log density climbs
MAX_LOG_DENSITY_GAIN = 2  # per sqrt(elements); 3 sd of a normal posterior's log density
REGION_ROW_COUNT = 8  # of those draws, that are kept for comparison with the run's
MAX_PILOT_AUTOCORRELATION = 0.8  # at lag 1; the mean estimate for 32 steps of a random walk
SHUFFLED_ROW_COUNT = 4  # density evaluations that measure the dependence within a region
MAX_IGNORED_DEPENDENCE = 3  # a marginal variance over the conditional one
MAX_RELIABLE_MAGNITUDE = 1e13  # of a count or log density; log(1e13!) is rounded by 0.06
REGION_RADIUS = 5  # standard deviations
EXTRAPOLATION_CANDIDATES = 20  # of which the one with the highest density starts a pilot
MAX_EXTRAPOLATION = 2.0  # times the distance between two regions
MAX_CROSSOVER_ELEMENTS = 50  # per region, that are substituted into the best region
MAX_CROSSOVER_PILOTS = 4
MIN_START_MASS = 0.01  # relative to the largest mode, for a chain to start in a mode

# Deciding that an unvisited mode or value is negligible.
# A mass times 1 + its distance in sd: it moves a mean by a third of the MCSE at an ESS of 1,000.
NEGLIGIBLE_MASS = 0.01
MAX_EXCLUDED_MASS_RATIO = 10  # of a mode that the user's starting values exclude, to the chains'
LOG_MASS_NOISE = 1.4  # the sd of a log mass per sqrt(elements / draws), for a normal posterior
LOG_MASS_ERROR_FACTOR = 2  # standard errors, for a one-sided confidence of 98%
MAX_UNCONFIRMED_ERROR = 1.0  # of a log mass; a less certain mode must survive a full warm-up
CONFIRMATION_WARMUP_SWEEPS = 500  # after a window's end, so that a joint update is tuned
CONFIRMATION_ROW_COUNT, PILOT_THIN = 100, 2  # draws, and sweeps per draw
MAX_CONFIRMATIONS = 3  # modes per check that get a full warm-up
MIN_TRUSTED_VISITS = 25  # effective draws in a mode, which estimate its mass to 20%
MAX_MINOR_MODE_FRACTION = 0.1  # of the draws; twice the tail probability that tail ESS covers
SCREENING_STRIDE = 40  # draws; this subsample clears most columns
MAX_COMPARED_COLUMNS = 1000  # that are compared with every draw
ROUNDING_TOLERANCE = 1e-9  # relative; a smaller difference does not separate two modes

# Detecting a posterior that overflow cuts off.
OVERFLOW_CHECK_ROWS = 8  # states per chain
NEAR_OVERFLOW = 1e150  # half of the largest double, on the log scale
MIN_OVERFLOW_RANGE = 1e20  # a value's largest magnitude over its smallest

# Forcing discrete nodes that never change.
MOVEMENT_SWEEPS = 20  # per chain in which an unrecorded element must change
MAX_FORCED_VALUES = 12  # per element; a larger range is tested at the neighbours and the bound
HOLD_SWEEPS = 10  # at the forced value, while the other nodes adapt
MIN_RELEASE_SWEEPS, MAX_RELEASE_SWEEPS = 10, 1000  # within which the forced value must be left
RELEASE_AUTOCORRELATION_TIMES = 2  # within those limits; of the time that meets `target_ess`
FORCING_TRIAL_COUNT = 24  # per check, shared by all elements
MIN_FORCING_GROUPS = 4  # per value, so that most of a mixture's labels are unchanged in a trial
MAX_FORCING_REPEATS = 4  # trials of one value of one element, if there are few
FORCED_ROW_COUNTS = (32, 256)  # draws that estimate a mass; more if the first is inconclusive
MAX_SINGLE_RETESTS = 24  # of values that an element did not leave, per check

# Selecting a shrinkage model. Unlike the others, these values can change the fitted prior.
MIN_UNITS_FOR_PRIOR_SELECTION = 10  # with fewer, `prior="auto"` keeps the conjugate prior
TREND_SIGNIFICANCE_LEVEL = 0.0005  # strict, because a spurious weight trend multiplies the risk
SHAPE_SIGNIFICANCE_LEVEL = 0.01  # at which a mixture is fitted as a candidate
MIN_MIXTURE_EVIDENCE = 7.0  # gain in log score minus log p-value, for the mixture to be selected
