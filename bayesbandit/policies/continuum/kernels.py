"""HOO's binary trees of cells in the unit cube, one tree for each replicate.

`links` is (replicate, node, field) of whole numbers and `sums` the same of floats. Node 0 is the root, so a
child of 0 is missing, and a child comes after its parent. Depth h is split in half along axis h mod d.
`rule` holds each replicate's terms of U, and `diameters` is nu rho^h by depth, down to the deepest allowed.
"""

import math

import numpy as np

from bayesbandit.checks import Floats, Ints
from bayesbandit.kernels import inline, kernel

LEFT, RIGHT, DEPTH, BORN = range(4)
SEEN, TOTAL, PENDING, BOUND = range(4)
CENTRE, SCALE, CONFIDENCE = range(3)


@inline
def _bound(links: Ints, sums: Floats, rule: Floats, diameters: Floats, node: int) -> float:
    """B = min(U, the greater B of the children)."""
    seen, pulls = sums[node, SEEN], sums[node, SEEN] + sums[node, PENDING]
    if pulls == 0:
        return np.inf
    mean = sums[node, TOTAL] / seen if seen else rule[CENTRE]
    upper = mean + rule[SCALE] * (math.sqrt(rule[CONFIDENCE] / pulls) + diameters[links[node, DEPTH]])
    left, right = links[node, LEFT], links[node, RIGHT]
    return min(upper, max(sums[left, BOUND], sums[right, BOUND])) if left and right else upper


@kernel
def sweep(links: Ints, sums: Floats, sizes: Ints, rule: Floats, diameters: Floats, rows: Ints) -> None:
    """Work out every B-value of these trees."""
    for row in rows:
        own_links, own_sums, own_rule = links[row], sums[row], rule[row]
        for node in range(sizes[row] - 1, -1, -1):
            own_sums[node, BOUND] = _bound(own_links, own_sums, own_rule, diameters, node)


@kernel
def credit(
    links: Ints,
    sums: Floats,
    sizes: Ints,
    rule: Floats,
    diameters: Floats,
    rows: Ints,
    points: Floats,
    amounts: Floats,
    steps: Ints,
    grow: bool,
) -> None:
    """Add `amounts` (seen, total, pending) to the cells that held each point at its step, and update their B.

    With `grow`, the first missing cell on the way joins the tree.
    """
    path, place = np.zeros(len(diameters), np.int64), np.empty(points.shape[1])
    for n in range(len(rows)):
        row, depth = rows[n], 0
        own_links, own_sums = links[row], sums[row]
        for axis in range(len(place)):
            place[axis] = points[n, axis]
        while depth + 1 < len(diameters):
            axis = depth % len(place)
            side = RIGHT if place[axis] >= 0.5 else LEFT
            place[axis] = 2 * place[axis] - side
            child = own_links[path[depth], side]
            new = child == 0 and grow
            if new:
                own_links[path[depth], side] = child = sizes[row]
                own_links[child, DEPTH], own_links[child, BORN] = depth + 1, steps[n]
                sizes[row] += 1
            if child == 0 or own_links[child, BORN] > steps[n]:
                break
            depth += 1
            path[depth] = child
            if new:
                break
        for level in range(depth, -1, -1):
            for field in range(3):
                own_sums[path[level], field] += amounts[n, field]
            own_sums[path[level], BOUND] = _bound(own_links, own_sums, rule[row], diameters, path[level])


@kernel
def descend(links: Ints, sums: Floats, deepest: int, towards: Floats) -> tuple[Floats, Floats]:
    """Follow the greater B to a new or deepest cell: its centre, and the chance of that path.

    Ties are broken by the binary digits of `towards`: fairly if it is random, and on its path for a centre.
    """
    centres, chances = np.full(towards.shape, 0.5), np.ones(len(links))
    dimensions = towards.shape[1]
    for row in range(len(links)):
        node = 0
        for depth in range(deepest):
            axis, left, right = depth % dimensions, links[row, node, LEFT], links[row, node, RIGHT]
            low = sums[row, left, BOUND] if left else np.inf
            high = sums[row, right, BOUND] if right else np.inf
            rightwards, cells = high > low, 2 << (depth // dimensions)
            if high == low:
                rightwards = int(towards[row, axis] * cells) % 2 == 1
                chances[row] /= 2
            centres[row, axis] += (0.5 if rightwards else -0.5) / cells
            node = right if rightwards else left
            if node == 0:
                break
    return centres, chances
