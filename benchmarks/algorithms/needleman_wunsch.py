"""Rodinia's Needleman-Wunsch: a launch for each anti-diagonal of tiles, and a wavefront in each tile."""

import numpy as np
from algorithms.common import Program, integers, kernel, parallel, prange, up, up_loops

from cubec.lang import Buffer, MutTensor, Tensor, cube_pos, i32, shared, sync_cube, u8, unit_pos

GAP = 4


@kernel(32)
def needleman_wunsch(
    score: MutTensor[i32, 2],
    a: Buffer[u8],
    b: Buffer[u8],
    similarity: Tensor[i32, 2],
    diagonal: i32,
    first: i32,
):
    tile, match = shared(i32, (33, 34)), shared(i32, (32, 32))
    tx, bx = unit_pos(), cube_pos() + first
    top, left = (diagonal - bx) * 32, bx * 32
    height, width = min(len(a) - top, 32), min(len(b) - left, 32)
    if tx == 0:
        tile[0, 0] = score[top, left]
    if tx < height:
        tile[tx + 1, 0] = score[top + tx + 1, left]
    if tx < width:
        tile[0, tx + 1] = score[top, left + tx + 1]
        for y, letter in enumerate(a[top : top + 32]):
            match[y, tx] = similarity[letter, b[left + tx]]
    sync_cube()
    for step in range(height + width - 1):
        y = step - tx
        if tx < width and 0 <= y < height:
            tile[y + 1, tx + 1] = max(
                tile[y, tx] + match[y, tx], tile[y, tx + 1] - GAP, tile[y + 1, tx] - GAP
            )
        sync_cube()
    if tx < width:
        score[top + 1 : top + 1 + height, left + tx + 1] = tile[1 : 1 + height, tx + 1]


@parallel
def needleman_wunsch_loops(score, a, b, similarity):
    down, across = up_loops(len(a), 128), up_loops(len(b), 128)
    for diagonal in range(down + across - 1):
        first = max(diagonal - down + 1, 0)
        for block in prange(min(diagonal + 1, across) - first):
            bx = first + np.int64(block)
            top, left = (diagonal - bx) * 128, bx * 128
            letters = b[left : left + 128]
            for y in range(top, min(top + 128, len(a))):
                above, row, match = score[y, left:], score[y + 1, left:], similarity[a[y]]
                best = row[0]
                for x in range(len(letters)):
                    best = max(max(above[x] + match[letters[x]], above[x + 1] - GAP), best - GAP)
                    row[x + 1] = best


class NeedlemanWunsch(Program):
    sizes = (75, 101), (4000, 4000), (8000, 8000)
    outputs = ("score",)
    cuda = (
        f"const int GAP = {GAP};"
        + """
KERNEL needleman_wunsch(OUT(int) score, IN(unsigned char) a, IN(unsigned char) b, IN(int) similarity,
                        int diagonal, int first, int letters, int rows, int cols) {
  __shared__ int tile[33][34], match[32][32];
  int tx = threadIdx.x, bx = blockIdx.x + first, top = (diagonal - bx) * 32, left = bx * 32;
  int height = min(rows - 1 - top, 32), width = min(cols - 1 - left, 32);
  if (tx == 0) tile[0][0] = score[top * cols + left];
  if (tx < height) tile[tx + 1][0] = score[(top + tx + 1) * cols + left];
  if (tx < width) {
    tile[0][tx + 1] = score[top * cols + left + tx + 1];
    for (int y = 0; y < height; y++) match[y][tx] = similarity[a[top + y] * letters + b[left + tx]];
  }
  __syncthreads();
  for (int step = 0; step < height + width - 1; step++) {
    int y = step - tx;
    if (tx < width && 0 <= y && y < height)
      tile[y + 1][tx + 1] =
          max(max(tile[y][tx] + match[y][tx], tile[y][tx + 1] - GAP), tile[y + 1][tx] - GAP);
    __syncthreads();
  }
  if (tx < width)
    for (int y = 0; y < height; y++) score[(top + y + 1) * cols + left + tx + 1] = tile[y + 1][tx + 1];
}"""
    )

    def make(self, m, n):
        score = np.full((m + 1, n + 1), 1 << 30, np.int32)
        score[:, 0], score[0] = -GAP * np.arange(m + 1), -GAP * np.arange(n + 1)
        letters = integers(0, 24, m + n, dtype=np.uint8)
        similarity = integers(-4, 3, 24, 24) + 8 * np.eye(24, dtype=np.int32)
        return {"score": score, "a": letters[:m], "b": letters[m:], "similarity": similarity}

    def drive(self, go, d):
        down, across, lengths = up(d.a.size, 32), up(d.b.size, 32), [len(d.similarity)]
        for diagonal in range(down + across - 1):
            first = max(diagonal - down + 1, 0)
            count = min(diagonal + 1, across) - first
            go(needleman_wunsch, count, d.score, d.a, d.b, d.similarity, diagonal, first, lengths=lengths)

    def loops(self, d):
        needleman_wunsch_loops(d.score, d.a, d.b, d.similarity)

    def reference(self, d):
        score = d.score.copy()
        gaps = GAP * np.arange(score.shape[1])
        for above, row, letter in zip(score[:-1], score[1:], d.a, strict=True):
            row[1:] = np.maximum(above[:-1] + d.similarity[letter, d.b], above[1:] - GAP)
            row[:] = np.maximum.accumulate(row + gaps) - gaps
        return [score]
