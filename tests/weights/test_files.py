import io
import json
import os

import pytest
import safetensors.torch
import torch
from torch import nn

from raysr.errors import InputError
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights, load_weights, read_card, read_weights

ONES = {"conv.weight": torch.ones(2, 3)}
ZEROS = {"conv.weight": torch.zeros(2, 3)}


def saved(content, **options):
    stream = io.BytesIO()
    torch.save(content, stream, **options)
    return stream.getvalue()


FORMATS = {
    "safetensors": safetensors.torch.save(ONES),
    "zip": saved(ONES),
    "legacy": saved(ONES, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("kind", FORMATS)
def test_formats_are_told_apart_by_content(tmp_path, kind, suffix):
    path = (tmp_path / "weights").with_suffix(suffix)
    path.write_bytes(FORMATS[kind])
    torch.testing.assert_close(read_weights(path), ONES)
    assert read_card(path) is None


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"params": ONES, "iter": 5}, None),
        ({"params": ZEROS, "params_ema": ONES}, None),
        ({"params": ONES, "params_ema": ZEROS}, "params"),
        ({"student": ONES, "params": ZEROS}, "student"),
        ({"params": {"module.conv.weight": torch.ones(2, 3)}}, None),
        ({"_orig_mod.module.conv.weight": torch.ones(2, 3)}, None),
    ],
)
def test_the_right_entry_is_read(content, key):
    torch.testing.assert_close(read_weights(saved(content), key), ONES)


def test_a_layer_named_module_keeps_its_name():
    state = {"module.weight": torch.ones(1), "head.weight": torch.ones(1)}
    assert read_weights(saved(state)).keys() == state.keys()


@pytest.mark.parametrize(
    ("content", "key", "message"),
    [
        (saved({"params": ONES}), "params_ema", "no entry 'params_ema'. Did you mean 'params'"),
        (saved(ONES), "params", "one bare state dict"),
        (saved({"teacher": ONES, "student": ONES}), None, "teacher, student.*a file of its own"),
        (saved([1, 2]), None, "holds no weights"),
        (saved({}), None, "holds no weights"),
        (b"", None, "is empty"),
        (b"<html>Not found</html>", None, "neither"),
        (b"version https://git-lfs.github.com/spec/v1\n", None, "git lfs pull"),
    ],
    ids=range(8),
)
def test_unusable_files_are_refused_by_name(tmp_path, content, key, message):
    (tmp_path / "bad.pth").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.pth.*{message}"):
        read_weights(tmp_path / "bad.pth", key)


def test_paths_that_are_no_file_are_refused(tmp_path):
    for path in (tmp_path / "absent.pth", tmp_path):
        with pytest.raises(InputError, match=f"cannot open.*{path.name}"):
            read_weights(path)


def test_a_bad_address_is_refused_without_showing_its_credentials():
    with pytest.raises(InputError, match="cannot open nowhere://") as refusal:
        read_weights("nowhere://user:secret@bucket/weights.pth")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_cut_anywhere_is_refused_as_damaged(kind):
    for length in range(1, len(FORMATS[kind]), 7):
        with pytest.raises(InputError, match="again"):
            read_weights(FORMATS[kind][:length])


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_file_is_not_run(tmp_path, zipped):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match="could run code"):
        read_weights(saved({"params": ONES, "extra": MakesFolder()}, _use_new_zipfile_serialization=zipped))
    assert not (tmp_path / "made").exists()


def test_channels_last_and_shared_tensors_round_trip():
    conv = nn.Conv2d(3, 3, 3).to(memory_format=torch.channels_last)
    state = nn.Sequential(conv, conv, nn.BatchNorm2d(3)).state_dict()
    description = {"generator": {"type": "compact"}, "scale": 4}
    content = encode_weights(state, ModelCard(**description))
    torch.testing.assert_close(safetensors.torch.load(content), dict(state), atol=0, rtol=0)
    torch.testing.assert_close(read_weights(content), dict(state), atol=0, rtol=0)
    assert read_card(content).values == description


@pytest.mark.parametrize(
    ("stored", "message"),
    [(json.dumps({"format": 3}), "Upgrade raysr"), ("{", "damaged"), ("{}", "damaged"), ("3", "damaged")],
)
def test_newer_or_broken_descriptions_are_refused(stored, message):
    with pytest.raises(InputError, match=message):
        read_card(safetensors.torch.save(ONES, {"raysr": stored}))


def test_other_programs_metadata_is_no_description():
    assert read_card(safetensors.torch.save(ONES, {"format": "pt"})) is None


@pytest.fixture
def misfit():
    network = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, bias=False))
    return network, {"0.weight": torch.ones(2, 2), "1.weight": torch.ones(3, 2), "extra": torch.ones(1)}


def assert_lists_differences(text):
    for part in ("start.pth", "file: 0.bias", "network: extra", "1.weight (file [3, 2], network [2, 2])"):
        assert part in text


def test_strict_loading_lists_differences_and_changes_nothing(misfit):
    network, state = misfit
    with pytest.raises(InputError, match="strict: false") as refusal:
        load_weights(network, state, strict=True, source="start.pth")
    assert_lists_differences(str(refusal.value))
    assert not torch.equal(network[0].weight, state["0.weight"])


def test_lenient_loading_takes_what_fits_and_warns(misfit, caplog):
    network, state = misfit
    load_weights(network, state, strict=False, source="start.pth")
    assert_lists_differences(caplog.text)
    assert torch.equal(network[0].weight, state["0.weight"])


@pytest.mark.parametrize("state", [ONES, {"weight": torch.ones(5, 5)}])
def test_a_file_with_nothing_that_fits_is_always_refused(state):
    with pytest.raises(InputError, match="no weight in other fits"):
        load_weights(nn.Linear(2, 2), state, strict=False, source="other")
