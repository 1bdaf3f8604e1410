"""Kernels that are methods."""

import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import cubec
from cubec.lang import Atomic, Comptime, MutBuffer, absolute_pos, atomic_add, f32, i32, u32


def filled(kernel, *args):
    for _ in range(4):
        out = np.full(3, -77, np.int32)
        kernel.launch(2, out, *args)
        assert out[2] == -77
    assert out[0] == out[1]
    return out[0]


class Counter:
    base = 100

    def __init__(self, value):
        self.value, self.launches = value, 0

    @cubec.kernel(cube_dim=1)
    def fill(self, out: MutBuffer[i32]):
        out[absolute_pos()] = self.changed(self.twice)

    @property
    def twice(self):
        return 2 * self.value

    @cubec.func
    def changed(self, x):
        return x

    @cubec.kernel(cube_dim=1)
    @classmethod
    def of_class(cls, out: MutBuffer[i32]):
        out[absolute_pos()] = cls.base

    @staticmethod
    @cubec.kernel(cube_dim=1)
    def of_nothing(out: MutBuffer[i32]):
        out[absolute_pos()] = 7


class Child(Counter):
    base = 200

    @cubec.func
    def changed(self, x):
        return x + self.base + isinstance(self, Counter)


def test_attributes_are_read_at_each_launch(monkeypatch):
    one, other = Counter(3), Counter(4)
    assert (filled(one.fill), filled(other.fill), filled(one.fill)) == (6, 8, 6)
    one.value = 5
    assert filled(one.fill) == 10
    monkeypatch.setattr(Counter, "twice", property(lambda self: -1))
    assert filled(one.fill) == -1
    one.changed = lambda x: 9
    assert filled(one.fill) == 9


def test_inheritance_and_the_kinds_of_methods():
    assert (filled(Child(1).fill), filled(Counter(1).fill)) == (203, 2)
    assert (filled(Counter.of_class), filled(Child.of_class), filled(Child(0).of_class)) == (100, 200, 200)
    assert filled(Counter.of_nothing) == filled(Child(0).of_nothing) == 7
    Counter.fill.launch(1, Counter(8), out := np.zeros(1, np.int32))
    assert out[0] == 16


def test_an_attribute_that_is_not_read_compiles_nothing():
    counter, out = Counter(11), np.zeros(1, np.int32)
    first = counter.fill.load(out)._flat
    counter.launches += 1
    assert counter.fill.load(out)._flat is first is Counter(11).fill.load(out)._flat


@dataclass
class Fields:
    u: np.ndarray
    weights: np.ndarray


class Heat:
    time: f32
    counts: MutBuffer[Atomic[u32]]
    table: Comptime[np.ndarray]

    def __init__(self, array=np.asarray):
        weights = array(np.array([[1, 2], [3, 4]], np.float32))
        self.fields, self.next = (
            Fields(array(np.ones(4, np.float32)), weights),
            [array(np.zeros(4, np.float32))],
        )
        self.counts, self.table = array(np.zeros(1, np.uint32)), np.array([5, 5])
        self.time, self.block = 0.0, 2

    @cubec.kernel(cube_dim="self.block")
    def step(self):
        i = absolute_pos()
        self.next[0][i] = self.fields.u[i] * self.fields.weights[1, 0] + self.time + int(self.table.sum())
        atomic_add(self.counts[0], 1)

    def advance(self):
        self.step.launch(cubec.units(4))
        self.fields.u, self.next[0] = self.next[0], self.fields.u
        self.time += 1


@pytest.mark.parametrize("device", [None, "cpu", "interp"])
def test_arrays_among_the_attributes_are_arguments(device):
    heat, expected = Heat(cubec.client(device).array) if device else Heat(), 1
    for time in range(5):
        heat.advance()
        expected = 3 * expected + time + 10
    read = (lambda array: array.numpy()) if device else np.asarray
    assert read(heat.fields.u).tolist() == [expected] * 4
    assert read(heat.counts)[0] == 20


def test_an_array_that_is_only_read_may_be_read_only():
    heat = Heat()
    heat.fields.weights.flags.writeable = False
    heat.step.launch(2)
    assert (heat.next[0] == 13).all()
    heat.next[0].flags.writeable = False
    with pytest.raises(cubec.LaunchError, match=r"'self.next.0'.* is written, but the array is read-only"):
        heat.step.launch(2)


def test_a_loaded_method_and_its_module():
    heat = Heat()
    loaded = heat.step.load()
    heat.time = 5.0
    loaded.launch(cubec.units(4))
    assert (heat.next[0] == 18).all()
    assert "%self.fields.u: buffer<f32>" in str(heat.step.module())
    with pytest.raises(cubec.CompileError, match="take it from an instance"):
        Heat.step.module()


class Tuned:
    def __init__(self, size):
        self.x = np.zeros(size, np.float32)

    @cubec.autotune({"block": [2, 4]}, progress=False)
    @cubec.kernel(cube_dim="block")
    def add(self, amount: f32, block: Comptime[int]):
        self.x.padded[absolute_pos()] += amount


def test_a_tuned_method_runs_once_for_each_launch():
    tuned = Tuned(7)
    for _ in range(3):
        tuned.add.launch(cubec.units(7), 2.0)
    tuned.add.kernel.launch(cubec.units(7), 1.0, 2)
    assert (tuned.x == 7).all()
    assert tuned.add.winner(cubec.units(7), 2.0)["block"] in (2, 4)
    assert len(Tuned.add._search._rankings) == 1


def test_no_instance_or_array_is_kept():
    heat, tuned = Heat(), Tuned(40)
    for _ in range(3):
        heat.advance()
        tuned.add.launch(cubec.units(40), 1.0)
    references = [weakref.ref(each) for each in (heat, heat.fields, heat.counts, tuned, tuned.x)]
    del heat, tuned
    gc.collect()
    assert [each() for each in references] == [None] * 5


def test_an_attribute_cannot_be_assigned_but_its_item_can():
    class Total:
        total = np.zeros(1, np.int32)

        @cubec.kernel(cube_dim=1)
        def wrong(self):
            self.total = 1

        @cubec.kernel(cube_dim=1)
        def right(self):
            self.total[0] = 1

        @cubec.kernel(cube_dim=1)
        def mistyped(self):
            self.totl[0] = 1

    with pytest.raises(cubec.CompileError, match=r"store to self.total\[0\]"):
        Total().wrong.launch(1)
    with pytest.raises(cubec.CompileError, match="'Total' object has no attribute 'totl'"):
        Total().mistyped.launch(1, client=cubec.client("cpu"))
    Total().right.launch(1)
    assert Total.total[0] == 1


def test_a_bound_launch_sees_new_attributes():
    counter, out = Counter(1), np.zeros(2, np.int32)
    for bound in counter.fill.bind(2, out), Heat.step.load(heat := Heat()).bind(2):
        for _ in range(3):
            bound()
    assert (out == 2).all() and (heat.next[0] == 13).all()
    heat.time, counter.value = 1.0, 4
    bound()
    assert (heat.next[0] == 14).all()
    bound = counter.fill.bind(2, out)
    counter.value = 5
    bound()
    assert (out == 10).all()


def test_the_class_of_self_is_its_own():
    class Typed:
        base = 4

        @cubec.kernel(cube_dim=1)
        def fill(self, out: MutBuffer[i32]):
            out[absolute_pos()] = type(self).base + 10 * (self.__class__ is Typed)

    assert filled(Typed().fill) == 14
    Typed.base = 5
    assert filled(Typed().fill) == 15
