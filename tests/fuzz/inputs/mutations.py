"""Changes to a module's text and to JSON that keep most of their structure, so that inputs get deep."""

import json
import re

from cubec import types as t
from cubec.ir.core import OPS

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[%@]?[\w.]+|\s+|.')
_EDGES = [
    edge + step
    for edge in (0, 4, 16, 32, 256, 1024, 1 << 16, 1 << 31, 1 << 32, 1 << 64)
    for step in (-1, 0, 1)
]
_NUMBERS = [*map(str, [*_EDGES, 2, 8, 64, 128, 1 << 63, -(1 << 31), -(1 << 63)])]
_NUMBERS += ["0.0", "-0.0", "1.5", "1e38", "1e-45", "1e999", "inf", "-inf", "nan", "true", "false", "0x7F"]
_STRINGS = [
    '""',
    '"{}"',
    '"{} {}"',
    '"{"',
    '"{{}}"',
    '"%s \\\\"',
    '"\\u0000"',
    '"\\n*/"',
    '"é😀"',
    '"$0 $9 $"',
]
_STRINGS += ['"print"', '"assert"', '"bounds"', '"f32"', '"vec<u8, 2>"', '"barrier"']
_ELEMENTS = [*t.ELEMENTS, "packed<e2m1, 2>"]
_ITEMS = [
    *t.NAMED_TYPES,
    "vec<f32, 4>",
    "vec<bool, 2>",
    "vec<u8, 16>",
    "vec<f16, 2>",
    "atomic<u32>",
    "atomic<f32>",
]
_KINDS = [
    list(OPS),
    [*t.Space, "buffer", "tensor", "var", "slice", "vec", "atomic", "matrix", "tile", "tensor_map"],
    list(t.Word),
    ["padded", "inbounds", "mut", "noalias", "unroll"],
]
"""Words that can stand for each other."""
_HEADINGS = ["index(64)", "fast_math", "plane_dim(8)", "cluster_dim(2)", "cube_dim(3, 5, 2)"]
_WRAPPERS = ["if %s { _ }", "if %s { } else { _ }", "loop { _; break }", "for %%w in range(%s) { _ }"]
_WRAPPERS += ["unroll for %%w in range(3) { _ }", "switch %s { case 0 { _ } default { } }", "_; return"]
_MARKS = [*'{}()[]<>,:;="%@#\\\n\r\t\0\x0c\ufeff\u2028', "->", "//", "else", "case", "cube 1", 'loc("a", 1)']
_VALUES = [None, True, False, 1.5, float("inf"), 1 << 62, 10**30, 2, 8, 64, *_EDGES]
_VALUES += ["", "\0", "\ud800", "é", "{0.x}", [], {}, [1, 1, 1], *_ITEMS, *_ELEMENTS]
_MLIR_ELEMENTS = ["i0", "i1", "i4", "i8", "i32", "i64", "i128", "si32", "ui8", "ui32", "index", "f16", "bf16"]
_MLIR_ELEMENTS += ["f32", "f64", "f80", "tf32", "f8E5M2", "f4E2M1FN", "complex<f32>", "vector<2xf32>", "none"]
_MLIR_TYPES = [
    "vector<f32>",
    "vector<0xf32>",
    "vector<[4]xf32>",
    "vector<2x2xi1>",
    "memref<f32>",
    "f32",
    "i1",
]
_MLIR_TYPES += ["memref<*xf32>", "memref<0xf32>", "memref<?x?xi32, 3>", "tensor<4xf32>", "index", "tuple<>"]
_MLIR_VALUES = [
    "unit",
    "true",
    '""',
    "[]",
    "[[]]",
    "{}",
    "@k",
    "@a::@b",
    "f32",
    "() -> ()",
    "-1 : i64",
    "1.5",
]
_MLIR_VALUES += ["array<i32>", "array<i64: -1, 0>", "array<f32: 1.0>", "dense<1> : vector<2xi32>", "#a.b<c>"]
_MLIR_VALUES += ['dense<"0x00"> : tensor<2xf32>', "affine_map<(a)[b] -> (a floordiv 0, b)>", '"\\FF"']
_MLIR_KINDS = [
    (r"(?<![\w%#^.])-?\d+(?:\.\d+(?:e[-+]\d+)?)?|(?<=x)\d+|\?", [*_NUMBERS, "?"]),
    (r"(?<![\w%#^.])\d+|(?<=x)\d+", [*"012345678", "-1"]),
    (r"%[\w#]+", []),
    (r'"\w+\.[\w.]+"(?=\()', []),
    (r"(?:\b|(?<=x))(?:[su]?i\d+|b?f\d\w*|index)\b", _MLIR_ELEMENTS),
    (r"(?:vector|memref|!cube\.\w+)<(?:[^<>]|<[^<>]*>)*>", _MLIR_TYPES),
    (r"(?<=\w = )(?:\w*<(?:->|[^<>])*>(?: : \w+<[^<>]*>)?|\[[^][]*]|[^,{}\n]+)", _MLIR_VALUES),
    (r"\b\w+(?= = )|(?<=<)[a-z_ ]+(?=>)|@\w+", []),
    (r"<\{[^{}\n]*}>", ["", "<{}>"]),
    (r", (?:%\w+|\d+|index|d\d)", [""]),
]
"""Patterns, each with words that can stand for what it finds."""


def mutate_module(data, other, choices):
    """`other` is a second module, to take lines and words from."""
    text = data.decode(errors="replace")
    for _ in range(choices.choice([1, 1, 1, 2, 3])):
        change = choices.choice([_swap_token] * 4 + [_change_line] * 2 + [_retype, _add_op])
        text = change(text or "\n", other.decode(), choices)
    return text.encode()


def mutate_tokens(data, other, choices):
    """With no regard for the grammar."""
    tokens = _TOKEN.findall(data.decode(errors="replace"))
    place = choices.randrange(len(tokens) + 1)
    words = choices.choice([_MARKS, _TOKEN.findall(other.decode()), _NUMBERS + _STRINGS, *_KINDS])
    tokens[place : place + choices.randrange(3)] = choices.choices(words, k=choices.randrange(3))
    return "".join(tokens).encode()


def _swap_token(text, other, choices):
    tokens = _TOKEN.findall(text)
    for place in choices.choices(range(len(tokens)), k=20):
        if alike := _alike(tokens[place], "".join(tokens[:place]), choices):
            tokens[place] = choices.choice(alike)
            break
    return "".join(tokens)


def _alike(token, before, choices):
    if token[0] == "%" or token[0].isdigit():
        return _NUMBERS if choices.random() < (0.3 if token[0] == "%" else 0.8) else _names(before)
    if token[0] == '"':
        return _STRINGS
    if token in OPS and choices.random() < 0.7:
        return [name for name, op in OPS.items() if op.__bases__ == OPS[token].__bases__]
    if token == "cube_dim":
        return [f"{heading} cube_dim" for heading in _HEADINGS]
    return _ITEMS if token in _ITEMS else next((words for words in _KINDS if token in words), [])


def _names(text):
    return list(dict.fromkeys(re.findall(r"%[\w.]+", text)))


def _retype(text, other, choices):
    """Changes every use of one type or one number, so that the module still agrees with itself."""
    tokens = _TOKEN.findall(text)
    old = choices.choice([token for token in tokens if token in _ELEMENTS or token.isdigit()] or ["f32"])
    new = choices.choice(_NUMBERS if old.isdigit() else choices.choice([_ELEMENTS, _ITEMS]))
    return "".join(new if token == old else token for token in tokens)


def _change_line(text, other, choices):
    lines = text.split("\n")
    place = choices.randrange(len(lines))
    names = _names("".join(lines[:place])) or ["1"]
    match choices.randrange(4):
        case 0:
            del lines[place]
        case 1:
            lines.insert(choices.randrange(len(lines)), lines.pop(place))
        case 2:
            end = place + choices.randint(1, 4)
            wrapper = choices.choice(_WRAPPERS).replace("%s", choices.choice([*names, "true", "2: u32"]))
            inside = "\n".join(["", *lines[place:end], ""])
            lines[place:end] = [wrapper.replace("%%w", f"%w{len(text)}").replace("_", inside)]
        case 3:
            line = choices.choice(choices.choice([text, other]).split("\n"))
            result, sign, rest = line.rpartition(" = ")
            rest = re.sub(r"%[\w.]+", lambda old: old[0] if old[0] in names else choices.choice(names), rest)
            lines.insert(place, re.sub(r"%[\w.]+", rf"\g<0>.{len(text)}", result) + sign + rest)
    return "\n".join(lines)


def _add_op(text, other, choices):
    """It is printed, so that the optimiser keeps it."""
    lines = text.split("\n")
    place = choices.randrange(len(lines))
    values = [*_names("".join(lines[:place])), choices.choice(_NUMBERS)]
    operands = ", ".join(choices.choices(choices.choices(values, k=2), k=choices.choice([0, 1, 1, 2, 2, 3])))
    name, ty = f"%n{len(text)}", choices.choice(["", "", f": {choices.choice(_ITEMS)}"])
    lines.insert(place, f'{name}{ty} = {choices.choice(list(OPS))} {operands}\nprint "{{}}", {name}')
    return "\n".join(lines)


def mutate_mlir(data, other, choices):
    """`other` is a second module, to take lines and words from."""
    text = data.decode(errors="replace")
    for _ in range(choices.choice([1, 1, 1, 2, 3])):
        change = choices.choice([_swap_mlir_token] * 3 + [_change_mlir_line])
        text = change(text or "\n", other.decode(errors="replace"), choices)
    return text.encode()


def _swap_mlir_token(text, other, choices):
    """In one place, or in all, so that the module still agrees with itself."""
    pattern, words = choices.choice(_MLIR_KINDS)
    if not (found := list(re.finditer(pattern, text))):
        return text
    old = choices.choice(found)
    others = re.findall(pattern, choices.choice([text, other]))
    new = choices.choice(choices.choice([words or others, others or words]) or [""])
    if choices.random() < 0.5:
        return re.sub(pattern, lambda each: new if each[0] == old[0] else each[0], text)
    return text[: old.start()] + new + text[old.end() :]


def _change_mlir_line(text, other, choices):
    lines = text.split("\n")
    place = choices.randrange(len(lines))
    line = lines.pop(place) if choices.random() < 0.6 else choices.choice(other.split("\n"))
    if choices.random() < 0.6:
        lines.insert(choices.randint(0, len(lines)), line)
    return "\n".join(lines)


def mutate_json(data, other, choices):
    """Changes, adds or removes one member. What is not JSON gives way to `other`, which is."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return other
    strangers = [(key, holder[key]) for holder, key in _places(json.loads(other))]
    if not (places := list(_places(document))):
        return other
    # By key first, or the members of long lists would get most of the changes.
    chosen = choices.choice(list(dict.fromkeys(key for _, key in places)))
    holder, key = choices.choice([place for place in places if place[1] == chosen])
    match choices.randrange(8):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.append(holder[key])
        case 1:
            name, value = choices.choice(strangers)
            holder[str(name)] = value
        case 2:
            holder[key] = choices.choice(_VALUES)
        case 3 | 4:
            holder[key] = choices.choice([value for name, value in strangers if name == key] or _VALUES)
        case 5 if isinstance(holder[key], str):
            holder[key] = _swap_token(holder[key] or " ", "", choices)
        case _:
            alike = [value for value in _VALUES if type(value) is type(holder[key])]
            holder[key] = choices.choice(alike)
    return json.dumps(document).encode()


def _places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])
