"""Rodinia's breadth-first search: for each level, one launch marks the next frontier and one takes it up."""

import itertools

import numpy as np
from algorithms.common import Program, U, integers, kernel, parallel, prange

from cubec import units
from cubec.lang import Buffer, MutBuffer, absolute_pos, i32


@kernel(256)
def bfs_expand(
    starts: Buffer[i32], edges: Buffer[i32], level: Buffer[i32], reached: MutBuffer[bool], depth: i32, n: i32
):
    v = absolute_pos()
    if v < n and level[v] == depth:
        for w in edges[starts[v] : starts[v + 1]]:
            if level[w] < 0:
                reached[w] = True


@kernel(256)
def bfs_advance(level: MutBuffer[i32], reached: MutBuffer[bool], deepest: MutBuffer[i32], depth: i32, n: i32):
    v = absolute_pos()
    if v < n and reached[v]:
        level[v], reached[v] = depth + 1, False
        deepest[0] = depth + 1


@parallel
def bfs_loops(starts, edges, level, deepest, depth):
    for v in prange(len(level)):
        if level[v] == depth:
            for e in range(starts[v], starts[v + 1]):
                w = U(edges[U(e)])
                if level[w] < 0:
                    level[w] = depth + 1
                    if deepest[0] == depth:  # A store each time would make the cores fight over its line.
                        deepest[0] = depth + 1


class Bfs(Program):
    sizes = (1009,), (1_000_000,), (8_000_000,)
    outputs, restored = ("level",), ("level", "deepest")
    cuda = """
KERNEL bfs_expand(IN(int) starts, IN(int) edges, IN(int) level, OUT(bool) reached, int depth, int n) {
  int v = POS(x);
  if (v < n && level[v] == depth)
    for (int e = starts[v]; e < starts[v + 1]; e++) {
      int w = edges[e];
      if (level[w] < 0) reached[w] = true;
    }
}
KERNEL bfs_advance(OUT(int) level, OUT(bool) reached, OUT(int) deepest, int depth, int n) {
  int v = POS(x);
  if (v < n && reached[v]) {
    level[v] = depth + 1; reached[v] = false;
    deepest[0] = depth + 1;
  }
}"""

    def make(self, n):
        starts = np.pad(integers(1, 12, n).cumsum(dtype=np.int32), (1, 0))
        level = np.full(n, -1, np.int32)
        level[0] = 0
        edges = integers(0, n, int(starts[-1]))
        return {
            "starts": starts,
            "edges": edges,
            "level": level,
            "reached": np.zeros(n, bool),
            "deepest": np.zeros(1, np.int32),
        }

    def drive(self, go, d):
        n = d.level.size
        for depth in itertools.count():
            go(bfs_expand, units(n), d.starts, d.edges, d.level, d.reached, depth, n)
            go(bfs_advance, units(n), d.level, d.reached, d.deepest, depth, n)
            if go.get(d.deepest)[0] <= depth:
                break

    def loops(self, d):
        depth = 0
        while d.deepest[0] == depth:
            bfs_loops(d.starts, d.edges, d.level, d.deepest, depth)
            depth += 1

    def reference(self, d):
        level, sources = d.level.copy(), np.repeat(np.arange(d.level.size), np.diff(d.starts))
        for depth in itertools.count():
            targets = d.edges[(level[sources] == depth) & (level[d.edges] < 0)]
            if not targets.size:
                return [level]
            level[targets] = depth + 1
        return None
