import pytest

from raysr.config.sections import ResourcesConfig
from raysr.errors import InputError
from raysr.sweep.resources import Allocation, NodeGroup, allocate


@pytest.mark.parametrize(
    ("asked", "nodes", "trials", "allocation", "at_once"),
    [
        ({}, [NodeGroup(8, 0)], 1, (1, 8, 0), 1),
        ({"workers": 2}, [NodeGroup(8, 0)], 1, (2, 4, 0), 1),
        ({}, [NodeGroup(2, 0)], 8, (1, 1, 0), 2),
        ({}, [NodeGroup(8, 0, count=3)], 1, (1, 8, 0), 1),
        ({"cpus_per_worker": 2}, [NodeGroup(3, 0, count=2)], 9, (1, 2, 0), 2),
        ({"workers": 2}, [NodeGroup(64, 0), NodeGroup(16, 4)], 9, (2, 4, 1), 2),
        ({"gpus_per_worker": 0.3}, [NodeGroup(12, 2)], 9, (1, 2, 0.3), 6),
        ({"gpus_per_worker": 0}, [NodeGroup(4, 1)], 2, (1, 2, 0), 2),
    ],
)
def test_shares_worked_by_hand(asked, nodes, trials, allocation, at_once):
    assert allocate(ResourcesConfig(**asked), nodes, trials) == (Allocation(*allocation), at_once)


@pytest.mark.parametrize("asked", [{"workers": 5}, {"cpus_per_worker": 3}, {"gpus_per_worker": 1}])
def test_what_can_never_fit_is_refused_with_needed_against_available(asked):
    with pytest.raises(InputError, match=r"needs .* Available are 2 x \(2 CPUs, 0 GPUs\)"):
        allocate(ResourcesConfig(**asked), [NodeGroup(2, 0, count=2)], 1)
