"""The launcher's process."""

import gc
import os
import shutil
import sys

gc.disable()  # importing makes no garbage worth looking for
try:
    from fedglm.local.launcher import main

    main(*sys.argv[2:])
except BrokenPipeError:
    pass  # the caller has gone
finally:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
os._exit(0)  # the caller is waiting, and there is nothing to flush
