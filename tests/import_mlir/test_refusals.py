"""Bad input gets a message with its cause and place."""

import random
import re
from pathlib import Path

import pytest

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir import import_file, import_text

GEMM = (Path(__file__).parents[2] / "examples/benchmarks/gemm.mlir").read_text()
DEEP = 20_000


def function(body, arguments="%A: memref<8xi32>, %x: i32, %n: index"):
    return f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"


def store(subscript):
    return f"affine.store %x, %A[{subscript}] : memref<8xi32>"


def doubling_calls(count):
    call = "func.call @f{}() : () -> ()\n".format
    callees = [f"func.func private @f{n}() {{ {call(n + 1) * 2} return }}" for n in range(count)]
    return "\n".join([function(call(0)), *callees, f"func.func private @f{count}() {{ return }}"])


CASES = {
    "is empty": " // nothing\n",
    "binary data": "\0\1\2",
    "truncated": GEMM[:300],
    "looks like C": "#include <stdio.h>\nint main() { return 0; }",
    "2:1: unknown dialect 'krnl'": function("krnl.thing"),
    "2:1: the dialect 'krnl'": function('"krnl.thing"() : () -> ()'),
    "obsolete syntax": "func @f() { return }",
    "--entry: f, gemm": function("") + GEMM,
    "recursion is not supported: f -> f": function("func.call @f() : () -> ()", ""),
    "limit of 100000 operations": doubling_calls(40),
    "brackets are nested deeper": function("scf.execute_region {" * DEEP),
    "calls are nested deeper": function(
        "".join(f"affine.for %i{n} = 0 to 2 {{" for n in range(70)) + "}" * 70
    ),
    "nested (deeper|thousands deep)": function(store("- " * DEEP * 5 + "1")),
    "nested thousands deep": "#a0 = []\n"
    + "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(DEEP))
    + f"func.func @f() attributes {{a = #a{DEEP}}} {{ return }}",
    "limit of 65536 elements": function("%v = arith.constant dense<0> : vector<99999999xi32>"),
    "32-bit address space": function("", "%A: memref<65536x65536xi32>"),
    "3:1: out of bounds: subscript 0 of A reaches 8": function(
        f"affine.for %i = 0 to 8 {{\n{store('%i + 1')} }}"
    ),
    "out of bounds.*for example with n": function(f"affine.for %i = 0 to %n {{{store('%i - 1')}}}"),
}


@pytest.mark.parametrize("message", CASES)
def test_refusal(message):
    with pytest.raises(CgraError, match=message):
        import_text(CASES[message])


def test_a_guarded_access_is_no_false_alarm():
    guard = "affine.if affine_set<(i) : (7 - i >= 0)>(%i)"
    func = import_text(function(f"affine.for %i = 0 to 99 {{ {guard} {{ {store('%i')} }} }}"))
    assert "if " in func.script()


@pytest.mark.parametrize(
    ("bind", "message"),
    [({"z": 1}, "are alpha, beta"), ({"C": 1}, "only scalars"), ({"%beta": "x"}, "it is an i32")],
)
def test_bad_bindings(bind, message):
    with pytest.raises(CgraError, match=message):
        import_text(GEMM, bind=bind)


def test_files(tmp_path):
    path = tmp_path / "my kernel.mlir"
    with pytest.raises(CgraError, match="cannot read"):
        import_file(path)
    path.write_bytes(b"\xff\xfe")
    with pytest.raises(CgraError, match="not UTF-8"):
        import_file(path)
    path.write_bytes(f"\ufeff// é\n{GEMM}".replace("\n", "\r\n").encode())
    assert import_file(path).script() == import_text(GEMM).script()


def mutant(text, rng):
    """`text` with one number, type, operation or value replaced by another."""
    pattern, extras = rng.choice(
        [
            (r"(?<![\w%#.])\d+", ["0", "-1", "4294967296", "9223372036854775807"]),
            (r"[if]\d+\b|index\b", ["i1", "i4", "i7", "ui8", "bf16", "i128", "index"]),
            (r"arith\.\w+", ["arith.divui", "arith.shli", "arith.remsi", "arith.maxnumf"]),
            (r"%\w+", []),
        ]
    )
    found = list(re.finditer(pattern, text))
    old, new = rng.choice(found), rng.choice([rng.choice(found)[0], *extras])
    if rng.random() < 0.5:
        return re.sub(pattern, lambda match: new if match[0] == old[0] else match[0], text)
    return text[: old.start()] + new + text[old.end() :]


def test_mutants_are_imported_or_refused():
    rng, imported = random.Random(0), 0
    for _ in range(30):
        try:
            imported += bool(import_text(mutant(GEMM, rng)).params)
        except CgraError as error:
            assert error.location
    assert 0 < imported < 30
