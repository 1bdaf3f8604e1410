"""The `scf` ops and calls."""

import numpy as np

from tests.mlir.running import blank, kernel, launch, on_each_device


def collatz(n):
    steps = 0
    while n > 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@on_each_device
def test_regions_with_results(device):
    module = kernel(
        "%out: memref<?x8xindex>, %below: index",
        """
        %swapped:2 = scf.for %k = %below to %i step %c2 iter_args(%a = %c0, %b = %c1) -> (index, index) {
          %sum = arith.addi %a, %k : index
          scf.yield %b, %sum : index, index
        }
        %last:3 = scf.while (%n = %i, %steps = %c0) : (index, index) -> (i1, index, index) {
          %more = arith.cmpi sgt, %n, %c1 : index
          %odd = arith.index_cast %n : index to i1
          scf.condition(%more) %odd, %n, %steps : i1, index, index
        } do {
        ^bb0(%odd: i1, %n: index, %steps: index):
          %next = scf.if %odd -> index {
            %triple = func.call @triple(%n) : (index) -> index
            %up = arith.addi %triple, %c1 : index
            scf.yield %up : index
          } else {
            %half = arith.shrui %n, %c1 : index
            scf.yield %half : index
          }
          %more = arith.addi %steps, %c1 : index
          scf.yield %next, %more : index, index
        }
        %shifted = arith.addi %i, %below : index
        %case = scf.index_switch %shifted -> index
        case -2 { scf.yield %c7 : index }
        case 4 { scf.yield %i : index }
        default { scf.yield %c0 : index }
        %from = arith.index_cast %i : index to i8
        %to = arith.constant 250 : i8
        %by = arith.constant 130 : i8
        %unsigned = scf.for unsigned %k = %from to %to step %by iter_args(%sum = %c0) -> index : i8 {
          %wide = arith.index_castui %k : i8 to index
          %next = arith.addi %sum, %wide : index
          scf.yield %next : index
        }
        %zeros = arith.constant dense<0> : vector<2xindex>
        %pair = scf.parallel (%p, %q) = (%c0, %c1) to (%i, %c6) step (%c1, %c2)
            init (%zeros) -> vector<2xindex> {
          %both = vector.from_elements %p, %q : vector<2xindex>
          scf.reduce(%both : vector<2xindex>) {
          ^bb0(%a: vector<2xindex>, %b: vector<2xindex>):
            %sum = arith.addi %a, %b : vector<2xindex>
            scf.reduce.return %sum : vector<2xindex>
          }
        }
        %twice = scf.execute_region -> index {
          %once = func.call @triple(%i) : (index) -> index
          %again = func.call @triple(%once) : (index) -> index
          scf.yield %again : index
        }
        %six = vector.from_elements %swapped#0, %swapped#1, %last#2, %case, %unsigned, %twice
            : vector<6xindex>
        vector.store %six, %out[%i, %c0] : memref<?x8xindex>, vector<6xindex>
        vector.store %pair, %out[%i, %c6] : memref<?x8xindex>, vector<2xindex>
        """,
        beside="""
        func.func @triple(%n: index) -> index {
          %three = arith.constant 3 : index
          %triple = arith.muli %n, %three : index
          return %triple : index
        }""",
    )
    (out,) = launch(device, module, 3, blank(12, 8, dtype=np.int64), -3)
    for i, row in enumerate(out.tolist()):
        a, b = 0, 1
        for k in range(-3, i, 2):
            a, b = b, a + k
        case = {-2: 7, 4: i}.get(i - 3, 0)
        assert row == [a, b, collatz(i), case, 2 * i + 130, 9 * i, 3 * sum(range(i)), 9 * i]
