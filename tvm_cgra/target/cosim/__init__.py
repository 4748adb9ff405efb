"""Running a whole program: the fabric simulated cycle by cycle, the host's cycles modelled."""

from tvm_cgra.target.cosim.model import host_cycles
from tvm_cgra.target.cosim.program import Cycles, Program, Run, simulate

__all__ = ["Cycles", "Program", "Run", "host_cycles", "simulate"]
