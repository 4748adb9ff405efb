"""Print every benchmark, or those named on the command line."""

import argparse

from benchmarks import compiler, device, host

SECTIONS = {
    "kernels": device.kernels,
    "schedules": device.schedules,
    "narrow": device.narrow,
    "width": device.width,
    "run-time": device.run_time_sizes,
    "host": host.table,
    "compiler": compiler.times,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"no section {min(unknown)!r}; there are {', '.join(SECTIONS)}")
    for name in names:
        print(f"\n{name}: {SECTIONS[name].__doc__}\n", flush=True)
        rows = [[str(cell) for cell in row] for row in SECTIONS[name]()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for first, *rest in rows:
            print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="   ")


main()
