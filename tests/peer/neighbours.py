"""Real nodes whose connections are queues in memory, and tables for them."""

import asyncio
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from inmemory import DEFAULT_RULES, contexts

from fedglm.analyst.request import build_fit
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.link import Link
from fedglm.local.topology import neighbours_in
from fedglm.site_agent.control.policy import save_study
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.peer.node import Node
from fedglm.site_agent.peer.run import Run


def unequal_sites(seed=0, sites=8, rows=4000, columns=6):
    """The largest has twenty times the rows of the smallest, and each its own covariate means."""
    random = np.random.default_rng(seed)
    shares = random.permutation(np.geomspace(1, 20, sites))
    slopes, scales = random.normal(0, 0.4, columns), np.exp(random.uniform(-1, 2.5, columns))
    tables = {}
    for index, size in enumerate(np.round(rows * shares / shares.sum()).astype(int)):
        z = random.normal(size=(size, columns)) + random.normal(0, 0.6, (size, 1))
        z += random.normal(0, 1, columns)
        y = random.random(size) < 1 / (1 + np.exp(0.3 - z @ slopes))
        x = {f"x{j}": scales[j] * (z[:, j] + 2) for j in range(columns)}
        tables[f"site{index}"] = pl.DataFrame({"y": y.astype(int), **x})
    return tables


def random_links(seed, names):
    """A random tree, and a few more links."""
    random = np.random.default_rng(seed)
    order = [str(name) for name in random.permutation(list(names))]
    tree = [(name, order[random.integers(place)]) for place, name in enumerate(order) if place]
    return tree + [tuple(map(str, random.choice(order, 2, replace=False))) for _ in range(3)]


class Neighbours:
    """`on_frame(sender, recipient, frame)` sees all that is sent, and may break things."""

    def __init__(self, folder, tables, topology="ring", rules=DEFAULT_RULES, timeout=30):
        self.contexts = contexts(folder, tables, rules=rules)
        for context in self.contexts.values():
            save_study(context.directory, context.study)
        self.graph = neighbours_in(topology, list(self.contexts))
        self.on_frame = lambda sender, recipient, frame: None
        self._timeout = timeout

    def fit(self, formula, odd_ones=None, **options):
        """Each site's result or error. `odd_ones` maps sites to options of their own."""
        self._requests = {
            site: build_fit(**{"formula": formula, **options, **(odd_ones or {}).get(site, {})})
            for site in self.graph
        }
        self._nodes, self._tasks, self._links, self._ends = {}, {}, {}, {}
        asyncio.run(self._everyone())
        return self._ends

    def start(self, site):
        run = Run(self.contexts[site], self._requests[site], self._timeout)
        node = self._nodes[site] = Node(run, self.graph[site], lambda text: None)

        async def take_part():
            self._ends[site] = await node.fit()
            await node.hand_over()
            await asyncio.sleep(0.01)  # for its last words to leave
            self.kill(site)

        self._tasks[site] = asyncio.create_task(take_part())
        for other in self.graph[site]:
            self.mend(site, other)

    def is_running(self, site):
        return site in self._tasks

    def kill(self, site):
        self._tasks.pop(site).cancel()
        for other in self.graph[site]:
            self.cut(site, other)

    def cut(self, one, other):
        for end in self._links.pop(frozenset([one, other]), []):
            end.cancel()

    def mend(self, one, other):
        if not {one, other} <= self._tasks.keys() or frozenset([one, other]) in self._links:
            return
        inboxes = {one: asyncio.Queue(), other: asyncio.Queue()}

        def end(site, partner):
            async def write(frame):
                inboxes[partner].put_nowait(frame)
                self.on_frame(site, partner, frame)

            node, link = self._nodes[site], Link(partner, inboxes[site].get, write)
            return asyncio.create_task(node.attend(Gate(link, node.run.between_attempts)))

        self._links[frozenset([one, other])] = [end(one, other), end(other, one)]

    def at(self, label, number, action):
        """Calls `action` once, when so many messages with the label have been sent in all.

        The list that is returned stays empty until then.
        """
        earlier, seen, fired = self.on_frame, [], []

        def on_frame(sender, recipient, frame):
            earlier(sender, recipient, frame)
            if label in (None, frame.label):
                seen.append(frame)
                if len(seen) == number:
                    asyncio.get_running_loop().call_soon(action)
                    fired.append(frame)

        self.on_frame = on_frame
        return fired

    async def _everyone(self):
        for site in self.graph:
            self.start(site)
        while self._tasks:
            with suppress(asyncio.CancelledError):
                await next(iter(self._tasks.values()))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def results(ends):
    for end in ends.values():
        if isinstance(end, FedglmError):
            raise end
    return list(ends.values())


def the_error(ends):
    """That with which every site ended."""
    assert all(isinstance(end, FedglmError) for end in ends.values()), ends
    assert len({end.reason for end in ends.values()}) == 1, ends
    return next(iter(ends.values()))
