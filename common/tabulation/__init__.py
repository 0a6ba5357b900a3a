"""Table 1 and survival curves: which counts may be given out, and how they are found unseen."""
