"""What `raysr trials stop` and `raysr trials add` do to a sweep's record, whether it is live or has ended."""

import itertools
from collections.abc import Collection

from raysr.config.domains import signature
from raysr.errors import InputError, some_of
from raysr.records.requests import Request
from raysr.records.result import Answer, RunRecord
from raysr.records.trial import TrialRecord
from raysr.sweep.plan import Params, Plan, trial_id, trial_index


def values_key(params: Params) -> str:
    """Equal for two trials that have the same values, in any order."""
    return signature(sorted(params.items()))


def answer(request: Request, record: RunRecord, scheduler: str, upcoming: Plan) -> list[TrialRecord]:
    """Carries the request out or refuses it whole, and records the answer. Gives the trials that it changed.

    `upcoming` are the trials that a live sweep has planned and not begun.
    """
    try:
        if request.stop:
            changed, lines = _stop(record, request.stop)
        else:
            changed, lines = _add(record, request.add, scheduler, upcoming)
    except InputError as error:
        record.answers[request.name] = Answer(text=str(error), refused=True)
        return []
    record.answers[request.name] = Answer(text=" ".join(lines))
    return changed


def forget_answers(record: RunRecord, requests: Collection[str]) -> None:
    """An answer is needed only for as long as its request is in the folder."""
    record.answers = {name: given for name, given in record.answers.items() if name in requests}


def _stop(record: RunRecord, names: list[str]) -> tuple[list[TrialRecord], list[str]]:
    trials = {trial.id: trial for trial in record.trials}
    if unknown := [name for name in names if name not in trials]:
        going = [trial.id for trial in record.included if not trial.done and not trial.stopped_by_user]
        hint = f"Those that can be stopped: {some_of(going)}." if going else "None is left to stop."
        raise InputError(f"{record.name} has no trial '{unknown[0]}' that has begun. {hint}")
    changed, lines = [], []
    for trial in map(trials.__getitem__, dict.fromkeys(names)):
        if trial.stopped_by_user or (trial.done and not trial.stopped_by):
            lines.append(f"{trial.id} has {'finished' if trial.status == 'finished' else 'stopped'} already.")
            continue
        trial.stopped_by_user, trial.stopped_by, trial.paused = True, None, False
        changed.append(trial)
        lines.append(f"{trial.id} {'is not tried again' if trial.status == 'failed' else 'is stopped'}.")
    return changed, lines


def _add(
    record: RunRecord, wanted: list[Params], scheduler: str, upcoming: Plan
) -> tuple[list[TrialRecord], list[str]]:
    _check_rounds(record, scheduler)
    # Of two with the same values, the one that counts is found.
    known = {values_key(t.params): t for t in sorted(record.trials, key=lambda trial: not trial.excluded)}
    planned = {values_key(params): name for name, params in upcoming.items()}
    found = [known.get(values_key(params)) for params in wanted]
    revived = [trial for trial in found if trial and _can_return(trial, record)]
    if all(found) and not revived:
        raise InputError(" ".join(_why_not(trial) for trial in found if trial))
    for trial in revived:
        if trial.stopped_by_user:
            trial.status, trial.stopped_by_user = "interrupted", False
        if trial.excluded:
            trial.added, trial.excluded = True, False
            record.planned_trials += 1
    new, ids = [], map(trial_id, itertools.count(_first_free_index(record, upcoming)))
    for params in (params for params, trial in zip(wanted, found, strict=True) if trial is None):
        name = planned.get(values_key(params))
        new.append(TrialRecord(id=name or next(ids), params=params, status="interrupted", added=True))
        record.planned_trials += name is None
    record.trials = sorted([*record.trials, *new], key=lambda trial: trial_index(trial.id))
    if scheduler == "halving" and new:  # late trials go through the rounds among themselves
        record.round_step = 0
    lines = [f"{trial.id} is added." for trial in new]
    lines += [
        f"{each.id} has these values, and {'counts again' if each.done else 'goes on'}." for each in revived
    ]
    return [*revived, *new], lines


def _can_return(trial: TrialRecord, record: RunRecord) -> bool:
    """One that was stopped by hand or has left the space can, unless the others' rounds have passed it."""
    left = trial.excluded or (trial.stopped_by_user and trial.status in ("stopped", "failed"))
    return left and not (record.round_step and (trial.stopped_by_user or not trial.done))


def _why_not(trial: TrialRecord) -> str:
    if trial.status == "failed":
        return f"{trial.id} has these values, and failed. The sweep's own command tries it again."
    state = "stopping" if trial.stopped_by_user and not trial.done else trial.shown_status
    return f"{trial.id} has these values already ({state})."


def _check_rounds(record: RunRecord, scheduler: str) -> None:
    if scheduler == "pbt" and record.round_step:
        raise InputError(
            "the trials of this population have been compared, so no more can join. "
            "Try these values in a run of their own, with `raysr train`."
        )
    if scheduler == "halving" and record.is_in_mid_rounds:
        raise InputError(
            "this sweep is in the middle of its rounds, so no trial can join now. Add it when the sweep "
            "has finished."
        )


def _first_free_index(record: RunRecord, upcoming: Plan) -> int:
    """After every trial, also the planned ones that have not begun: a draw depends on its trial's number."""
    lacking = record.planned_trials - len(record.included)
    highest = max(map(trial_index, [*(trial.id for trial in record.trials), *upcoming]), default=-1)
    return max(highest + 1, len(record.trials) + lacking)
