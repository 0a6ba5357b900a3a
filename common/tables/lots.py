"""Each row draws a lot, the same in every job, which puts it in a fold and maybe the subsample."""

LOTS = 320
SAMPLE_LOTS = 10  # rows with a lot below this make up the subsample
