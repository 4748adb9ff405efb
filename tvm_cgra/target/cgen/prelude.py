"""The macros, types and inline functions at the top of a C file: those that it uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvm_cgra.fabric.device import Device
from tvm_cgra.fabric.dma import DmaRegister
from tvm_cgra.host.scalars import scalar_type

# A character type aliases anything, and pools are made of 32-bit integers.
_ALIASING_TYPES = ("int8", "uint8", "int32", "uint32")

_MACROS = {
    "CGRA_WRITE": """\
#ifndef CGRA_WRITE
/* The barrier keeps stores to a buffer ahead of the launch that reads it. */
static inline void cgra_write(uintptr_t address, int32_t value) {
  __asm__ volatile("" ::: "memory");
  *(volatile int32_t *)address = value;
}
#define CGRA_WRITE cgra_write
#endif""",
    "CGRA_READ": """\
#ifndef CGRA_READ
/* The barrier keeps loads from a buffer behind the wait for the launch that writes it. */
static inline int32_t cgra_read(uintptr_t address) {
  const int32_t value = *(volatile int32_t *)address;
  __asm__ volatile("" ::: "memory");
  return value;
}
#define CGRA_READ cgra_read
#endif""",
    "CGRA_ADDRESS": """\
#ifndef CGRA_ADDRESS
#define CGRA_ADDRESS(pointer) ((int32_t)(uintptr_t)(pointer))
#endif""",
}

# The parameters and body of each helper. {T} is the result's type and {A} the arguments'.
_HELPERS = {
    "min": ("{A} a, {A} b", "return a < b ? a : b;"),
    "max": ("{A} a, {A} b", "return a > b ? a : b;"),
    "floordiv": ("{A} a, {A} positive", "return a / positive - (a % positive < 0);"),
    "floormod": ("{A} a, {A} positive", "return a % positive + (a % positive < 0 ? positive : 0);"),
    "reinterpret": ("{A} a", "return (union {{ {A} from; {T} to; }}){{a}}.to;"),
    "popcount": ("{A} a", "return __builtin_popcountll((uint{bits}_t)a);"),
    "clz": ("{A} a", "return a ? __builtin_clzll((uint{bits}_t)a) - (64 - {bits}) : {bits};"),
    "rsqrt": ("{A} a", "return 1 / __builtin_sqrt{f}(a);"),
    "sigmoid": ("{A} a", "return 1 / (1 + __builtin_exp{f}(-a));"),
}


def c_type(dtype: str) -> str:
    """The C type that holds a value of a TensorIR type."""
    carrier = scalar_type(dtype).carrier
    return {"float32": "float", "float64": "double", "bool": "bool"}.get(carrier, f"{carrier}_t")


class Prelude:
    """Each method returns a name and sees to its definition."""

    def __init__(self, device: Device) -> None:
        self._windows = {"CGRA_BASE": (device.registers.base, _register_names(device))}
        if (base := device.dma_base) is not None:
            names = {base + register: f"CGRA_DMA_{register.name}" for register in DmaRegister}
            self._windows["CGRA_DMA_BASE"] = (base, names)
        self._registers: set[int] = set()
        self._definitions: dict[str, str] = {}
        self._functions: dict[tuple[str, str, str], str] = {}

    def text(self) -> str:
        parts = []
        for macro, (base, names) in self._windows.items():
            if used := sorted(self._registers & names.keys()):
                lines = [f"#ifndef {macro}", f"#define {macro} {base:#x}", "#endif"]
                lines += [f"#define {names[at]} ({macro} + {at - base:#04x})" for at in used]
                parts.append("\n".join(lines))
        return "\n\n".join([*parts, *self._definitions.values()])

    def register(self, address: int) -> str:
        self._registers.add(address)
        known = (names[address] for _, names in self._windows.values() if address in names)
        return next(known, f"{address & 0xFFFFFFFF:#x}")

    def macro(self, name: str) -> str:
        self._definitions[name] = _MACROS[name]
        return name

    def element_type(self, dtype: str) -> str:
        """The type to access memory by. Arguments may overlap, and temporaries share a pool."""
        if dtype in _ALIASING_TYPES:
            return c_type(dtype)
        name = f"cgra_{dtype}"
        self._definitions[name] = f"typedef {c_type(dtype)} __attribute__((may_alias)) {name};"
        return name

    def helper(self, operation: str, dtype: str, argument: str) -> str:
        name = f"cgra_{operation}_{argument}" + (f"_to_{dtype}" if dtype != argument else "")
        fields = {
            "T": c_type(dtype),
            "A": c_type(argument),
            "bits": scalar_type(argument).bits,
            "f": "f" if argument == "float32" else "",
        }
        parameters, body = (part.format(**fields) for part in _HELPERS[operation])
        self._define(name, dtype, parameters, body)
        return name

    def function(
        self, dtype: str, parameters: Mapping[str, str], result: str, unused: Sequence[str]
    ) -> str:
        """A function that returns the expression `result`. Equal functions are defined once."""
        declared = ", ".join(f"{c_type(kind)} {name}" for name, kind in parameters.items())
        key = (dtype, declared, result)
        if key not in self._functions:
            name = f"cgra_{dtype}_of_{next(iter(parameters.values()))}_{len(self._functions)}"
            self._functions[key] = name
            ignored = "".join(f"(void){parameter}; " for parameter in unused)
            self._define(name, dtype, declared, f"{ignored}return {result};")
        return self._functions[key]

    def _define(self, name: str, dtype: str, parameters: str, body: str) -> None:
        header = f"static inline {c_type(dtype)} {name}({parameters})"
        self._definitions[name] = f"{header} {{\n  {body}\n}}"


def _register_names(device: Device) -> dict[int, str]:
    registers = device.registers
    names = {
        registers.control: "CGRA_CONTROL",
        registers.mode: "CGRA_MODE",
        registers.status: "CGRA_STATUS",
        registers.total_cycles: "CGRA_TOTAL_CYCLES",
        registers.bitstream: "CGRA_BITSTREAM",
    }
    for port in range(device.input_ports):
        names[registers.input_address(port)] = f"CGRA_INPUT{port}_ADDRESS"
        names[registers.input_size(port)] = f"CGRA_INPUT{port}_SIZE"
    for port in range(device.output_ports):
        names[registers.output_address(port)] = f"CGRA_OUTPUT{port}_ADDRESS"
        names[registers.output_size(port)] = f"CGRA_OUTPUT{port}_SIZE"
    return names
