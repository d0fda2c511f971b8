"""A run's trials as a table."""

from collections.abc import Mapping, Sequence

from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.views.held_out_scores import leading_scores
from raysr.views.marks import exposure_of, exposure_of_test, legend, marked, marked_test
from raysr.views.table import Cell, Table
from raysr.views.wording import format_score, format_seconds, format_value

_MOST_ROWS = 20
_IDS_LISTED = 8
_STATUS_COLOURS = {
    "queued": "magenta",
    "running": "cyan",
    "finished": "green",
    "stopped": "dim",
    "failed": "red",
    "interrupted": "yellow",
    "excluded": "dim",
    "waiting": "dim",
    "paused": "dim",
}


def status_cell(status: str) -> Cell:
    """The status of a trial, a stage or a run. One that no record can have, such as `died`, is red."""
    return Cell(status, colour=_STATUS_COLOURS.get(status, "red"))


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each dotted key by its last two parts, unless that would confuse two of them."""
    ends = {key: ".".join(key.split(".")[-2:]) for key in keys}
    return {key: end if list(ends.values()).count(end) == 1 else key for key, end in ends.items()}


def trial_table(
    run: RunRecord,
    trials: Sequence[TrialRecord],
    seconds_left: Mapping[str, float] | None = None,
    *,
    narrow: bool = True,
    naming_winner: bool = False,
) -> Table:
    """`narrow` shortens the titles and breaks them into lines. `seconds_left` is for a run that goes on."""
    swept = list(dict.fromkeys(key for trial in trials for key in trial.params))
    further = list(run.objectives)[1:]
    titles = [
        "trial",
        "status",
        "step",
        *(["left"] if seconds_left is not None else []),
        marked(run, run.metric),
    ]
    titles += ["at\nstep" if narrow else "at step", *(f"{marked(run, score)} there" for score in further)]
    tests = leading_scores(run)
    titles += [("\n" if narrow else " ").join(["test", marked_test(run, score)]) for score in tests]
    rows = []
    for trial in trials:
        texts = [f"{trial.steps}/{trial.planned_steps}" if trial.planned_steps else "-"]
        if seconds_left is not None:
            known = trial.status == "running" and trial.id in seconds_left
            texts.append(format_seconds(seconds_left[trial.id]) if known else "")
        scores = run.shown_scores(trial)
        texts += [format_score(run.shown_score(trial)), str(scores.get("step", "-"))]
        texts += [format_score(scores.get(score)) for score in further]
        texts += [format_score(trial.test.get(score)) for score in tests]
        params = trial.params if seconds_left is not None else run.shipped_params(trial)
        texts += [format_value(params[key]) if key in params else "" for key in swept]
        name = f"{trial.id} (winner)" if naming_winner and trial.id == run.best_trial else trial.id
        cells = [Cell(name), status_cell(trial.shown_status), *map(Cell, texts)]
        rows.append([cell._replace(bold=trial.id == run.best_trial) for cell in cells])
    keys = [key.replace(".", "\n") for key in short_keys(swept).values()] if narrow else swept
    exposures = [exposure_of(run, score) for score in (run.metric, *further)]
    note = legend(exposures + [exposure_of_test(run, score) for score in tests])
    return Table([*titles, *keys], rows, left=2, unbroken=len(titles) - len(further) - len(tests), note=note)


def describe_left_behind(run: RunRecord) -> str | None:
    """Why a trial with a higher score can stand lower, or be missing from a mean."""
    ended = [trial for trial in run.included if trial.done]
    behind = [t.id for t in ended if not run.is_comparable(t) or (run.settings and not t.ran_in_full)]
    if len(behind) in (0, len(ended)):
        return None
    listed = ", ".join(behind[:_IDS_LISTED]) + (" and more" if behind[_IDS_LISTED:] else "")
    effect = "are in no mean and cannot win" if run.settings else "rank after those that did"
    return f"Trials that did not run in full {effect}: {listed}."


def trial_text(run: RunRecord) -> str:
    return trial_table(run, run.ranking()[:_MOST_ROWS]).as_text()


def ranking_html(run: RunRecord, most: int | None = _MOST_ROWS) -> str:
    """The `most` best trials, and any others that are running."""
    ranked = run.ranking()
    shown = ranked[:most] + ([trial for trial in ranked[most:] if trial.status == "running"] if most else [])
    caption = f"{run.name}: {run.status}, {run.done_trials} of {run.planned_trials} trial(s) done"
    if (baseline := run.baseline.get(run.metric)) is not None:
        caption += f"; {run.baseline_name} {run.metric} {format_score(baseline)}"
    if len(shown) < len(ranked):
        caption += f"; {len(shown)} shown"
    return trial_table(run, shown, narrow=False).as_html(caption)
