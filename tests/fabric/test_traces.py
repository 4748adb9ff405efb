"""The simulator against runs recorded on the device's RTL."""

import json
from pathlib import Path

import numpy as np
import pytest

from tvm_cgra.fabric import DeviceFault, Soc, load_device

DEVICE = load_device()
REGISTERS = DEVICE.registers


def read_traces(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(params=["packaged", "all"])
def traces(request):
    packaged = request.param == "packaged"
    folder = Path(__file__).parents[1] / "data" if packaged else request.getfixturevalue("shared")
    return read_traces(folder / "strela-traces.jsonl")


def replay(trace, ideal_memory):
    """Each launch that finishes, with the words it wrote and its counters."""
    soc = Soc(DEVICE, strict=False, ideal_memory=ideal_memory)
    soc.words(trace["base"], len(trace["memory"]))[:] = np.array(trace["memory"]).astype(np.int32)
    soc.write(REGISTERS.mode, REGISTERS.ENABLE_COUNTERS)
    for launch in trace["launches"]:
        soc.write(REGISTERS.control, REGISTERS.CLEAR_STREAMS | REGISTERS.CLEAR_COUNTERS)
        if launch["config"] is not None:
            soc.write(REGISTERS.bitstream, launch["config"])
            soc.write(REGISTERS.control, REGISTERS.RECONFIGURE)
        for port, stream in enumerate(launch["inputs"]):
            if stream:
                soc.write(REGISTERS.input_address(port), stream["address"])
                soc.write(REGISTERS.input_size(port), stream["stride"] << 16 | stream["size"])
        for port, stream in enumerate(launch["outputs"]):
            if stream:
                soc.set_output(port, stream["address"], stream["size"] // 4)
        soc.advance(16)
        if not launch["finishes"]:
            with pytest.raises(DeviceFault, match="hangs"):
                soc.launch()
            return
        soc.launch()
        written = [
            stream and soc.words(stream["address"], stream["size"] // 4).view(np.uint32).tolist()
            for stream in launch["outputs"]
        ]
        counts = {
            "config_cycles": soc.read(REGISTERS.configuring_cycles),
            "exec_cycles": soc.read(REGISTERS.executing_cycles),
        }
        yield launch, written, counts


def test_words_and_counts_are_exact_with_ideal_memory(traces):
    for trace in traces:
        for launch, written, counts in replay(trace, ideal_memory=True):
            assert written == launch["written"], trace["name"]
            assert counts == launch["ideal"], trace["name"]


def test_counts_on_the_soc_are_within_one_percent(traces):
    error = total = 0
    for trace in traces:
        for launch, written, counts in replay(trace, ideal_memory=False):
            if "xtrela" in launch:
                assert written == launch["written"], trace["name"]
                error += sum(abs(counts[name] - launch["xtrela"][name]) for name in counts)
                total += sum(launch["xtrela"].values())
    assert error <= total / 100
