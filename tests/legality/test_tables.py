"""The tables' contents, and the diagnosis of each check."""

import dataclasses
import json
import subprocess
import sys

import pytest

from tvm_cgra.errors import CgraError
from tvm_cgra.fabric.device import load_device
from tvm_cgra.target.legality import (
    FLAGS,
    NotConstant,
    Operand,
    Request,
    describe,
    flag_names,
    table_for,
    table_names,
    to_json,
)
from tvm_cgra.target.legality.rows import dtype_holding

CGRA, SIMD8, SIMD16 = map(table_for, ["cgra", "dpas-simd8", "dpas-simd16"])
INT8 = {"a": "int8", "b": "int8", "accumulator": "int32"}


def call(m=4, element="int32", **changes):
    """A legal s8 x u8 call on dpas-simd16, with some arguments changed."""
    result = Operand(element, m)
    legal = Request(
        k=32, result=result, a=Operand("int16", m), b=Operand("int32", 8), c=result, flags=49
    )
    return dataclasses.replace(legal, **changes)


def test_sizes():
    assert [len(table.rows) for table in (CGRA, SIMD8, SIMD16)] == [64, 10, 13]
    assert sorted(FLAGS.values()) == [1 << bit for bit in range(14)]


@pytest.mark.parametrize("name", table_names())
def test_every_row_and_tile_resolves_to_itself_under_its_own_name(name):
    table, names = table_for(name), set()
    for row in table.rows:
        types = {"a": dtype_holding(row.a), "b": dtype_holding(row.b)}
        for tile in table.tiles:
            found = table.resolve_product(m=tile.m, n=tile.n, accumulator=row.accumulator, **types)
            assert (found.row, found.tile) == (row, tile)
            names.add(found.name)
    assert len(names) == len(table.rows) * len(table.tiles)


def test_names():
    assert CGRA.resolve_product(m=3, n=1, k=999, **INT8).name == "cgra_mma_3x1_s8_s8"
    assert SIMD8.resolve_product(m=2, **INT8).name == "__builtin_IB_sub_group_idpas_s8_s8_8_2"
    assert SIMD16.resolve(call()).name == "__builtin_IB_sub_group16_idpas_s8_u8_8_4"


def test_a_double_subgroup_doubles_m():
    found = SIMD16.resolve(call(subgroup_size=32, b=Operand("int32", 4)))
    assert (found.name, found.m, found.n) == ("__builtin_IB_sub_group32n16_idpas_s8_u8_8_8", 8, 16)


@pytest.mark.parametrize(
    ("request_", "code", "actual", "allowed"),
    [
        (call(flags=None), "arg_count", 4, (5,)),
        (call(flags=NotConstant()), "operands_not_constant", NotConstant(), None),
        (
            call(c=Operand("int32", 2)),
            "c_type_mismatch",
            Operand("int32", 2),
            (Operand("int32", 4),),
        ),
        (call(element="int64"), "result_elem_unknown", "int64", SIMD16.component_types),
        (call(a=Operand("int8", 4)), "a_elem_unknown", "int8", SIMD16.component_types),
        (call(b=Operand("float64", 8)), "b_elem_unknown", "float64", SIMD16.component_types),
        (call(subgroup_size=8), "subgroup_size", 8, (16, 32)),
        (call(m=6), "m_dim", 6, (1, 2, 4, 8)),
        (call(m=8, subgroup_size=32, b=Operand("int32", 4)), "m_dim", 8, (1, 2, 4)),
        (call(a=Operand("int16", 3)), "a_count", 3, (4,)),
        (call(a=Operand("float32", 3), flags=768), "a_count_tf32", 3, (2,)),
        (call(subgroup_size=32), "b_count", 8, (4,)),
        (call(k=NotConstant()), "k_not_i32_constant", NotConstant(), None),
        (call(k=24), "k_not_in_table", 24, (32, 64, 16, 8)),
        (call(k=16), "result_not_in_table", "int32", ("float32", "float16", "int16")),
        (call(a=Operand("int32", 4)), "a_not_in_table", "int32", ("int16",)),
        (call(b=Operand("int16", 8)), "b_not_in_table", "int16", ("int32",)),
        (call(flags=192), "operands_not_in_table", 192, (51, 49, 50, 48)),
        (call(m=5, k=7, flags=0), "m_dim", 5, (1, 2, 4, 8)),
    ],
)
def test_the_first_failing_check_gives_the_actual_and_the_passing_values(
    request_, code, actual, allowed
):
    found = SIMD16.resolve(request_)
    assert (found.code, found.actual) == (code, actual)
    assert found.allowed == (allowed or ("a 32-bit integer constant",))


@pytest.mark.parametrize(("table", "size"), [(SIMD8, 16), (SIMD8, 32), (SIMD16, 0), (CGRA, 8)])
def test_unsupported_subgroup_sizes(table, size):
    assert table.resolve(call(subgroup_size=size)).code == "subgroup_size"


def test_sentences():
    floats = dict.fromkeys(INT8, "float32")
    assert str(CGRA.resolve_product(**floats)) == (
        "the accumulator is float32, but the cgra target takes int32"
    )
    assert str(CGRA.resolve_product(m=2, n=5, **INT8)) == (
        "N is 5, but with M 2 the cgra target takes 1, 2, 3 or 4"
    )
    assert str(SIMD8.resolve_product(k=16, **INT8)) == (
        "K is 16, but with the accumulator int32, A int8 and B int8 the dpas-simd8 target takes 32"
    )
    assert str(SIMD16.resolve(call(a=Operand("float32", 3), flags=768))) == (
        "A's component count is 3, but with M 4 and tf32 the dpas-simd16 target takes 2"
    )
    flags = str(SIMD16.resolve(call(flags=0)))
    assert flags.startswith("the flag set is 0 (None), but with K 32 the dpas-simd16 target takes")
    assert flags.endswith("or 48 (MatrixAPackedInt8INTEL | MatrixBPackedInt8INTEL)")


def test_unnamed_flags_are_shown():
    assert flag_names(1 << 20 | 256) == ["MatrixATF32INTEL", "0x100000"]


def one_pass_tiles(table):
    return " ".join(str(tile) for tile in table.tiles if tile.one_pass)


def test_tiles_follow_the_device():
    def square(side, **changes):
        sizes = dict.fromkeys(["rows", "columns", "input_ports", "output_ports"], side)
        return table_for(dataclasses.replace(load_device(), **(sizes | changes)))

    assert square(4) == CGRA
    assert (one_pass_tiles(CGRA), len(CGRA.tiles)) == ("1x1 1x2 1x3 2x1 2x2 3x1", 16)
    assert (one_pass_tiles(square(2)), len(square(2).tiles)) == ("1x1", 4)
    assert {"7x1", "2x4"} <= set(one_pass_tiles(square(8)).split())
    assert "3x3" not in one_pass_tiles(square(8))
    assert one_pass_tiles(square(4, rows=1)) == "1x1 1x2 2x1"


@pytest.mark.parametrize("name", table_names())
def test_listings(name):
    table = table_for(name)
    listed = json.loads(json.dumps(to_json(table)))
    assert [row["name"] for row in listed["rows"]] == [row.name for row in table.rows]
    text = describe(table)
    assert all(row.a in text for row in table.rows)
    assert max(map(len, text.splitlines())) <= 100 and len(text.splitlines()) <= 40
    assert ("No GPU code" in text) == name.startswith("dpas")


def test_an_unknown_target():
    with pytest.raises(CgraError, match=r"'\.\./flags' has no legality table; cgra, dpas-simd16"):
        table_for("../flags")


def test_tables_load_without_tvm():
    script = (
        "import sys; from tvm_cgra.target.legality import table_for; table_for('cgra');"
        "sys.exit('tvm' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
