"""The calls of the Intel Graphics Compiler's tests resolve as they do there."""

import csv

from tvm_cgra.target.legality import Diagnosis, NotConstant, Operand, Request, table_for


def operand(text):
    count, _, element = text.rpartition("x")
    return Operand(element.replace("i", "int").replace("f", "float"), int(count or 1))


def argument(text):
    if text == "absent":
        return None
    return int(text) if text.isdigit() else NotConstant(text)


def outcome(case):
    table = table_for("dpas-simd16" if case["simd16_dpas"] == "yes" else "dpas-simd8")
    found = table.resolve(
        Request(
            k=argument(case["k"]),
            result=operand(case["result_type"]),
            a=operand(case["a_type"]),
            b=operand(case["b_type"]),
            c=operand(case["c_type"]),
            flags=argument(case["operands"]),
            subgroup_size=None if case["subgroup_size"] == "unset" else int(case["subgroup_size"]),
        )
    )
    return f"error:{found.code}" if isinstance(found, Diagnosis) else found.name


def test_every_case_agrees(shared):
    with (shared / "mma-cases.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    assert len(cases) == 154
    assert [outcome(case) for case in cases] == [case["expected"] for case in cases]
