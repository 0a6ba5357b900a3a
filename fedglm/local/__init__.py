"""A whole consortium on this machine, for `simulate`, the demo and the test harness."""
