"""Routes through a network, whose edges are the arms."""

from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayesbandit.actions.sets.base import Sets, numbered, summed
from bayesbandit.beliefs import Tally
from bayesbandit.checks import Bools, Floats, Ints, brief, flag, suggestion
from bayesbandit.kernels.random import Random, categorical

# A mean cost of 0 shows this many standard errors below it, after this many costs, about once in a million.
_ERRORS, _FEWEST_COSTS = 6, 30


class Paths(Sets):
    """Routes through a network that visit no node twice.

    In an acyclic network any scores are exact, in either direction. A network with a cycle, as every
    undirected one has, needs `better="lower"` and true mean costs of at least 0: an optimistic or sampled
    cost below 0 counts as 0, and an edge whose average cost is clearly below 0 is refused. The oracle is
    SciPy's Dijkstra, run once for all replicates.

    Parameters
    ----------
    arms
        The edges, named (from, to).
    source, target
        The nodes at which a route starts and ends.
    directed
        Whether each edge runs one way only.
    feedback
        As in `Sets`.
    """

    def __init__(
        self, arms: Any, source: Any, target: Any, *, directed: bool = True, feedback: str = "each"
    ) -> None:
        super().__init__(arms, feedback)
        directed = flag("directed", directed)
        starts, ends = self._ends("(from, to)")
        nodes, numbers = numbered(starts + ends)
        for name, node in (("source", source), ("target", target)):
            if node not in list(nodes):
                raise ValueError(f"No edge touches the {name}, {brief(node)}. {suggestion(node, nodes)}")
        if source == target:
            raise ValueError(f"source and target must differ, but both are {brief(source)}.")
        self.source, self.target, self.directed = source, target, directed
        self._size, self._source, self._target = len(nodes), nodes[source], nodes[target]
        self._edges = numbers.reshape(2, -1)
        self.variable = self._edges[0]
        self._lay_out_arcs()
        self._depth = self._depths()
        self.cyclic = self._depth is None
        self.width = len(np.unique(self._tails)) if self._depth is None else int(self._depth[self._target])

    def _lay_out_arcs(self) -> None:
        """Keep the arcs that lie on some walk from source to target, in the order of a sparse matrix."""
        (tails, heads), arms = self._edges, np.arange(len(self))
        if not self.directed:
            for start, end in self.names:
                if start != end and (end, start) in self._numbers:
                    raise ValueError(f"The undirected edge {(start, end)!r} is listed both ways. Keep one.")
            tails, heads, arms = np.r_[tails, heads], np.r_[heads, tails], np.r_[arms, arms]
        kept = (tails != heads) & (heads != self._source) & (tails != self._target)
        kept &= self._reached(tails[kept], heads[kept], self._source)[tails]
        kept &= self._reached(heads[kept], tails[kept], self._target)[heads]
        if not kept.any():
            fix = "Add an edge, or use directed=False." if self.directed else "Add an edge."
            raise ValueError(f"No route leads from {self.source!r} to {self.target!r}. {fix}")
        order = np.flatnonzero(kept)[np.lexsort((heads[kept], tails[kept]))]
        self._tails, self._heads, self._arms = tails[order], heads[order], arms[order]
        self._keys = self._tails * self._size + self._heads
        self._starts = np.searchsorted(self._tails, np.arange(self._size))

    def _reached(self, tails: Ints, heads: Ints, start: int) -> Bools:
        return (self._search(tails, heads, start) >= 0) | (np.arange(self._size) == start)

    def _search(self, tails: Ints, heads: Ints, start: int) -> Ints:
        """The node before each in a breadth-first search; negative for the start and for any not reached."""
        graph = sparse.csr_array((np.ones(len(tails)), (tails, heads)), (self._size, self._size))
        return csgraph.breadth_first_order(graph, start)[1]

    def _depths(self) -> Ints | None:
        """The most edges on any route to each node; None if there is a cycle."""
        before: dict[int, list[int]] = {}
        for tail, head in zip(self._tails.tolist(), self._heads.tolist(), strict=True):
            before.setdefault(head, []).append(tail)
        depth = np.zeros(self._size, dtype=np.int64)
        try:
            for node in TopologicalSorter(before).static_order():
                depth[node] = 1 + depth[before[node]].max() if node in before else 0
        except CycleError:
            return None
        return depth

    def settings(self) -> dict[str, Any]:
        ends = {"source": str(self.source), "target": str(self.target), "directed": self.directed}
        return super().settings() | ends

    def check_direction(self, sign: float) -> None:
        if self.cyclic and sign > 0:
            raise ValueError(
                "This network has a cycle, so its most rewarding route cannot be found in reasonable time. "
                'Give costs, with better="lower", or direct the edges so that no cycle is left.'
            )

    def check_rewards(self, seen: Tally, available: Bools) -> None:
        if not self.cyclic or seen.total.min() >= 0:
            return
        count, mean = seen.count, seen.mean()
        clear = (count >= _FEWEST_COSTS) & (mean**2 * count * (count - 1) > _ERRORS**2 * seen.squares)
        for row, arm in np.argwhere(available & clear & (mean < 0)):
            if not self.models[arm].has_utility:  # Else its cost is not the mean of what is seen.
                raise ValueError(
                    f"The edge {self.names[arm]!r} has cost {mean[row, arm]:.3g} on average, but in a "
                    "network with a cycle a mean cost must be at least 0. Drop it, or direct the edges so "
                    "that no cycle is left."
                )

    def _solvable(self, scores: Floats) -> Floats:
        return np.minimum(scores, 0.0) if self.cyclic else scores

    def _solve(self, scores: Floats) -> Ints:
        rows, size, costs = len(scores), self._size, -scores[:, self._arms]
        if self._depth is not None:
            # A toll for each level descended makes every cost positive, and adds the same to every route.
            toll = np.maximum(-costs.min(axis=1, keepdims=True), 0)
            costs += toll * (self._depth[self._heads] - self._depth[self._tails])
        number = np.arange(rows)[:, None]
        offsets, starts = number * size, np.append(self._starts + number * len(self._arms), costs.size)
        heads = (self._heads + offsets).ravel().astype(np.int32)
        graph = sparse.csr_array((costs.ravel(), heads, starts.astype(np.int32)), (rows * size,) * 2)
        sources, targets = offsets[:, 0] + self._source, offsets[:, 0] + self._target
        distance, previous, _ = csgraph.dijkstra(
            graph, indices=sources, min_only=True, return_predecessors=True
        )
        if not np.isfinite(distance[targets]).all():
            raise ValueError(f"No route is left from {self.source!r} to {self.target!r}.")
        previous[sources] = sources
        trail = [targets]
        while (trail[-1] != sources).any():
            trail.append(previous[trail[-1]])
        nodes = np.stack(trail, axis=1) - offsets
        row, back = (nodes[:, :-1] != self._source).nonzero()
        arcs = np.searchsorted(self._keys, nodes[row, back + 1] * size + nodes[row, back])
        actions = np.full((rows, self.width), -1)
        actions[row, np.bincount(row)[row] - 1 - back] = self._arms[arcs]
        return actions

    @cached_property
    def _routes(self) -> Ints:
        ends = np.append(self._starts, len(self._arms))
        arcs = list(zip(self._arms.tolist(), self._heads.tolist(), strict=True))

        def steps(nodes: list[int]) -> list[tuple[int, int]] | None:
            exits = arcs[ends[nodes[-1]] : ends[nodes[-1] + 1]]
            return None if nodes[-1] == self._target else [arc for arc in exits if arc[1] not in nodes]

        return self._searched(self._source, steps)

    def _listed(self) -> Ints:
        return self._routes

    def _onwards(self, available: Bools) -> Floats:
        """With no cycle, (row, node): the number of routes from each node to the target."""
        routes = np.zeros((len(available), self._size))
        routes[:, self._target] = 1
        for arc in np.argsort(-np.asarray(self._depth)[self._tails]).tolist():
            routes[:, self._tails[arc]] += available[:, self._arms[arc]] * routes[:, self._heads[arc]]
        return routes

    def count(self, available: Bools) -> Floats:
        return super().count(available) if self.cyclic else self._onwards(available)[:, self._source]

    def uniform(self, available: Bools, rng: Random) -> Ints:
        if self.cyclic:
            return super().uniform(available, rng)
        weights = available[:, self._arms] * self._onwards(available)[:, self._heads]
        nodes = np.full(len(available), self._source)
        actions = np.empty((len(available), self.width), np.int64)
        for step in range(self.width):
            arcs = categorical(rng.stream, weights * (self._tails == nodes[:, None]))  # -1 at the target.
            actions[:, step] = np.where(arcs < 0, -1, self._arms[arcs])
            nodes = np.where(arcs < 0, nodes, self._heads[arcs])
        return actions

    @cached_property
    def _detours(self) -> dict[int, list[int]]:
        return {}

    @cached_property
    def _hopeful(self) -> Bools:
        """The edges not yet known to have no detour."""
        return np.isin(np.arange(len(self)), self._arms)

    def covering(self, actions: Ints, pulls: Floats, available: Bools) -> Ints:
        """With a cycle, no edge can be made better than free, so an untried one may need a detour."""
        if not self.cyclic or not (wanted := (pulls == 0) & available & self._hopeful).any():
            return actions
        for row in np.flatnonzero(wanted.any(axis=1) & (summed(1.0 * wanted, actions) == 0)):
            for arm in np.flatnonzero(wanted[row]).tolist():
                if (route := self._detour(arm)) and available[0, route].all():
                    actions[row] = route + [-1] * (self.width - len(route))
                    break
        return actions

    def _detour(self, arm: int) -> list[int]:
        """A route with this edge: a shortest leg to one end of it, and another that avoids the first.

        Whether there is any is NP-hard to say, so a rare one is missed. That edge stays free until tried.
        """
        if arm not in self._detours:
            routes = (
                self._through(arc, backwards)
                for arc in np.flatnonzero(self._arms == arm).tolist()
                for backwards in (False, True)
            )
            self._detours[arm] = next(filter(None, routes), [])
            self._hopeful[arm] = bool(self._detours[arm])
        return self._detours[arm]

    def _through(self, arc: int, backwards: bool) -> list[int]:
        ends, way = [(self._source, self._tails[arc]), (self._heads[arc], self._target)], 1 - 2 * backwards
        (start, end), other = ends[::way]
        early = self._leg(start, end, list(other))
        late = self._leg(*other, early) if early else []
        if not late:
            return []
        nodes = np.concatenate([early, late][::way])
        return self._arms[np.searchsorted(self._keys, nodes[:-1] * self._size + nodes[1:])].tolist()

    def _leg(self, start: int, end: int, avoided: list[int]) -> list[int]:
        """The nodes of a path with the fewest edges; none if there is no path."""
        kept = ~np.isin(self._heads, avoided)
        previous, nodes = self._search(self._tails[kept], self._heads[kept], start), [end]
        while previous[nodes[-1]] >= 0:
            nodes.append(int(previous[nodes[-1]]))
        return nodes[::-1] if nodes[-1] == start else []

    def _fault(self, arms: list[int]) -> str | None:
        exits: dict[int, dict[int, int]] = {}
        for arm, tail, head in zip(arms, *self._edges[:, arms].tolist(), strict=True):
            exits.setdefault(tail, {})[arm] = head
            if not self.directed:
                exits.setdefault(head, {})[arm] = tail
        node, left, seen = self._source, set(arms), {self._source}
        while node != self._target and len(onward := left & exits.get(node, {}).keys()) == 1:
            left -= onward
            seen.add(node := exits[node][onward.pop()])
        if node == self._target and len(seen) == len(arms) + 1:
            return None
        return f"its edges must make one route from {self.source!r} to {self.target!r}, with no node twice"
