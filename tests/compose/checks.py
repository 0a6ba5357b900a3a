"""What the container tests compare and probe."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import root

from fedglm.local import example

PATIENTS = example.patients()

_LISTEN = """
import socket, subprocess, sys
listener = socket.create_server(("", 0))
hold = [sys.executable, "-c", "import time; time.sleep(120)"]
quiet = subprocess.DEVNULL
subprocess.Popen(hold, pass_fds=[listener.fileno()], stdout=quiet, stderr=quiet)
print(listener.getsockname()[1])
"""
_DIAL = """
import socket, sys
for address in sys.argv[2:]:
    with socket.socket() as connection:
        connection.settimeout(2)
        if connection.connect_ex((address, int(sys.argv[1]))) == 0:
            print(address)
"""


def pooled(table=PATIENTS, l2=0):
    """By statsmodels' score and Hessian, on all the rows at once."""
    columns = table.with_columns((table["readmitted"] == "yes").cast(int)).to_dict(as_series=False)
    model = smf.logit(example.FORMULA, pd.DataFrame(columns))
    penalty = l2 * np.diag([name != "Intercept" for name in model.exog_names])
    solution = root(
        lambda beta: model.score(beta) - penalty @ beta,
        model.fit(disp=False).params.to_numpy(),
        jac=lambda beta: model.hessian(beta) - penalty,
    )
    assert np.abs(solution.fun).max() < 1e-6
    return dict(zip(model.exog_names, solution.x, strict=True))


def assert_printed(text, expected):
    """Each term's first number is its estimate, right to every digit shown."""
    for term, estimate in expected.items():
        shown = re.search(rf"^{re.escape(term)} +(?:[a-z]+ +)?(-?\d+\.(\d+))", text, re.M)
        assert shown, f"{term} is not in:\n{text}"
        assert float(shown[1]) == pytest.approx(estimate, abs=0.51 * 10 ** -len(shown[2]))
        assert float(shown[1]) == pytest.approx(estimate, rel=5e-3)


def assert_estimates(fit, expected):
    estimates = {term["term"]: term["estimate"] for term in fit["terms"]}
    assert estimates == pytest.approx(expected, abs=1e-5)


def who_reaches(target, callers):
    """Which callers can connect to a port that is opened in `target` for the purpose."""
    port, addresses = target.python(_LISTEN), target.addresses().values()
    with ThreadPoolExecutor() as pool:  # each that fails waits out its timeout
        reached = pool.map(lambda caller: caller.python(_DIAL, port, *addresses), callers.values())
    return {name for name, found in zip(callers, reached, strict=True) if found}
