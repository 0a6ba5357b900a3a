"""Runs a site for each table until standard input closes, and prints the parties' folders."""

import json
import sys

from fedglm.testing import Consortium

with Consortium(sys.argv[1:]) as running:
    folders = [running.analyst_dir, *map(running.directory, running.sites)]
    print(json.dumps([str(folder) for folder in folders]), flush=True)
    sys.stdin.read()
