"""How few calls a trial takes, and that sending things together loses none of them."""

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tests.tracking.command import Command

pytestmark = pytest.mark.services


def test_a_short_trial_takes_one_batch_and_then_the_mark_that_it_is_complete(output, monkeypatch):
    command, batches, log_batch = Command(output), [], MlflowClient.log_batch
    command.sync()

    def counted(client, run_id, synchronous, **batch):
        batches.append(sorted(batch))
        log_batch(client, run_id, **batch)

    monkeypatch.setattr(MlflowClient, "log_batch", counted)
    command.whole_trial()
    command.sync()
    assert batches == [["metrics", "params", "tags"], ["tags"]]
    assert command.steps() == command.picture_steps() == [10]


def test_a_store_that_fails_on_params_still_gets_the_metrics(output, notes, monkeypatch):
    log_batch = MlflowClient.log_batch

    def without_params(client, run_id, **batch):
        if "params" in batch:
            raise MlflowException("the table of params is broken")
        log_batch(client, run_id, **batch)

    monkeypatch.setattr(MlflowClient, "log_batch", without_params)
    command = Command(output, kind="single")
    command.whole_trial()
    command.finish()
    assert command.steps() == [10] and any("Could not record params in" in note for note in notes)
