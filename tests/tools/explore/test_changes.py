"""A pass's diff shows what it did, and not how the printer then numbered the values."""

from cubec.driver.stages import CUBE
from cubec.tools.explore.changes import compare
from cubec.tools.explore.positions import Line, Place, read_lines


def lines(*statements):
    """Each statement starts with the digit of its source line."""
    return [Line(text[2:], Place("k", int(text[0]), 1)) for text in statements]


def test_renumbering_is_no_change():
    before = lines("1 %0: i32 = unit_pos", "2 %1: i32 = cube_pos", "3 %2: i32 = add %1, 1")
    after = lines("2 %0: i32 = cube_pos", "3   %1: i32 = add %0, 1")
    assert compare(before, after) == ([(1, 0), (2, 1)], {})


def test_the_users_of_a_merged_value_are_only_renumbered():
    before = lines(
        "1 %i: i32 = unit_pos", "2 %i.1: i32 = unit_pos", "3 %2: i32 = len %x", "4 store %x[%i.1], %2"
    )
    after = lines("1 %i: i32 = unit_pos", "3 %1: i32 = len %x", "4 store %x[%i], %1")
    assert compare(before, after) == ([(0, 0), (2, 1), (3, 2)], {})


def test_an_operand_of_another_name_is_an_edit():
    before = lines("1 %i: i32 = unit_pos", "2 %1: i32 = unit_pos", "3 %2: i32 = len %x", "4 store %x[%1], %2")
    after = lines("1 %i: i32 = unit_pos", "3 %1: i32 = len %x", "4 store %x[%i], %1")
    assert compare(before, after) == ([(0, 0), (2, 1), (3, 2)], {2: [("%2", "%1"), ("%x", "%x")]})


def test_a_use_that_moves_to_another_old_value_is_an_edit():
    start = "1 %0: i32 = unit_pos", "2 %1: i32 = cube_pos"
    assert list(compare(lines(*start, "3 store %x[%0], %1"), lines(*start, "3 store %x[%1], %0")).edited) == [
        2
    ]


def test_a_flag_a_literal_or_a_string_is_an_edit():
    before = lines("1 %v: f32 = load %x[0] padded", "2 store %x[1], 2.0", '3 print "%0"', "4 sync_cube")
    after = lines("1 %v: f32 = load %x[0] inbounds", "2 store %x[1], 3.0", '3 print "%1"', "4 sync_cube")
    assert list(compare(before, after).edited) == [0, 1, 2]


def test_a_folded_operand_does_not_spread_to_the_users_of_its_op():
    before = lines("1 %0: i32 = const 31", "1 %1: i32 = min %n, %0", "1 %2: index = cast %1")
    after = lines("1 %0: i32 = min %n, 31", "1 %1: index = cast %0")
    assert compare(before, after) == ([(1, 0), (2, 1)], {0: []})


def test_the_right_copy_of_unrolled_code_is_removed():
    def unrolled(steps):
        copies = (
            (f"1 %a{n}: f32 = load %x[{step}]", f"2 %b{n}: f32 = neg %a{n}") for n, step in enumerate(steps)
        )
        return lines(*(statement for copy in copies for statement in copy))

    changes = compare(unrolled(range(2000)), unrolled(step for step in range(2000) if step != 700))
    assert set(range(4000)) - {old for old, _ in changes.pairs} == {1400, 1401}
    assert changes.edited == {}


def test_every_line_of_a_branch_has_its_place():
    text = 'if %c {\n  print "a loc(\\"b\\", 9, 9)" loc("k", 2, 3)\n} else {\n} loc("k", 1, 1, 5)\n'
    assert read_lines(text, CUBE) == [
        ("if %c {", Place("k", 1, 1)),
        ('  print "a loc(\\"b\\", 9, 9)"', Place("k", 2, 3)),
        ("} else {", Place("k", 1, 1)),
        ("}", Place("k", 1, 1)),
    ]
