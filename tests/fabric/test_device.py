import subprocess
import sys
from pathlib import Path

import pytest
from support.fabric import STRELA, array

import tvm_cgra.fabric
from tvm_cgra.errors import CgraError
from tvm_cgra.fabric import Device, load_device

TEXT = Path(tvm_cgra.fabric.__file__).with_name("strela.toml").read_text()


def load_edited(tmp_path, old, new):
    assert old in TEXT
    path = tmp_path / "my device.toml"
    path.write_text(TEXT.replace(old, new))
    return load_device(path)


def test_strela_has_the_addresses_of_the_soc():
    registers, memory = STRELA.registers, STRELA.memory
    assert (registers.status, registers.bitstream) == (0x20070008, 0x2007001C)
    assert (registers.input_size(3), registers.output_address(0)) == (0x2007003C, 0x20070040)
    assert (memory.interleaved_base, memory.total_bytes) == (0x20000, 0x40000)


def test_more_ports_move_the_outputs_up():
    registers = array(8, 8).registers
    assert registers.output_address(0) == registers.input_size(7) + 4
    assert array(2, 2).registers.output_address(0) == STRELA.registers.output_address(0)


def test_only_the_packaged_description_counts_as_checked(tmp_path):
    assert load_edited(tmp_path, "# STRELA", "\ufeff# é\r\n#").checked_against_rtl
    taller = load_edited(tmp_path, "rows = 4", "rows = 5")
    assert not taller.checked_against_rtl
    assert taller.fingerprint != STRELA.fingerprint


def test_json_round_trips():
    assert Device.from_json(array(4, 6).to_json()) == array(4, 6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nlanes = 3", "version must be 1; it is 2"),
        ("version = 1", "", "version must be 1; it is missing"),
        ("version = 1", "version = 1\nchecked_against_rtl = true", "key 'checked_against_rtl'"),
        ("columns", "colums", "unknown key 'fabric.colums'; did you mean columns"),
        ("rows = 4", "rows = 0", "fabric.rows must be an integer from 1 to 16; it is 0"),
        ("rows = 4", "rows = true", "fabric.rows must be an integer"),
        ("input_ports = 4", "input_ports = 5", "fabric.input_ports must be an integer from 1 to 4"),
        ("0x2007_0000", "0x100", "registers.base must be an integer from 262144"),
        ("0x2007_0000", "0x2007_0002", "registers.base must be a multiple of 4"),
        ("interleaved_banks = 4", "interleaved_banks = 3", "interleaved_banks must be a power of"),
        ("0xD800", "0x20000", "memory.stack_bytes must be 0"),
        ('".xheep', '"\\"; x', "memory.interleaved_section must be a linker section's name"),
        ('"strela"', '"*/"', "name must be"),
        ("[registers]\nbase = 0x2007_0000", "", "registers must be a table; it is missing"),
        ("rows = 4", "rows = ", "not valid TOML.*line 6"),
        pytest.param("rows = 4", "rows = " + "[" * 20000, "nested too deeply", id="deep"),
        pytest.param("rows = 4", "rows = 0x" + "f" * 9000, "fabric.rows must be", id="huge"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, old, new, message):
    with pytest.raises(CgraError, match=message):
        load_edited(tmp_path, old, new)


def test_unreadable_files_are_refused(tmp_path):
    (tmp_path / "binary.toml").write_bytes(b"\xff\xfe\x00")
    for name in ("binary.toml", "absent.toml", "."):
        with pytest.raises(CgraError, match="cannot read"):
            load_device(tmp_path / name)


def test_reading_a_device_does_not_import_tvm():
    code = "import sys, tvm_cgra.fabric as f; f.load_device(); sys.exit('tvm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
