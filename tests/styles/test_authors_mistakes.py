"""The mistakes of a first author are named before step 1."""

import random
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import raysr
from raysr.training.checkpoint.files import read_newest_checkpoint
from raysr.training.device.world import World
from raysr.training.options import TrialOptions
from raysr.training.rehearsal import rehearse
from raysr.training.setup import TrialSetup
from tests.harness import experiment_from, on_ranks, train
from tests.styles.toy import LINE, Line, X


def also(change):
    """An `__init__` that does this after the line's own."""

    def __init__(self, config, components, data):
        Line.__init__(self, config, components, data)
        change(self, data)

    return {"__init__": __init__}


def holding(name, make):
    return also(lambda self, data: setattr(self, name, make(self)))


def scoring(**scores):
    return {"evaluate": lambda self, step, brief: scores}


def unregistered(self, config, components, data):
    raysr.Style.__init__(self, config, components, data)
    self.updater = components.add_updater("line", {"line": (nn.Linear(1, 1), config.optimizer)})


def counting(self, step, batches):
    self.count = getattr(self, "count", 0) + 1
    self.updater.update(
        step, next(batches), lambda batch: {"l": self.losses(batch).popitem()[1] / self.count}
    )


class TypedScores(raysr.StyleConfig):
    slope: float = 2.0


class Unsigned(raysr.StyleModel):
    def signature(self):
        return [("x", (-1, 1))], ("y", (-1, 1))


def moving_by_hand(self, step, batches):
    Line.step(self, step, batches)
    self.components.networks["idle"].weight.data += 1


MISTAKES = {
    "each a raysr.TensorSignature": {"Model": Unsigned},
    "must define step": {"step": raysr.Style.step},
    "must begin with super().__init__": {"__init__": lambda self, config, components, data: None},
    "must be written as __init__(self, config, components, data)": {"__init__": lambda self, config: None},
    "must be written as evaluate(self, step, brief)": {"evaluate": lambda self, step: {}},
    "training_data is called on the class": {"training_data": lambda self, config: X},
    "Config must be a class that extends raysr.StyleConfig": {"Config": dict},
    "declares no score": {"Config": TypedScores},
    "both state_dict and load_state_dict": {"state_dict": lambda self: {}},
    "DataLoader must be a map-style dataset": {
        "training_data": staticmethod(lambda config: torch.utils.data.DataLoader(X))
    },
    "`self.step` of Mine hides the method": holding("step", lambda self: 0),
    "`self.head` of Mine has parameters, but was never registered": holding(
        "head", lambda _: nn.Linear(1, 1)
    ),
    "`self.more['a'][0]` of Mine has parameters": holding("more", lambda _: {"a": [nn.Parameter(X.clone())]}),
    "must pass each network that it trains to components.add_network": {"__init__": unregistered},
    "the network 'other' was never registered": also(
        lambda self, _: self.components.add_updater("other", self.config.optimizer)
    ),
    "two networks are called 'line'": also(lambda self, _: self.components.add_network("line", nn.ReLU())),
    "`self.adam` of Mine is an optimizer": holding("adam", lambda s: torch.optim.Adam(s.model.parameters())),
    "keeps no moving average": also(lambda self, _: self.components.averages.clear()),
    "Mine.step draws no batch": {
        "step": lambda self, step, batches: self.updater.update(step, [(X, X)], self.losses)
    },
    "is a list of micro-batches, and has no 'x'": {"step": lambda self, step, batches: next(batches)["x"]},
    "takes a list of micro-batches, not a Tensor": {
        "step": lambda self, step, batches: self.updater.update(step, next(batches)[0][0], self.losses)
    },
    "must return a dict of tensors": {"losses": lambda self, batch: self.model(batch[0]).mean()},
    "Mine.evaluate gave no 'error'": scoring(),
    "gave 'eror', which is not among its config's `scores`. Did you mean 'error'?": scoring(eror=1),
    "must give one number as 'error', but it is of shape [32, 1]": scoring(error=X),
    "must return a dict of scores, not a float": {"evaluate": lambda self, step, brief: 1.0},
    "scores 'line' itself, but its moving average is what is saved": {
        "evaluate": lambda self, step, brief: {"error": self.model(X).mean()}
    },
    "gives 'line' itself, but its moving average": {"saved_model": lambda self: (self.model, {})},
    "must return a module and a dict": {"saved_model": lambda self: self.model},
    "must give JSON values": {"facts": lambda self: {"x": X}},
    "the picture 'line' is of shape [32, 1]": {"pictures": lambda self, step: {"line": X}},
    "style's state holds numpy": {
        "state_dict": lambda self: {"seen": np.zeros(1)},
        "load_state_dict": lambda self, saved: None,
    },
    "nothing trains the network 'idle'": also(
        lambda self, _: self.components.add_network("idle", nn.Linear(1, 1))
    ),
    "gives another result when it is taken again": {"step": counting},
}
DOUBTS = {
    "No updater trains all of the network 'idle'": also(
        lambda self, _: self.components.add_network("idle", nn.Linear(1, 1))
    )
    | {"step": moving_by_hand},
    "drew 4 batches in 2 step(s), but its `batches_per_step` is 1": {
        "step": lambda self, step, batches: (next(batches), Line.step(self, step, batches))
    },
    "called no updater's `update`": {"step": lambda self, step, batches: next(batches)},
}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    def experiment(members, *overrides):
        monkeypatch.setattr(sys.modules[__name__], "Mine", type("Mine", (Line,), members), raising=False)
        return experiment_from(tmp_path, LINE, f"style={__name__}:Mine", "train.ema=0.5", *overrides)

    return experiment


@pytest.mark.parametrize("said", MISTAKES)
def test_a_mistake_is_named_and_nothing_is_written(mine, tmp_path, said):
    with pytest.raises(raysr.InputError) as raised:
        train(mine(MISTAKES[said]))
    assert said in str(raised.value) and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("said", DOUBTS)
def test_what_may_be_meant_draws_one_note(mine, caplog, said):
    assert train(mine(DOUBTS[said])).status == "finished"
    assert [said in message for message in caplog.messages] == [True]


def test_a_sound_style_draws_none(mine, caplog):
    train(mine(holding("teacher", lambda _: nn.Linear(1, 1).requires_grad_(False))))
    assert caplog.messages == []


def test_unpacking_the_micro_batches_is_explained(mine):
    def step(self, step, batches):
        _x, _y = next(batches)

    with pytest.raises(ValueError, match="is a list of micro-batches"):
        train(mine({"step": step}))


def test_a_metric_of_the_file_is_not_passed_over(mine):
    with pytest.raises(raysr.InputError, match=r"gave no 'ms'.*self\.score_metrics"):
        train(mine({}, "metrics.ms=ms_ssim"))


@pytest.mark.parametrize(
    ("style", "said"),
    [("torch.nn:Linear", "must be a class that extends raysr.Style"), ("Line", "write module:Class")],
)
def test_what_is_no_style_is_refused_at_its_line(tmp_path, style, said):
    with pytest.raises(raysr.InputError, match=rf"experiment.yml:\d+: style: .*{said}"):
        experiment_from(tmp_path, LINE | {"style": style})


@pytest.mark.parametrize("scores", [["error"], {"error": "min"}, {"step": "lower"}, {"a/b": "lower"}])
def test_scores_are_checked_where_they_are_declared(scores):
    with pytest.raises(raysr.InputError):
        type("Config", (raysr.StyleConfig,), {"scores": scores, "__module__": __name__})


class Branching(Line):
    def step(self, step, batches):
        micro_batches = next(batches)
        if random.random() < 0.5:
            self.updater.update(step, micro_batches, self.losses)


class Nudging(Line):
    def step(self, step, batches):
        super().step(step, batches)
        self.model.bias.data += torch.rand(1)


class Sharded(Line):
    def evaluate(self, step, brief):
        return {"error": self.model(X.chunk(2)[self.components.world.rank]).mean()}


class Hoarding(Line):
    """Each rank keeps its own samples, in a buffer and in its state. Its batch norm is sound."""

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.model.register_buffer("latest", torch.zeros(()))
        self.norm = components.add_network("norm", nn.BatchNorm1d(1, affine=False))

    def losses(self, batch):
        self.model.latest.copy_(batch[0].sum())
        return super().losses((self.norm(batch[0]), batch[1]))

    def state_dict(self):
        return {"latest": [self.model.latest.item()]}

    def load_state_dict(self, saved): ...


def notes_about(folder, style):
    with mock.patch("raysr.training.style_checks.log") as log:
        assert complaint_about(folder, style) is None
    return [call.args[0].partition(",")[0] for call in log.warning.call_args_list]


@pytest.mark.slow
def test_state_that_only_one_rank_would_keep_draws_a_note(tmp_path):
    experiment_from(tmp_path, LINE)
    assert on_ranks(2, notes_about, tmp_path, "Hoarding")[0] == [
        "The ranks disagree on Hoarding.state_dict",
        "The ranks disagree on a buffer of 'line'",
    ]


def complaint(experiment):
    try:
        rehearse(
            TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder), TrialOptions()
        )
    except raysr.InputError as error:
        return str(error)


def complaint_about(folder, style):
    return complaint(
        raysr.load(folder / "experiment.yml", [f"style={__name__}:{style}", "resources.workers=2"])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "said"),
    [
        ("Branching", "in Branching.step: at step"),
        ("Nudging", "on the weights"),
        ("Sharded", "on 'val/error'"),
    ],
)
def test_ranks_that_disagree_all_say_so_and_none_hangs(tmp_path, style, said):
    experiment_from(tmp_path, LINE)
    first, second = on_ranks(2, complaint_about, tmp_path, style)
    assert first == second and f"the ranks disagree {said}" in first


def test_a_numpy_number_that_is_first_logged_late_spoils_no_checkpoint(mine):
    def step(self, step, batches):
        Line.step(self, step, batches)
        if step == 5:
            self.components.log("late", np.float32(0.5))

    experiment = mine({"step": step})
    assert train(experiment, interrupt_at=5).checkpoint()["progress"]["step"] == 5
    assert train(experiment).logged("late") == {8: 0.5}


def test_state_that_becomes_unreadable_fails_the_trial_before_it_replaces_a_checkpoint(mine):
    def step(self, step, batches):
        Line.step(self, step, batches)
        self.seen = np.float32(1) if step > 4 else 0

    members = {"state_dict": lambda self: {"seen": self.seen}, "load_state_dict": lambda self, saved: None}
    experiment = mine(members | {"step": step})
    with pytest.raises(raysr.RunError, match=r"Mine\.state_dict holds numpy"):
        train(experiment)
    assert read_newest_checkpoint(experiment.run_folder / "t001")["progress"]["step"] == 4


def moving(noise):
    """A step whose targets are moved by `noise(self)`."""

    def step(self, step, batches):
        shift = noise(self)
        self.updater.update(step, [(x, y + shift) for x, y in next(batches)], self.losses)

    return {"step": step}


def following(self):
    return self.target.weight.data.lerp_(self.model.weight.data, 0.1)


@pytest.mark.parametrize(
    ("make", "noise"),
    [
        (lambda: nn.Linear(1, 1).requires_grad_(False), following),
        (np.random.default_rng, lambda self: self.target.random()),
        (torch.Generator, lambda self: torch.rand(1, generator=self.target)),
    ],
)
def test_an_unsaved_module_or_generator_that_a_step_depends_on_is_refused(mine, make, noise):
    with pytest.raises(raysr.InputError, match="gives another result when it is taken again"):
        train(mine(holding("target", lambda _: make()) | moving(noise)))


@pytest.mark.parametrize("whole", [True, False])
def test_a_state_dict_is_judged_by_what_it_brings_back(mine, whole):
    members = {
        "state_dict": lambda self: {"count": self.count},
        "load_state_dict": lambda self, saved: vars(self).update(saved if whole else {}),
    }
    assert (complaint(mine(members | {"step": counting})) is None) == whole


def test_a_run_under_way_goes_on_with_a_network_that_nothing_trains(mine, capsys):
    assert raysr.run(mine({}, "train.steps=1"), local=True).status == "finished"
    longer = mine(MISTAKES["nothing trains the network 'idle'"], "train.steps=2")
    assert raysr.run(longer, local=True, accept_changes=True).trials[0].steps == 2
    assert "No updater trains all of the network 'idle'" in capsys.readouterr().out


def test_a_run_under_way_goes_on_with_state_that_is_not_saved(mine, capsys):
    assert raysr.run(mine({}, "train.steps=1"), local=True).status == "finished"
    longer = mine({"step": counting}, "train.steps=2")
    assert raysr.run(longer, local=True, accept_changes=True).trials[0].steps == 2
    assert "gives another result" in capsys.readouterr().out


@pytest.mark.parametrize("command", [["check"], ["train", "--local"]])
def test_the_saved_model_is_loaded_again_beforehand(mine, raysr_command, tmp_path, command):
    mine(also(lambda self, data: len(data)))
    said = raysr_command(*command, tmp_path / "experiment.yml", f"style={__name__}:Mine", status=2).err
    assert not (tmp_path / "runs").exists()
    assert "is built with None as its data, and that failed (TypeError" in said
