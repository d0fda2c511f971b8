import pytest

from raysr.config.sections import ResourcesConfig
from raysr.errors import InputError
from raysr.sweep.resources import Allocation, NodeGroup, allocate, allocate_to_come
from tests.harness import write_experiment
from tests.parts import TINY

MIXED = [
    NodeGroup(96, 8, accelerator="H100"),
    NodeGroup(8, 1, count=3, accelerator="A10G", labels=(("market", "spot"), ("ray.io/node-id", "f3"))),
    NodeGroup(4, 0, labels=(("market", "owned"),)),
]


@pytest.mark.parametrize(
    ("asked", "nodes", "trials", "allocation", "at_once"),
    [
        ({}, [NodeGroup(8, 0)], 1, (1, 8, 0), 1),
        ({"workers": 2}, [NodeGroup(8, 0)], 1, (2, 4, 0), 1),
        ({}, [NodeGroup(2, 0)], 8, (1, 1, 0), 2),
        ({}, [NodeGroup(8, 0, count=3)], 1, (1, 8, 0), 1),
        ({"cpus_per_worker": 2}, [NodeGroup(3, 0, count=2)], 9, (1, 2, 0), 2),
        ({"workers": 2}, [NodeGroup(64, 0), NodeGroup(16, 4)], 9, (2, 4, 1), 2),
        ({"workers": 8}, [NodeGroup(96, 8, count=8)], 1, (8, 12, 1), 1),
        ({}, [NodeGroup(96, 8, count=8)], 1, (1, 12, 1), 1),
        ({"workers": [1, 8]}, [NodeGroup(96, 8, count=8)], 2, (1, 12, 1), 2),
        ({}, [NodeGroup(96, 8), NodeGroup(8, 1)], 1, (1, 8, 1), 1),
        ({"workers": 8}, [NodeGroup(96, 0, count=8)], 1, (8, 12, 0), 1),
        ({"workers": 6}, [NodeGroup(4, 0, count=8)], 1, (6, 1, 0), 1),
        ({"memory": "3GB"}, [NodeGroup(8, 0, memory=7e9)], 9, (1, 4, 0, 3e9), 2),
        ({"accelerator": "H100"}, MIXED, 99, (1, 12, 1, 0, "H100"), 8),
        ({"labels": {"market": "spot"}}, MIXED, 99, (1, 8, 1, 0, None, (("market", "spot"),)), 3),
        ({"labels": {"market": "owned"}}, MIXED, 99, (1, 1, 0, 0, None, (("market", "owned"),)), 4),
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


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"accelerator": "B200"}, r"^resources.accelerator: .*1 B200 GPUs.* 8 H100 GPUs.*accelerator=null"),
        ({"labels": {"market": "sopt"}}, r"^resources.labels: .*3 x \(8 CPUs, 1 A10G GPUs, market=spot\)"),
        ({"memory": "1TB"}, r"^resources: .*1000 GB.*Ask for less"),
    ],
)
def test_a_kind_of_node_that_the_cluster_lacks_is_named_with_those_that_it_has(asked, said):
    with pytest.raises(InputError, match=said):
        allocate(ResourcesConfig(**asked), MIXED, 1)


@pytest.mark.parametrize(
    ("asked", "node", "trials", "cpus"),
    [({"workers": 8}, (96, 8), 1, 12), ({}, (96, 8), 1, 12), ({}, (16, 0), 3, 5), ({}, (16, 0), 100, 1)],
)
def test_a_size_on_a_growing_cluster_does_not_depend_on_how_many_nodes_are_up(asked, node, trials, cpus):
    for count in (1, 8):
        examples = [NodeGroup(0, 0), NodeGroup(*node, count=count)]
        assert allocate_to_come(ResourcesConfig(**asked), examples, trials).cpus == cpus


@pytest.mark.parametrize(
    ("selector", "matches"),
    [("a", [1, 0, 0]), ("!a", [0, 1, 1]), ("in(a, b)", [1, 1, 0]), ("!in(a,b)", [0, 0, 1])],
)
def test_label_selectors(selector, matches):
    asked = tuple(ResourcesConfig(labels={"zone": selector}).labels.items())
    nodes = [NodeGroup(1, 0, labels=labels) for labels in ((("zone", "a"),), (("zone", "b"),), ())]
    assert [node.has_labels(asked) for node in nodes] == matches


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("resources.memory=32", "resources.memory: '32' is no amount of memory"),
        ("resources.memory=lots", "Write such as 32GB"),
        ("resources.labels={zone: a b}", "resources.labels.zone: give a label's value"),
        ("resources.labels=[spot]", "resources.labels"),
        ("resources={accelerator: H100, gpus_per_worker: 0}", "resources.accelerator: names a kind of GPU"),
        ("resources.accelerator=B2000", "resources.accelerator: --local uses no other node"),
        ("resources.memory=900TB", "resources.memory: --local uses no other node"),
        (
            "resources.labels.market=spot",
            "this machine has no labels. To train here, add resources.labels=null",
        ),
    ],
)
def test_a_choice_of_nodes_is_never_ignored(tmp_path, raysr_command, change, said):
    file = write_experiment(tmp_path, TINY)
    assert said in raysr_command("train", file, change, "--local", status=2).err
    assert not (tmp_path / "runs/tiny").exists()


def test_a_run_is_the_same_under_another_choice_of_nodes(tmp_path, raysr_command):
    file = write_experiment(tmp_path, TINY | {"resources": {"memory": "1GB", "labels": {"market": "!spot"}}})
    raysr_command("train", file, "--local")
    again = raysr_command("train", file, "resources={memory: 500MB, labels: null}", "--local")
    assert "already complete" in again.out + again.err
