"""`raysr status`, `raysr.list_runs` and `Result.history`."""

import statistics

import pytest

import raysr


def test_a_seeded_sweep_shows_its_mean_and_its_winner(train, raysr_command):
    train("name=single")
    space = {"generator": {"grid": [{"type": "edsr", "num_feat": 4, "num_block": 1}]}}
    test = "data.test={held: {hr: 'builtin:photos/val'}}"
    train(test, command="tune", values={"tune": {"space": space, "seeds": 2, "scheduler": "none"}})
    result = raysr.open_run("runs/tiny")
    mean = statistics.fmean(trial.score for trial in result.trials)

    runs = raysr.list_runs("runs").set_index("name")
    columns = ["style", "network", "scale", "deciding_set"]
    assert runs[columns].to_numpy().tolist() == [["sr", "edsr", 2, "own"], ["sr", "compact", 2, "own"]]
    assert runs.loc["tiny", "mean"] == pytest.approx(mean)
    tested = statistics.fmean(trial.test["held/psnr"] for trial in result.trials)
    assert runs.loc["tiny", "test/held/psnr"] == pytest.approx(tested)

    listed, shown = (" ".join(raysr_command("status", each).out.split()) for each in ("runs", "runs/tiny"))
    assert "sr edsr x2" in listed and "(mean of 2) own" in listed and f"{mean:.2f}"[:-1] in listed
    assert f"{result.best_trial} (winner)" in shown and "decided on the set 'own'" in shown

    history = result.history()
    assert history[["trial", "step"]].to_numpy().tolist() == [
        [t, n] for t in ("t001", "t002") for n in range(1, 9)
    ]
    assert history["val/own/psnr"].iloc[-1] == result.trials[1].last["psnr"]
    with pytest.raises(raysr.InputError, match="no trial 't009'"):
        result.history("t009")


def test_an_empty_folder_has_no_rows_and_a_missing_one_is_refused(tmp_path):
    assert raysr.list_runs(tmp_path).empty and "best_score" in raysr.list_runs(tmp_path)
    with pytest.raises(raysr.InputError, match="there is no folder"):
        raysr.list_runs(tmp_path / "missing")
