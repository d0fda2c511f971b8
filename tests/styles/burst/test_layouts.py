import os
import pickle
import shutil
from collections import OrderedDict
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from raysr.errors import InputError
from raysr.styles.burst.data.inert_pickle import as_numbers, read_pickle
from raysr.styles.burst.data.layouts import SyntheticBurst, find_layout
from raysr.styles.burst.data.recorded import RecordedBursts
from tests.styles.burst.parts import IfdTag, Ratio, write_burstsr, write_planes, write_synthetic_burst

CPU = torch.device("cpu")


def opened(root, **changes):
    settings = {"frames": 3, "scale": 4, "patch": None, "skip_bad": False} | changes
    return RecordedBursts(find_layout(str(root)), **settings)


def test_synthetic_burst_is_read_with_its_planes_in_order(tmp_path):
    written = write_synthetic_burst(tmp_path)[1]
    bursts = opened(tmp_path)
    pair = bursts.load(1, CPU)
    assert (len(bursts), pair.name, bursts.aligned) == (2, "0001", True)
    torch.testing.assert_close(pair.burst, written["burst"][:3], atol=2**-15 + 1e-7, rtol=0)
    torch.testing.assert_close(pair.hr, written["hr"], atol=2**-15 + 1e-7, rtol=0)
    torch.testing.assert_close(tuple(pair.camera), (written["rgb2cam"], written["gains"]))
    # Another reader finds red in the file's third channel.
    in_file = np.asarray(Image.open(tmp_path / "bursts/0001/im_raw_00.png"))
    assert np.array_equal(in_file[..., 2], (pair.burst[0, 0] * 2**14).numpy() // 256)


def test_burstsr_loses_its_black_levels_and_gets_the_phones_exposure(tmp_path):
    written = write_burstsr(tmp_path)[0]
    bursts = opened(tmp_path, patch=64)
    pair = bursts.load(0, CPU)
    assert (pair.name, bursts.aligned) == ("0000_0000", False)
    torch.testing.assert_close(pair.burst, written["burst"][:3, :, 4:12, 4:12], atol=0.51 / 1023, rtol=0)
    torch.testing.assert_close(pair.hr, written["hr"][:, 32:96, 32:96], atol=1.01 / 16383, rtol=0)


def test_training_takes_frame_0_and_random_others_from_one_place(tmp_path):
    write_synthetic_burst(tmp_path, count=1, frames=5)
    places = torch.arange(256.0).view(1, 16, 16)
    for frame in range(5):
        write_planes(
            tmp_path / f"bursts/0000/im_raw_{frame:02d}.png", (places + 1000 * frame).expand(4, -1, -1)
        )
    enlarged = places.repeat_interleave(8, 1).repeat_interleave(8, 2)
    write_planes(tmp_path / "gt/0000/im_rgb.png", enlarged.expand(3, -1, -1))
    batch = {
        key: (value * 2**14).long() for key, value in opened(tmp_path, patch=32).batch(range(12)).items()
    }
    frames = (batch["burst"][:, :, 0, 0, 0] // 1000).tolist()
    assert all(row[0] == 0 and len(set(row)) == 3 for row in frames)
    assert {frame for row in frames for frame in row} == set(range(5))
    assert torch.equal(batch["burst"][:, 2, :3] % 1000, batch["hr"][..., ::8, ::8])
    assert len(batch["hr"].unique(dim=0)) > 6
    assert torch.equal(opened(tmp_path, patch=32).batch(range(7, 8))["burst"][0] * 2**14, batch["burst"][7])


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_numbers_are_recovered_from_what_holds_them(tmp_path, protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    cases = {
        "array": (matrix.astype(">f4"), matrix),
        "fortran": (matrix.T, matrix.T),
        "scalar": (np.int16(7), 7),
        "tensor": (torch.tensor(matrix).float().T[1:], matrix.T[1:]),
        "tag": (IfdTag(Ratio(17, 10)), [1.7]),
        "fraction": (IfdTag(Fraction(1, 8)), [0.125]),
    }
    content = {"inner": OrderedDict({key: stored for key, (stored, _) in cases.items()})}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    read = read_pickle(tmp_path / "a.pkl")["inner"]
    for key, (_, expected) in cases.items():
        np.testing.assert_array_equal(as_numbers(read[key]), expected)


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def test_a_pickle_runs_nothing(tmp_path):
    marker = tmp_path / "ran"
    direct = Calls(os.mkdir, str(marker))
    storage = Calls(torch.storage._load_from_bytes, pickle.dumps(direct, 2))
    inside_a_tensor = Calls(torch._utils._rebuild_tensor_v2, storage, 0, (1,), (1,), False, {})
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"direct": direct, "nested": inside_a_tensor}))
    for value in read_pickle(tmp_path / "a.pkl").values():
        with pytest.raises(ValueError, match=r"mkdir|malformed"):
            as_numbers(value)
    assert not marker.exists()
    pickle.loads(pickle.dumps(direct))
    assert marker.exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("gt/0000/meta_info.pkl", b"rubbish", "not a readable pickle"),
        ("gt/0000/meta_info.pkl", pickle.dumps([1]), "not a mapping"),
        ("gt/0000/meta_info.pkl", pickle.dumps({}), "has no 'red_gain'"),
        ("gt/0000/meta_info.pkl", pickle.dumps({"red_gain": "two"}), "'red_gain' cannot be read"),
        ("gt/0000/meta_info.pkl", pickle.dumps({"red_gain": 0}), "must be above 0"),
        ("bursts/0000/im_raw_01.png", b"", "not a sound 16-bit PNG of 4 planes"),
        ("gt/0000/im_rgb.png", b"rubbish", "not a sound 16-bit PNG of 3 planes"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, message):
    write_synthetic_burst(tmp_path, count=1)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        opened(tmp_path)


def test_every_bad_burst_is_listed_on_opening_or_skipped(tmp_path):
    write_burstsr(tmp_path, count=6)
    (tmp_path / "__MACOSX/0001_0000/samsung_00").mkdir(parents=True)
    shutil.rmtree(tmp_path / "0000_0000/samsung_01")
    shutil.rmtree(tmp_path / "0002_0000/canon")
    cut = tmp_path / "0003_0000/samsung_03/im_raw.png"  # a frame that only some training samples draw
    cut.write_bytes(cut.read_bytes()[:200])
    (tmp_path / "0004_0000/samsung_02/meta_info.pkl").unlink()
    write_planes(tmp_path / "0005_0000/samsung_01/im_raw.png", torch.zeros(4, 8, 8))
    with pytest.raises(InputError, match=r"(?s)5 files.*skip_bad") as raised:
        opened(tmp_path)
    for cause in ("0000/samsung_01", "0002_0000/canon", "03/im_raw.png", "samsung_02/meta", "differ in size"):
        assert cause in str(raised.value)
    assert opened(tmp_path, skip_bad=True).names == ["0001_0000"]


def test_bursts_are_checked_again_only_when_a_file_changes(tmp_path):
    write_synthetic_burst(tmp_path)
    digests = opened(tmp_path).digests
    assert len(set(digests)) == 2
    with mock.patch.object(SyntheticBurst, "read", side_effect=AssertionError):
        assert opened(tmp_path, frames=2).digests == digests
    (tmp_path / "gt/0001/meta_info.pkl").write_bytes(b"")
    assert opened(tmp_path, skip_bad=True).digests == digests[:1]
    shutil.rmtree(tmp_path / "bursts/0001")
    with pytest.raises(InputError, match=r"0001/im_raw_00.png cannot be opened"):
        opened(tmp_path)


def test_a_folder_that_does_not_fit_says_what_to_change(tmp_path):
    write_synthetic_burst(tmp_path / "synthetic", count=1)
    write_burstsr(tmp_path / "real/val", count=1)
    for folder, changes, message in [
        ("synthetic", {"frames": 5}, "more than 4 frames.*data.frames"),
        ("synthetic", {"scale": 2}, "not the scale 2"),
        ("synthetic", {"patch": 136}, "Lower `patch`"),
        ("synthetic/bursts", {}, "both `bursts` and `gt`"),
        ("real", {}, "such as .*real/val"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(tmp_path / folder, **changes)
