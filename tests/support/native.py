"""Compiling the emitted C: for this machine against the simulator, and for the device."""

import ctypes
import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tvm_cgra import fabric, host
from tvm_cgra.fabric.dma import DmaRegister
from tvm_cgra.ir.visit import dtype_of
from tvm_cgra.output import write_folder
from tvm_cgra.target import cgen

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZER = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
RV32 = ["riscv64-unknown-elf-gcc", "-march=rv32imc", "-mabi=ilp32", "-O2", "-ffreestanding"]

_TIMEOUT_SECONDS = 300
_CYCLES_PER_POLL = 200
_GARBAGE = 0xA5

_HARNESS = """\
#include <stdint.h>
static void (*bus_write)(uint32_t, int32_t);
static int32_t (*bus_read)(uint32_t), (*bus_address)(const void *);
#define CGRA_WRITE bus_write
#define CGRA_READ bus_read
#define CGRA_ADDRESS bus_address
#include "{name}.c"
void cgra_connect(void *write, void *read, void *address) {{
  bus_write = write, bus_read = read, bus_address = address;
}}
const struct {{ void *start; size_t size; }} cgra_arrays[] = {{ {arrays} {{0, 0}} }};
"""


def run_tool(*command, cwd=None):
    """The output of a command that must succeed."""
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compile_for_rv32(folder, *flags):
    """Compile every C file of `folder` without a warning, and return the object files."""
    objects = []
    for source in sorted(Path(folder).glob("*.c")):
        objects.append(source.with_suffix(".o"))
        libc = ["--specs=picolibc.specs"] if source.name == "main.c" else []
        run_tool(*RV32, *libc, *WARNINGS, *flags, "-c", source, "-o", objects[-1])
    return objects


def run_natively(func, device, inputs, *, calls=1, overlaps=None, optimisation="-O1"):
    """The outputs of the emitted C, compiled with the sanitizer and driving the simulator.

    Each of `calls` calls starts from `inputs`, and from what the one before left in the fabric and
    the kernel's own memory. `overlaps` maps an argument to another and a distance in bytes: it then
    lies there, holding the other's data where they meet.
    """
    program = cgen.prepare(func, device)
    arguments = host.bind_arguments(func, inputs)
    machine = _Machine(program, arguments, overlaps or {})
    with tempfile.TemporaryDirectory() as folder:
        library = machine.compile(Path(folder), optimisation)
        # The sanitizer ends the process that it runs in.
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=machine.run, args=(library, calls, sender))
        child.start()
        sender.close()
        try:
            assert receiver.poll(_TIMEOUT_SECONDS), "the C did not return"
            result = receiver.recv()
        except EOFError:
            raise AssertionError("the C was stopped; see the captured standard error") from None
        finally:
            child.kill()
            child.join()
    if isinstance(result, Exception):
        raise result
    return arguments.outputs(result)


class _Machine:
    """Arguments lie in the simulator's RAM. The C's own arrays are kept equal to theirs in it."""

    def __init__(self, program, arguments, overlaps):
        self.program, self.arguments = program, arguments
        self.layout = program.memory_map(arguments.sizes)
        self.slots = [slot for slot in program.slots if slot.parameter.static_data is None]
        buffers = [slot for slot in self.slots if slot.is_array_argument]
        self.addresses = {slot.parameter.key: self.layout.addresses[slot.var] for slot in buffers}
        # Overlapping arguments reach past each other, so they move behind everything else.
        end = self.layout.end
        for other in dict.fromkeys(other for other, _ in overlaps.values()):
            self.addresses[other] = end
            group = {key: at for key, (host_key, at) in overlaps.items() if host_key == other}
            self.addresses |= {key: end + at for key, at in group.items()}
            end = max(self.addresses[key] + arguments.memory[key].size for key in (other, *group))
            end += -end % 16
        self.write_order = sorted(self.addresses, key=lambda key: key not in overlaps)
        self.soc = fabric.Soc(program.device, end)
        self.soc.memory[:] = _GARBAGE
        if (base := program.device.dma_base) is not None:
            for register in set(DmaRegister) - {DmaRegister.ROW_BYTES}:
                self.soc.write(base + register, _GARBAGE)
        self.own_addresses = []
        self.mirrors = []

    def compile(self, folder, optimisation):
        program, layout = self.program, self.layout
        files = cgen.emit(program)
        symbols = re.findall(r"^static uint32_t (cgra_data_\w+)", files[f"{program.name}.c"], re.M)
        statics = [slot for slot in program.slots if slot.parameter.static_data is not None]
        self.own_addresses = [layout.addresses[slot.var] for slot in statics]
        for pool, size in program.plan.pool_bytes.items():
            if size:
                symbols.append(f"cgra_{pool.value}_pool")
                self.own_addresses.append(layout.pool_addresses[pool])
        arrays = "".join(f"{{{symbol}, sizeof {symbol}}}, " for symbol in symbols)
        files["harness-.c"] = _HARNESS.format(name=program.name, arrays=arrays)
        write_folder(folder, files)
        flags = [optimisation, *WARNINGS, *SANITIZER, "-shared", "-fPIC", "-Wl,-Bsymbolic"]
        run_tool("gcc", *flags, "harness-.c", "-lm", "-o", "kernel.so", cwd=folder)
        return folder / "kernel.so"

    def run(self, path, calls, sender):
        def guarded(callback):
            def call(*args):
                try:
                    return callback(*args)
                except Exception as error:  # It cannot pass through the C.
                    sender.send(error)
                    os._exit(1)

            return call

        library = ctypes.CDLL(str(path))
        word, address = ctypes.c_int32, ctypes.c_uint32
        callbacks = (
            ctypes.CFUNCTYPE(None, address, word)(guarded(self._write)),
            ctypes.CFUNCTYPE(word, address)(guarded(self._read)),
            ctypes.CFUNCTYPE(word, ctypes.c_void_p)(guarded(self._bus_address)),
        )
        library.cgra_connect(*callbacks)
        table = (ctypes.c_size_t * 2 * len(self.own_addresses)).in_dll(library, "cgra_arrays")
        for (start, size), at in zip(table, self.own_addresses, strict=True):
            own = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(start))
            self.soc.memory[at : at + size] = own
            self.mirrors.append((own, at, own.copy()))
        for _ in range(calls):
            for key in self.write_order:
                self._argument(key)[:] = self.arguments.memory[key]
            guarded(lambda: library[self.program.name](*self._operands(library)))()
        sender.send({key: self._argument(key).copy() for key in self.addresses})

    def _argument(self, key):
        return self.soc.memory[self.addresses[key] :][: self.arguments.memory[key].size]

    def _operands(self, library):
        def scalar(var, value):
            return np.ctypeslib.as_ctypes_type(np.dtype(dtype_of(var)))(value)

        def pointer(address):
            return ctypes.c_void_p(self.soc.memory.ctypes.data + address)

        sizes = self.arguments.sizes
        for slot in self.slots:
            key = slot.parameter.key
            if slot.parameter.is_buffer:
                yield pointer(self.addresses[key])
                yield from (scalar(var, sizes[var]) for var in slot.sizes)
            else:
                yield scalar(slot.var, self.arguments.memory[key].view(dtype_of(slot.var)).item())
        if self.program.workspace_parts:
            workspace_bytes = library[f"{self.program.name}_workspace_bytes"]
            workspace_bytes.restype = ctypes.c_size_t
            values = (scalar(var, sizes[var]) for var in self.program.workspace_variables)
            assert workspace_bytes(*values) == self.layout.run_time_workspace_bytes
            yield pointer(self.layout.pool_addresses[cgen.Pool.WORKSPACE])

    def _bus_address(self, pointer):
        for own, at, _ in self.mirrors:
            if 0 <= pointer - own.ctypes.data < own.size:
                return at + pointer - own.ctypes.data
        return (pointer - self.soc.memory.ctypes.data + (1 << 31)) % (1 << 32) - (1 << 31)

    def _write(self, address, value):
        device = self.program.device
        starts_dma = device.dma_base and address == device.dma_base + DmaRegister.ROW_BYTES
        if starts_dma or address == device.registers.control:
            self._exchange()
        self.soc.write(address, value)
        if starts_dma:
            self._exchange()

    def _read(self, address):
        self.soc.advance(_CYCLES_PER_POLL)
        value = self.soc.read(address)
        registers = self.program.device.registers
        if address == registers.status and value & (registers.DONE | registers.CONFIGURED):
            self._exchange()
        return value

    def _exchange(self):
        """Give each side what the other has written since the last time."""
        for own, at, before in self.mirrors:
            simulated = self.soc.memory[at : at + own.size]
            np.copyto(simulated, own, where=own != before)
            own[:] = before[:] = simulated


def run_application(files, folder):
    """The exit status and output of main.c with a kernel that does not use the fabric."""
    write_folder(folder, files)
    sources = [name for name in files if name.endswith(".c")]
    no_device = ["-DCGRA_READ(address)=0", "-DCGRA_WRITE(address,value)="]
    flags = ["-O2", *WARNINGS, *SANITIZER, *no_device]
    run_tool("gcc", *flags, *sources, "-lm", "-o", "application", cwd=folder)
    done = subprocess.run([folder / "application"], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr
