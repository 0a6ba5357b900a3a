"""lifelines' CoxPHFitter on the pooled table: `lifelines_pooled.py POOLED.npz`.

Its clock covers `fit` alone, on a frame in memory. It makes no test of proportional hazards.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter


def main() -> None:
    table = pd.DataFrame(dict(np.load(sys.argv[1])))
    started, used = time.perf_counter(), time.process_time()
    model = CoxPHFitter().fit(table, "time", "status", strata=["site"])
    answer = {
        "seconds": time.perf_counter() - started,
        "cpu": time.process_time() - used,
        "estimates": list(model.params_),
        "std_errors": list(model.standard_errors_),
        "deviance": -2 * model.log_likelihood_,
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
