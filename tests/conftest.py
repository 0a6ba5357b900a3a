"""A test marked `sampled` runs some of its cases by default, and the rest with the slow tests."""

import math
import random
from collections import defaultdict

import pytest


@pytest.hookimpl(tryfirst=True)  # before -m chooses by the marks
def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for test, own in cases.items():
        # At random, since every third case of a product of parameters can share one value.
        random.Random(test).shuffle(own)
        for item in own[math.ceil(len(own) / 3) :]:
            item.add_marker(pytest.mark.slow)
