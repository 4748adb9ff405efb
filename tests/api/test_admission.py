"""TVMScript that no kernel can be made of is refused with the cause."""

import pytest
import tvm

import tvm_cgra

BUFFER = 'A: T.Buffer((16,), "int32")'
REFUSED = {
    "parameter p is neither": "(p: T.handle):\n  T.evaluate(0)",
    "returns a value": f"({BUFFER}) -> T.int32:\n  return A[0]",
    "V is a view": f"({BUFFER}):\n  V = A.view(4, 4)\n  V[1, 1] = 7",
    "i is bound": f"({BUFFER}):\n  for i in T.thread_binding(16, 'threadIdx.x'):\n    A[i] = i",
    "launches": f"({BUFFER}):\n  i = T.launch_thread('threadIdx.x', 16)\n  A[i] = i",
    "call_extern": f"({BUFFER}):\n  A[0] = T.call_extern('int32', 'rand')",
    "call_packed": f"({BUFFER}):\n  T.call_packed('fill', A.data)",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused(cause):
    func = tvm.script.from_source(f"@T.prim_func(s_tir=True)\ndef f{REFUSED[cause]}")
    with pytest.raises(tvm_cgra.CgraError, match=f"f cannot be compiled: .*{cause}"):
        tvm_cgra.compile(func)


def test_a_call_of_another_function_is_refused():
    mod = tvm.script.from_source(f"""
@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def following(x: T.int32) -> T.int32:
        return x + 1

    @T.prim_func(s_tir=True)
    def main({BUFFER}):
        A[0] = Module.following(A[1])
""")
    with pytest.raises(tvm_cgra.CgraError, match="calls the function following"):
        tvm_cgra.compile(mod["main"])
