"""Table 1 and survival curves, at a site. common/tabulation/ has the steps."""
