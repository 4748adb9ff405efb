import ml_dtypes
import numpy as np
import pytest

from tvm_cgra import host
from tvm_cgra.errors import CgraError


def test_arrays_come_back_from_the_file_that_was_named(tmp_path):
    halves = np.array([1.5, -2], ml_dtypes.bfloat16)
    host.write_npz(tmp_path / "my data", {"arg0": halves, "arg1": 7})
    arrays = host.read_npz(tmp_path / "my data")
    assert arrays["arg0"].tobytes() == halves.tobytes() and arrays["arg1"] == 7


def test_files_that_hold_no_plain_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", arg0=np.array([{}]))
    np.save(tmp_path / "single.npy", np.zeros(3))
    (tmp_path / "empty.npz").touch()
    for name, message in {
        "pickled.npz": "cannot read 'arg0.npy' in .*Object arrays",
        "single.npy": "is not an .npz file",
        "empty.npz": "is not an .npz file",
        "absent.npz": "absent.npz: No such file",
        ".": "Is a directory",
    }.items():
        with pytest.raises(CgraError, match=message):
            host.read_npz(tmp_path / name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_anywhere_is_refused_or_harmless(tmp_path, save):
    path = tmp_path / "in.npz"
    save(path, arg0=np.arange(9))
    whole = path.read_bytes()
    refused = 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert host.read_npz(path)["arg0"].tolist() == list(range(9))
        except CgraError:
            refused += 1
    assert refused > len(whole) // 2
