"""What one step asks of a GPU. A small network waits for launches, and not for arithmetic."""

import pytest

from tests.gpu.pretend import count_step

pytestmark = pytest.mark.slow


def test_a_plain_step_never_waits_for_the_device():
    counts = count_step("experiments/sr.yml", "train.batch_size=2")
    assert 50 < counts.launches.total() <= 400 and not counts.blocking, counts
