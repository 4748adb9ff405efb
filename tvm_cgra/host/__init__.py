"""Running functions on this machine with exact arithmetic, and verifying one against another."""

from tvm_cgra.host.arguments import Arguments, Inputs, Outputs, bind_arguments, size_variables
from tvm_cgra.host.arithmetic import exact_arithmetic
from tvm_cgra.host.blocks import lower_blocks
from tvm_cgra.host.buffers import pack_sub_bytes
from tvm_cgra.host.comparison import check_equal
from tvm_cgra.host.executable import Executable, run
from tvm_cgra.host.library import export_library, run_library
from tvm_cgra.host.npz import read_npz, write_npz
from tvm_cgra.host.reference import Reference
from tvm_cgra.host.samples import sample_inputs

__all__ = [
    "Arguments",
    "Executable",
    "Inputs",
    "Outputs",
    "Reference",
    "bind_arguments",
    "check_equal",
    "exact_arithmetic",
    "export_library",
    "lower_blocks",
    "pack_sub_bytes",
    "read_npz",
    "run",
    "run_library",
    "sample_inputs",
    "size_variables",
    "write_npz",
]
