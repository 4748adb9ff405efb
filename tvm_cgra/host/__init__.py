"""Running functions on this machine with exact arithmetic, and verifying one against another."""

from tvm_cgra.host.arguments import Arguments, Inputs, Outputs, bind_arguments, size_variables
from tvm_cgra.host.arithmetic import exact_arithmetic
from tvm_cgra.host.blocks import lower_blocks
from tvm_cgra.host.buffers import pack_sub_bytes
from tvm_cgra.host.executable import Executable, run

__all__ = [
    "Arguments",
    "Executable",
    "Inputs",
    "Outputs",
    "bind_arguments",
    "exact_arithmetic",
    "lower_blocks",
    "pack_sub_bytes",
    "run",
    "size_variables",
]
