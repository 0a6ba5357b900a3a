"""Table 1 and survival curves, at the coordinator. common/tabulation/ has the steps."""
