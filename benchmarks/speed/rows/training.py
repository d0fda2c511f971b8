"""Training against BasicSR, running the two tools in turn."""

import itertools
import statistics
import sys
from pathlib import Path

import raysr
from benchmarks.speed import peer
from benchmarks.speed.clock import read_ticks
from benchmarks.speed.process import ROOT, run
from benchmarks.speed.rows import measure, measure_with_basicsr
from benchmarks.speed.session import changed, ratio, result_of, spread, unvalidated


def add_options(parser):
    parser.add_argument("--peer-lr", type=float, default=2e-3, help="used unless the sweep is measured")
    parser.add_argument("--peer-patches", type=int, nargs="+", default=[64, 96, 128, 192], help="to try")


def in_each_precision(session, values):
    """The runs by their precision: the default, and fp32 where that is another."""
    default = session.raysr(values)
    runs = {result_of(default)["trials"][0]["precision"]: default}
    return runs if "fp32" in runs else runs | {"fp32": session.raysr(in_fp32(values))}


def by_precision(rounds):
    return {precision: [runs[precision] for runs in rounds] for precision in rounds[0]}


def in_fp32(values):
    return changed(values, train__precision="fp32")


@measure_with_basicsr
def steps(session):
    values, setting = _short_run(session), session.compact_setting[0]
    rounds = [
        (in_each_precision(session, values), session.peer(values, setting))
        for _ in range(session.options.rounds)
    ]
    ours, peers = zip(*rounds, strict=True)
    _speed_rows(session, "Steps a second", by_precision(ours), peers)


def _short_run(session):
    return unvalidated(session.compact, session.options.steps * 3 // 20)


@measure
def bare(session):
    values = in_fp32(_short_run(session))
    rounds = [(session.raysr(values), session.floor("bare", values)) for _ in range(session.options.rounds)]
    ours, floor = map(_speeds, zip(*rounds, strict=True))
    session.row(
        "Steps a second, fp32", spread(ours), f"Bare loop {spread(floor)}", f"{ratio(ours, floor):.0%}"
    )


@measure_with_basicsr
def first_step(session):
    values = unvalidated(session.compact, 3)
    setting = peer.Setting(loaders=0, threads=session.cores)  # it starts soonest without loaders
    rounds = [(session.raysr(values), session.peer(values, setting)) for _ in range(session.options.rounds)]
    ours, theirs = ([each.seconds_to_first_step for each in runs] for runs in zip(*rounds, strict=True))
    slower = f"{ratio(ours, theirs):.1f} times as long"
    session.row("Seconds to the first step", spread(ours, 1), f"BasicSR {spread(theirs, 1)}", slower)


def _speeds(runs):
    return [each.steps_per_second for each in runs]


def _speed_rows(session, title, runs_by_precision, peers):
    for precision, runs in runs_by_precision.items():
        ours, theirs = _speeds(runs), _speeds(peers)
        other, verdict = f"BasicSR {spread(theirs)}", f"{ratio(ours, theirs):.2f}x"
        session.row(f"{title}, {precision}", spread(ours), other, verdict)


@measure_with_basicsr
def gan(session):
    for critic in ("vgg", "unet"):
        values = changed(
            unvalidated(session.compact, max(10, session.options.steps // 50)),
            generator={"type": "rrdbnet", "num_feat": 16, "num_block": 2, "num_grow_ch": 8},
            discriminator={"type": critic, "num_feat": 8},
            losses__adversarial={"type": "relativistic", "weight": 5e-3},
            optimizers__discriminator={"lr": 1e-4, "betas": [0.9, 0.99]},
            optimizers__generator__lr=1e-4,
        )
        setting, _ = session.best_setting(values, values["train"]["steps"] // 2)
        rounds = [
            (in_each_precision(session, values), session.peer(values, setting))
            for _ in range(session.options.rounds)
        ]
        ours, peers = zip(*rounds, strict=True)
        _speed_rows(session, f"Steps a second, ESRGAN with `{critic}`", by_precision(ours), peers)


@measure_with_basicsr
def loader(session):
    rounds = [
        (
            session.floor("load", session.compact, env={"OMP_NUM_THREADS": "1"}),
            session.peer(session.compact, peer.ONE_THREAD, "load"),
        )
        for _ in range(session.options.rounds)
    ]
    ours, theirs = ([float(each.output.split()[-1]) for each in runs] for runs in zip(*rounds, strict=True))
    session.row(
        "Loader, samples a second per core",
        spread(ours, 0),
        f"BasicSR {spread(theirs, 0)}",
        f"{ratio(ours, theirs):.0f}x",
    )


@measure
def start(session):
    rounds, values = range(session.options.rounds), unvalidated(session.compact, 3)
    local = [session.raysr(values, "--local").seconds_to_first_step for _ in rounds]
    helping = [run([sys.executable, "-m", "raysr", "--help"], session.folder()).seconds for _ in rounds]
    session.row("Seconds to the first step, `--local`", spread(local, 1))
    session.row("Seconds for `--help`", spread(helping))


def _short_sweep(session, trials, steps, **changes):
    tune = {"trials": trials, "scheduler": "none", "space": {"train.ema": {"uniform": [0.5, 0.9]}}}
    return changed(unvalidated(session.compact, steps), tune=tune, **changes)


@measure
def layout(session):
    """The same trials one at a time on all cores, and side by side."""
    for name, changes in (("wide", {"tune__max_concurrent": 1}), ("many", {})):
        trials = session.raysr(_short_sweep(session, 2 * session.cores, 50, **changes)).trials
        seconds = max(ticks[-1] for ticks in trials) - trials[0][0]
        session.row(f"A sweep's steps a second, {name}", f"{sum(map(len, trials)) / seconds:.2f}")


@measure
def growth(session):
    few, many = (
        session.raysr(_short_sweep(session, count, 5, tune__max_concurrent=1), watch_memory=True)
        for count in (5, 50)
    )
    (trials,) = read_ticks(many.folder)
    gaps = [later[0] - earlier[-1] for earlier, later in itertools.pairwise(trials)]
    periods = [later[0] - earlier[0] for earlier, later in itertools.pairwise(trials)]
    session.row("Seconds from one trial's last step to the next one's first", spread(gaps))
    _growth_row(session, "Private MB, 50 trials", many.private_mb, "5 trials", few.private_mb)
    late, early = statistics.median(periods[-10:]), statistics.median(periods[:10])
    _growth_row(session, "Milliseconds a trial, last 10 of 50", 1000 * late, "First 10", 1000 * early)

    train, tenfold = session.compact["data"]["train"], session.folder()
    for side, copy in itertools.product(("hr", "lr"), range(10)):
        (tenfold / side).mkdir(exist_ok=True)
        for file in Path(train[side]).iterdir():
            (tenfold / side / f"{copy}-{file.name}").hardlink_to(file)
    values = _short_run(session)
    more = changed(values, data__train__hr=str(tenfold / "hr"), data__train__lr=str(tenfold / "lr"))
    few, many = (session.raysr(each, watch_memory=True) for each in (values, more))
    _growth_row(session, "Private MB, ten times the images", many.private_mb, "Once", few.private_mb)
    slow, fast = 1000 / many.steps_per_second, 1000 / few.steps_per_second
    _growth_row(session, "Milliseconds a step, ten times the images", slow, "Once", fast)


def _growth_row(session, title, large, other, small):
    session.row(title, f"{large:,.0f}", f"{other}: {small:,.0f}", f"{large / small - 1:+.0%}")


def _with_best_patch(session, usual):
    """BasicSR's values at its best patch, and their run with the first seed. Each patch gets the same time.

    Shorter runs cannot tell: its networks learn nothing in their first few hundred steps.
    """
    setting, tried = session.compact_setting[0], []
    patches = {
        patch: changed(usual, data__train__patch=patch, seed=1) for patch in session.options.peer_patches
    }
    paces = {
        patch: session.peer(changed(values, train__steps=100), setting).steps_per_second
        for patch, values in (patches | {None: usual}).items()
        if patch != usual["data"]["train"]["patch"]
    }
    for patch, values in patches.items():
        total = round(session.options.steps * paces.get(patch, paces[None]) / paces[None])
        values = changed(values, train__steps=total)
        finished = session.peer(values, setting)
        psnr, seconds = peer.scores(finished)["val"], _training_seconds(finished)
        session.say(f"BasicSR at patch {patch}: {psnr:.2f} dB after {total} steps and {seconds:.0f} s")
        tried.append((psnr, values, finished))
    return max(tried, key=lambda each: each[0])[1:]


def _training_seconds(finished):
    return finished.trials[0][-1] - finished.trials[0][0]


@measure_with_basicsr
def convergence(session):
    base = changed(session.compact, data__val__confirm=session.pairs(session.options.confirm))
    recipe = raysr.load(ROOT / "experiments/fast.yml").values
    fast = changed(
        base,
        optimizers=recipe["optimizers"],
        **{f"data__train__{key}": recipe["data"]["train"][key] for key in ("patch", "detail")},
        **{f"train__{key}": recipe["train"].get(key) for key in ("batch_size", "ema")},
    )
    fast = unvalidated(fast, recipe["train"]["steps"])
    usual, first = _with_best_patch(session, changed(base, **session.peer_best))
    rounds = [
        (
            in_each_precision(session, fast | {"seed": seed}),
            first if seed == 1 else session.peer(usual | {"seed": seed}, session.compact_setting[0]),
        )
        for seed in range(1, session.options.rounds + 1)
    ]
    own_runs, peers = zip(*rounds, strict=True)
    for precision, runs in by_precision(own_runs).items():
        ours, theirs = (list(map(_training_seconds, each)) for each in (runs, peers))
        other, verdict = f"BasicSR {spread(theirs, 1)}", f"{ratio(theirs, ours):.1f}x"
        session.row(f"Seconds of training, best recipe, {precision}", spread(ours, 1), other, verdict)
        for name in ("val", "confirm"):
            ours = [result_of(each)["trials"][0]["last"][f"{name}/psnr"] for each in runs]
            theirs = [peer.scores(each)[name] for each in peers]
            lead = statistics.median(ours) - statistics.median(theirs)
            session.row(f"Their dB on `--{name}`", spread(ours), f"BasicSR {spread(theirs)}", f"{lead:+.2f}")
