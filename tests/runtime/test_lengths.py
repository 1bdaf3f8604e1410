"""A trace's function gives what the traced code would, or else None."""

import math
import operator
import random

from cubec.artifact.conditions import Condition
from cubec.runtime.lengths import LengthTrace, value_of

STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    min,
    max,
    lambda a, b: a // b if b else -a,
    lambda a, b: a % b if b else abs(a),
    lambda a, b: a * 3 if a == b else b // 4,
    lambda a, b: (2 * a + 1) % 2 if 2 * a <= 6 * b - 3 else (4 * b + 3) // -2,
    lambda a, b: 1 << (a % 9 - 1).bit_length(),
    lambda a, b: (a >> 1) + (b << 2) - sum(divmod(a, 3)),
    lambda a, b: math.gcd(a % 4, 12) + len(range(b % 3)),
    lambda a, b: int(a % 5 * 0.5) + {0: 7}.get(b % 2, 0),
    lambda a, b: a if 0.3 * a + 2 < b / 3 - 1.5 else math.ceil(b / 7),
    lambda a, b: min((1, 2, 4), key=lambda parts: a / parts + 2.5 * parts) + (a | b) + (b & 6),
]


def run(program, numbers):
    values = [*numbers, 0, 1, 8, -3]
    for step, first, second in program:
        values.append(step(values[first], values[second]))
    return values[-4:]


def test_random_programs():
    rng, served = random.Random(0), 0
    for _ in range(300):
        program = [(rng.choice(STEPS), rng.randrange(6 + n), rng.randrange(6 + n)) for n in range(6)]
        sample, trace = [rng.randrange(40), rng.randrange(40)], LengthTrace()
        outputs = run(program, [trace.input(*each) for each in enumerate(sample)])
        function = trace.function(2, outputs)
        assert list(function(sample)) == list(map(value_of, outputs)) == run(program, sample)
        for _ in range(40):
            numbers = [each + rng.randint(-9, 9) for each in sample]
            if (found := function(numbers)) is not None:
                served += 1
                assert list(found) == run(program, numbers)
    assert served > 3000


def test_a_condition_holds_alike_once_some_values_are_known():
    rng = random.Random(1)

    def polynomial():
        return tuple((rng.randint(-3, 3), *rng.choices(range(4), k=rng.randrange(3))) for _ in range(3))

    def condition(depth=0):
        kind = rng.choice(["within", "multiple", "nonnegative", *["any", "layout"] * (depth < 2)])
        if kind in ("any", "layout"):
            return Condition(kind, (condition(depth + 1), condition(depth + 1)))
        operands = {"within": (rng.randrange(4), 1, 3), "multiple": (rng.randrange(4), 2)}
        return Condition(kind, operands.get(kind) or (polynomial(), polynomial()))

    for _ in range(2000):
        whole, values = condition(), rng.choices(range(5), k=4)
        left = whole.given({place: values[place] for place in rng.sample(range(4), rng.randrange(5))})
        found = left if type(left) is bool else eval(left.source(list(map(str, values))))
        assert found == whole.holds(values)
