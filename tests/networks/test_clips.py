"""Running a network of clips over a stream of frames."""

import itertools

import pytest

from raysr.networks.clips import ClipForm, run_on_frames, windows

# The first two and the last two windows of five in ten frames, as BasicSR pads them.
_ENDS = {
    "replicate": ["00012", "00123", "67899", "78999"],
    "reflection": ["21012", "10123", "67898", "78987"],
    "reflection_circle": ["43012", "40123", "67895", "78965"],
    "circle": ["34012", "40123", "67895", "78956"],
}


@pytest.mark.parametrize("padding", _ENDS)
def test_windows_are_padded_as_in_the_papers(padding):
    found = ["".join(window) for window in windows("0123456789", 5, padding)]
    assert found[:2] + found[-2:] == _ENDS[padding]
    assert found[2:-2] == ["01234", "12345", "23456", "34567", "45678", "56789"]


@pytest.mark.parametrize("padding", _ENDS)
def test_every_frame_of_a_clip_of_any_length_is_the_middle_of_a_full_window(padding):
    for count, size in itertools.product(range(10), range(1, 8)):
        found = list(windows(range(count), size, padding))
        assert [window[size // 2] for window in found] == list(range(count))
        assert all(len(window) == size for window in found)


def test_a_window_that_gives_all_its_frames_is_read_at_its_middle():
    assert list(run_on_frames(list, range(6), ClipForm(frames=3, gives_all=True))) == list(range(6))


@pytest.mark.parametrize("span", [2, 3, 8, 100])
def test_a_recurrent_network_sees_each_frame_among_its_neighbours(span):
    for count in range(30):
        outputs = list(
            run_on_frames(
                lambda given: [(each, given) for each in given], range(count), ClipForm(), span=span
            )
        )
        assert [frame for frame, _ in outputs] == list(range(count))
        for frame, given in outputs:
            reach = count if count <= span else min((span + 4) // 8, 10)
            assert set(range(max(frame - reach, 0), min(frame + reach + 1, count))) <= set(given)
            assert 2 <= len(given) <= span


@pytest.mark.parametrize(("form", "most"), [(ClipForm(frames=5, gives_all=True), 4), (ClipForm(), 8)])
def test_an_endless_stream_is_read_only_a_little_ahead(form, most):
    frames = itertools.count()
    for wanted, output in zip(range(200), run_on_frames(list, frames, form, span=8), strict=False):
        assert output == wanted
    assert next(frames) <= 200 + most
