"""Sizes past which a job is refused as `too_large`. docs/limits.md lists them."""

MOST_SITES = 256
MOST_COLUMNS = 5_000  # of a design matrix whose Hessian is formed
WIDEST_HESSIAN = 2_000  # past this, a penalised `admm` fit sends only diagonals
MOST_GRAM_COLUMNS = 100_000  # of a design matrix under `gram`, and of a table
MOST_GRAM_CELLS = 1_000_000_000  # people times columns, all of which the coordinator holds
MOST_LINKED_ROWS = 50_000_000  # at one site of a vertical study
MOST_ROUNDS = 10_000
MOST_CANDIDATES = 50  # penalties in one cross-validation

# The service.
LARGEST_JOB = 2 << 20  # bytes, as signed
LONGEST_JOB = 30 * 86_400  # seconds from now to a deadline
MOST_OPEN_JOBS = 500  # of one analyst, waiting or running
MOST_RUNNING_JOBS = 32  # at one site
MOST_STUDIES = 1_000  # at one site
LONGEST_INVITATION = 90  # days
