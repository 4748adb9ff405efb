"""Timing without data: launches whose duration is predicted from earlier, simulated ones.

A profile sums the launches that ran with one configuration and one set of strides. A launch
streams for a time proportional to its longest stream, and then drains for a fixed time.
"""

from __future__ import annotations

from tvm import tirx

from tvm_cgra.fabric.device import Registers
from tvm_cgra.fabric.native import Expr, cast
from tvm_cgra.fabric.simulator.machine import Machine
from tvm_cgra.fabric.simulator.state import PROFILES, Counter, Phase, Sample

_MULTIPLIER = 0x2545_F491


def mix(digest: Expr, word: Expr) -> Expr:
    product = cast("int64", digest ^ word) * _MULTIPLIER
    return cast("int32", product ^ product >> 29) ^ 1


def record_launch(machine: Machine) -> None:
    """Add the launch that has just been simulated to its profile."""
    kernel, state = machine.kernel, machine.state
    profiles, slot = state.profiles, kernel.let(state.launch_key & PROFILES - 1)
    with kernel.when(state.launch_words > 0):
        kept = kernel.let(cast("int64", profiles[slot, Sample.KEY] == state.launch_key))
        profiles[slot, Sample.KEY] = state.launch_key
        for sample, amount in [
            (Sample.LAUNCHES, 1),
            (Sample.WORDS, state.launch_words),
            (Sample.STREAMING, state.launch_streaming),
            (Sample.DRAINING, state.launch_cycles - state.launch_streaming),
            (Sample.STALLED, state.launch_stalled),
        ]:
            profiles[slot, sample] = profiles[slot, sample] * kept + amount


def try_to_extrapolate(machine: Machine) -> None:
    """Take over the launch being started, if the budget is spent and enough is known about it."""
    kernel, state = machine.kernel, machine.state
    slot = kernel.let(state.launch_key & PROFILES - 1)
    known = {sample: kernel.let(state.profiles[slot, sample]) for sample in Sample}
    simulated = state.counters[Counter.EXECUTING] - state.counters[Counter.EXTRAPOLATED]

    def scaled(sample: Sample, amount: Expr, per: Sample) -> Expr:
        return tirx.truncdiv(known[sample] * amount + (known[per] >> 1), known[per])

    with kernel.when(
        simulated >= state.simulation_budget,
        state.control == Registers.START,
        state.configured != 0,
        state.launch_words > 0,
        known[Sample.KEY] == state.launch_key,
        known[Sample.WORDS] >= state.launch_words,
    ):
        cycles = kernel.let(
            scaled(Sample.STREAMING, state.launch_words, Sample.WORDS)
            + scaled(Sample.DRAINING, 1, Sample.LAUNCHES)
        )
        machine.count(Counter.EXECUTING, cycles)
        machine.count(Counter.EXTRAPOLATED, cycles)
        machine.count(Counter.STALLED, scaled(Sample.STALLED, state.launch_words, Sample.WORDS))
        state.remaining = cycles + 1
        state.phase = Phase.EXTRAPOLATING
        state.status &= ~Registers.DONE
        state.control = 0


def pass_time(machine: Machine, cycles: Expr) -> None:
    """Let an extrapolated launch run for `cycles`, which may be more than it needs."""
    kernel, state = machine.kernel, machine.state
    state.remaining -= cycles
    with kernel.when(state.remaining <= 0):
        state.phase = Phase.IDLE
        state.status |= Registers.DONE
