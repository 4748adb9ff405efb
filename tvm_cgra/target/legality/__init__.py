"""The legality tables, which decide every tensorization. Nothing here imports TVM."""

from tvm_cgra.target.legality.flags import FLAGS, flag_names
from tvm_cgra.target.legality.listing import describe, to_json
from tvm_cgra.target.legality.load import table_for, table_names
from tvm_cgra.target.legality.request import Diagnosis, NotConstant, Operand, Request
from tvm_cgra.target.legality.rows import Intrinsic, Row, Tile
from tvm_cgra.target.legality.table import Table

__all__ = [
    "FLAGS",
    "Diagnosis",
    "Intrinsic",
    "NotConstant",
    "Operand",
    "Request",
    "Row",
    "Table",
    "Tile",
    "describe",
    "flag_names",
    "table_for",
    "table_names",
    "to_json",
]
