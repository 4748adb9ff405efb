"""MLIR to a PrimFunc that means the same.

`source` and `module` parse the text. `translator` walks it with the handlers in `ops`, building
a `program`. `bounds` checks that, `placement` inlines its values, and `emit` writes TensorIR.
"""

from __future__ import annotations

from pathlib import Path

from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.import_mlir.function import Bindings, import_function
from tvm_cgra.import_mlir.module import load
from tvm_cgra.import_mlir.source import Source, display_name, read_source

__all__ = ["import_file", "import_text", "read_source"]


def import_text(
    text: str, *, filename: str = "<text>", entry: str | None = None, bind: Bindings | None = None
) -> tirx.PrimFunc:
    """The function `entry` of some MLIR, or its only public function.

    `bind` fixes scalar arguments, named as in the source or as `argN`, to numbers or their text.
    `filename` is what messages and spans call the text.
    """
    text = text.removeprefix("\ufeff")
    try:
        return import_function(load(Source(text, filename), entry), bind or {})
    except RecursionError:
        raise CgraError(f"{filename} chains or nests its operations too deeply") from None
    except CgraError as error:
        error.source = text
        raise


def import_file(
    path: str | Path, *, entry: str | None = None, bind: Bindings | None = None
) -> tirx.PrimFunc:
    """`import_text` on a file, or on standard input for "-"."""
    return import_text(read_source(path), filename=display_name(path), entry=entry, bind=bind)
