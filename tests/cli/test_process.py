"""What only a process of its own shows: signals, and standard output that goes nowhere."""

import signal
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "tvm_cgra"]
ENDLESS = """
func.func @f(%A: memref<1xi32>) {
  affine.for %i = 0 to 2000000000 {
    affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
      %a = affine.load %A[0] : memref<1xi32>
      %square = arith.muli %a, %a : i32
      %next = arith.addi %a, %square : i32
      affine.store %next, %A[0] : memref<1xi32>
    }
  }
  return
}"""
# Interrupts itself once the reference has been running for a while.
INTERRUPTED = """
import os, signal, threading, tvm_cgra.cli
from tvm_cgra.host import Executable

def call(*arguments, call=Executable.call):
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    call(*arguments)

Executable.call = call
signal.signal(signal.SIGINT, signal.default_int_handler)
tvm_cgra.cli.main()
"""


def test_ctrl_c_ends_a_reference_that_never_returns(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, "build", "-"]
    done = subprocess.run(
        command, input=ENDLESS, cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 128 + signal.SIGINT
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "redirection, status, message",
    [
        (">/dev/full", 1, "error: cannot write to standard output: No space left on device\n"),
        (">&-", 0, ""),
        ("| true", 0, ""),
    ],
)
def test_output_that_goes_nowhere(redirection, status, message):
    command = ["sh", "-c", f'"$@" intrinsics {redirection}', "sh", *COMMAND]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, message)
