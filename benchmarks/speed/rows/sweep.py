"""A sweep of 16 settings with raysr's defaults, against BasicSR running each setting to its end.

`sweep_basicsr` and `sweep_raysr` each measure one side, and leave the result in `--keep`. `sweep` gives the
rows, and measures a side only if it is not there.
"""

import itertools
import json
import statistics
from concurrent.futures import ThreadPoolExecutor

import torch

import raysr
from benchmarks.speed import peer
from benchmarks.speed.clock import read_ticks
from benchmarks.speed.rows import measure, measure_with_basicsr
from benchmarks.speed.session import changed, result_of
from raysr.sweep.schedulers import checked_plan

SPACE = {
    "optimizers.generator.lr": {"loguniform": [1e-4, 1e-2]},
    "losses.pixel.type": {"choice": ["l1", "mse"]},
}


def add_options(parser):
    parser.add_argument("--sweep-steps", type=int, default=500, help="of a full trial")
    parser.add_argument("--sweep-trials", type=int, default=16)


def _experiment(session):
    # The file's own rate is the first trial, so it is BasicSR's usual one and not one known to be good.
    return changed(
        session.compact,
        train__steps=session.options.sweep_steps,
        optimizers__generator__lr=2e-4,
        tune={"trials": session.options.sweep_trials, "space": SPACE},
    )


def _result_file(session, tool):
    inputs = (_experiment(session), session.cores, str(torch.__version__))
    return session.kept_path(f"sweep-{tool}.json", inputs)


@measure_with_basicsr
def sweep_basicsr(session):
    """On the settings that raysr's random search draws."""
    values = _experiment(session)
    drawing = raysr.load(session.write(changed(values, tune__search="random"), clocked=False))
    drawn = list(checked_plan(drawing, sweep=True).values())
    setting, at_once = _best_peer_layout(session)
    with ThreadPoolExecutor(at_once) as pool:
        runs = list(pool.map(lambda params: session.peer(changed(values, **params), setting), drawn))
    seconds = max(each.began + each.seconds for each in runs) - runs[0].began
    scores = [peer.scores(each)["val"] for each in runs]
    for params, score in zip(drawn, scores, strict=True):
        session.say(f"{params}: BasicSR {score:.2f}")
    result = {"seconds": seconds, "psnr": max(scores), "params": drawn[scores.index(max(scores))]}
    _keep(session, "basicsr", result)


def _best_peer_layout(session):
    """BasicSR runs one setting on each core where that is faster than one after another."""
    setting, alone = session.compact_setting
    if torch.cuda.is_available():
        return setting, 1
    brief = changed(session.compact, train__steps=session.options.steps // 20)
    with ThreadPoolExecutor(session.cores) as pool:
        runs = pool.map(lambda _: session.peer(brief, peer.ONE_THREAD), range(session.cores))
        together = sum(each.steps_per_second for each in runs)
    session.say(f"BasicSR's steps a second: {alone:.2f} alone, {together:.2f} with one run on each core")
    return (peer.ONE_THREAD, session.cores) if together > alone else (setting, 1)


@measure
def sweep_raysr(session):
    finished = session.raysr(_experiment(session))
    record = result_of(finished)
    winner = next(trial for trial in record["trials"] if trial["id"] == record["best_trial"])
    _say_profile(session, finished)
    result = {"seconds": finished.seconds, "psnr": winner["last"]["psnr"], "params": winner["params"]}
    _keep(session, "raysr", result)


def _say_profile(session, finished):
    """A stint is a trial's steps on one worker, until it pauses or ends."""
    workers, stints = read_ticks(finished.folder), finished.trials
    first, last = stints[0][0], max(ticks[-1] for ticks in stints)
    changes = [later[0] - earlier[-1] for each in workers for earlier, later in itertools.pairwise(each)]
    session.say(
        f"raysr: {first - finished.began:.1f} s to the first step; {last - first:.1f} s for "
        f"{sum(map(len, stints)):,} steps in {len(stints)} stints on {len(workers)} workers, with a median "
        f"of {statistics.median(changes or [0]):.2f} s from one's last step to the next one's first; "
        f"{finished.began + finished.seconds - last:.1f} s after the last step"
    )


def _keep(session, tool, result):
    _result_file(session, tool).write_text(json.dumps(result))
    session.say(f"The sweep of {tool}: {result}")


@measure_with_basicsr
def sweep(session):
    results = []
    for tool, run_side in (("raysr", sweep_raysr), ("basicsr", sweep_basicsr)):
        if not (file := _result_file(session, tool)).exists():
            run_side(session)
        results.append(json.loads(file.read_text()))
    (seconds, peer_seconds), (psnr, peer_psnr) = (
        [each[key] for each in results] for key in ("seconds", "psnr")
    )
    session.peer_best = results[1]["params"]
    title = f"Seconds for {session.options.sweep_trials} settings of {session.options.sweep_steps:,} steps"
    session.row(title, f"{seconds:.0f}", f"BasicSR {peer_seconds:.0f}", f"{peer_seconds / seconds:.1f}x")
    session.row("The winner's dB", f"{psnr:.2f}", f"BasicSR {peer_psnr:.2f}", f"{psnr - peer_psnr:+.2f}")
