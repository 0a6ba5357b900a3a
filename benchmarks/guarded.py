"""One first fit in a new consortium, as a process that prints its result.

`fedglm simulate` keeps no ledger and rounds nothing. These sites do both, as real ones do.
"""

import json
import sys
import time

from fedglm.common.protocol.rules import NO_RULES, Rules
from fedglm.local.consortium import Consortium


def main(files: list[str], id_column: str | None, checks: bool, options: dict) -> None:
    rules = Rules() if checks else NO_RULES
    with Consortium(files, id_column, rules, fail_fast=True) as consortium:
        from fedglm.analyst.connection import Connection  # as in `simulate`, once the sites run

        with Connection(consortium.client()) as connection:
            started = time.perf_counter()
            result = connection.fit(consortium.study, **options).to_dict()
            result["seconds"]["wait"] = time.perf_counter() - started
    print(json.dumps(result, default=str))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
