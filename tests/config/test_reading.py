"""Experiment files as people write them, and what they are told about mistakes."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import raysr
from raysr.config.composition import flatten, override, parse_overrides
from raysr.config.reader import Document, read_yaml
from raysr.errors import InputError

FILE = """\
name: demo
scale: 4
data:
  train: {hr: photos, patch: 32}
  val:
    first: {hr: val}
    second: {hr: val}
generator:
  type: compact
  num_feat: 8
losses:
  pixel: {type: l1}
optimizers:
  generator: {type: adam, lr: 1e-4, schedule: cosine}
train:
  steps: 5e3
  batch_size: 4
"""
SWEEP = FILE + "tune:\n  space:\n    optimizers.generator.lr: {loguniform: [1e-5, 1e-3]}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides):
        Path("demo.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return raysr.load("demo.yml", overrides)

    return load


def test_numbers_and_paths_are_read_as_meant(load, tmp_path):
    config = load(SWEEP, "data.val.first.hr=~/data", "data.val.first.lr=~", "train.log_every=1e2").config
    assert (config.train.steps, config.train.log_every, config.optimizers.generator.lr) == (5000, 100, 0.0001)
    assert config.tune.space["optimizers.generator.lr"].loguniform == (0.00001, 0.001)
    assert config.data.train.hr == str(tmp_path / "photos")
    assert (config.data.val["first"].hr, config.data.val["first"].lr) == (str(Path.home() / "data"), None)


@pytest.mark.parametrize(
    "variant",
    [
        b"\xef\xbb\xbf" + FILE.encode(),
        FILE.encode("utf-16"),
        FILE.replace("\n", "\r\n"),
        FILE.replace("5e3", "!!float 5e3"),
        FILE.replace("5e3", "5_000"),
        FILE.replace("5e3", "05000"),
        FILE.replace("compact", "Compact").replace("adam", "ADAM").replace("cosine", "Cosine"),
        "---\n" + FILE + "style: SR\nresources: {cpus_per_worker: Auto}\n",
        FILE.replace("first: {", "first: &set {").replace("second: {hr: val}", "second: {<<: *set}"),
    ],
)
def test_other_spellings_give_the_same_experiment(load, variant):
    assert load(variant).values == load(FILE).values


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("batch_size", "batchsize", "demo.yml:17: train.batchsize: unknown key. Did you mean 'batch_size'?"),
        (
            "num_feat",
            "num_feats",
            "demo.yml:10: generator.num_feats: unknown key for 'compact'. Did you mean 'num_feat'?",
        ),
        (
            "compact",
            "compakt",
            "demo.yml:9: generator.type: unknown generator 'compakt'. Did you mean 'compact'?",
        ),
        ("compact", "nowhere:Net", "demo.yml:9: generator.type: cannot import 'nowhere'"),
        ("num_feat: 8", "num_feat: many", "demo.yml:10: generator.num_feat: Input should be a valid integer"),
        ("name: demo", "style: rs", "demo.yml:1: style: unknown style 'rs'"),
        ("name: demo", "name: ../up", "demo.yml:1: name: '../up' cannot be a name"),
        ("first:", "../first:", "demo.yml:6: data.val.../first: '../first' cannot be a name"),
        ("scale: 4", "scale: 4\nscale: 2", "demo.yml:3: `scale` is already set on line 2"),
        ("  num_feat", "\tnum_feat", "demo.yml:10: YAML does not allow a tab here. Use spaces."),
        ("scale: 4", "scale:\xa04", "demo.yml:2: has a no-break space"),
        ("  batch_size", "\xa0\xa0batch_size", "demo.yml:17: has a no-break space"),
        ("name: demo", "```yaml", "demo.yml:1: ``` is a Markdown fence"),
        ("patch: 32}", "patch: 32", "demo.yml:5: not valid YAML"),
        ("patch: 32", "patch: 30", "demo.yml:4: data.train.patch: the scale 4 does not divide the patch 30"),
        ("patch: 32", "pach: 32", "demo.yml:4: data.train.pach: unknown key. Did you mean 'patch'?"),
        ("5e3", "2.5", "demo.yml:16: train.steps: Input should be a valid integer"),
        ("5e3", "yes", "demo.yml:16: train.steps: expected a number, not true"),
        ("5e3", "!!python/name:os.system", "demo.yml:16: the tag"),
        (
            "scale: 4",
            "resources: {workers: 3}",
            "demo.yml:17: train.batch_size: a batch of 4 cannot be split",
        ),
        (
            "scale: 4",
            "resources: {workers: 2, gpus_per_worker: 0.5}",
            "a fraction of a GPU needs `workers: 1`",
        ),
        (
            "cosine",
            "{type: cosine, periods: [9]}",
            "demo.yml:14: optimizers.generator.schedule.periods: the periods end",
        ),
        (
            "{type: l1}",
            "{type: hinge}",
            "demo.yml:12: losses.pixel: an adversarial loss needs a discriminator",
        ),
        ("{type: l1}", "{type: l1, after: 9, before: 3}", "active at no step"),
        (
            "tune:",
            "tune:\n  metric: pnsr",
            "demo.yml:19: tune.metric: no score is called 'pnsr'. Did you mean 'psnr'?",
        ),
        ("generator.lr:", "generator.rate:", "demo.yml:20: optimizers.generator.rate: unknown key"),
        (
            "optimizers.generator.lr:",
            "generator.num_feat:",
            "demo.yml:20: generator.num_feat: Input should be",
        ),
        (
            "optimizers.generator.lr:",
            "output:",
            "demo.yml:20: tune.space.output: `output` is the same for all",
        ),
        ("[1e-5, 1e-3]", "[1e-3, 1e-5]", "demo.yml:20: tune.space.optimizers.generator.lr: the first bound"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_the_way_out(load, old, new, expected):
    assert old in SWEEP
    with pytest.raises(InputError) as refusal:
        load(SWEEP.replace(old, new)).check_sweep()
    assert expected in str(refusal.value)


def test_overrides_set_replace_and_remove(load):
    config = load(
        SWEEP,
        "generator={type: edsr}",
        "data.val.first=null",
        "optimizers.generator.schedule.warmup=7",
        "tune.space.optimizers.generator.lr.choice=[1e-3]",
        "tune.space.generator.num_block={grid: [1, 2]}",
    ).config
    assert (config.generator.type, config.generator.arguments) == ("edsr", {})
    assert config.deciding_score() == "second/psnr"
    assert (config.optimizers.generator.schedule.type, config.optimizers.generator.schedule.warmup) == (
        "cosine",
        7,
    )
    assert {key: domain.extremes() for key, domain in config.tune.space.items()} == {
        "optimizers.generator.lr": [0.001],
        "generator.num_block": [1, 2],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train.stepz=4", "override 'train.stepz=4': train.stepz: unknown key"),
        ("steps", "expected key.path=value"),
    ],
)
def test_a_bad_override_is_named(load, text, expected):
    with pytest.raises(InputError, match=expected):
        load(FILE, text)


def test_extends_merges_and_errors_name_the_file_that_has_the_key(load, tmp_path):
    (tmp_path / "bases").mkdir()
    (tmp_path / "bases/root.yml").write_text(FILE)
    (tmp_path / "bases/middle.yml").write_text("extends: root.yml\ngenerator: {num_conv: 3}\n")
    config = load("extends: bases/middle.yml\ntrain: {steps: 9}\n").config
    assert (config.train.steps, config.train.batch_size) == (9, 4)
    assert config.generator.arguments == {"num_feat": 8, "num_conv": 3}
    with pytest.raises(InputError, match=r"bases/middle.yml:2: generator.num_conv: unknown key for 'edsr'"):
        load("extends: bases/middle.yml\ngenerator: {type: edsr}\n")
    assert (
        load("extends: bases/middle.yml\ngenerator: {type: edsr, num_conv: null}\n").config.generator.type
        == "edsr"
    )
    with pytest.raises(InputError, match="leads back"):
        load("extends: demo.yml\n")


def test_epochs_become_steps_once_the_data_is_known(load):
    changes = (
        "train.steps=null",
        "train.epochs=3",
        "optimizers.generator.schedule={type: multistep, milestones: [2 epochs]}",
    )
    config = (
        load(FILE, *changes, "train.validate_every=0.5 epochs", "losses.pixel.after=2 epochs")
        .in_steps(12.5)
        .config
    )
    assert config.losses["pixel"].after == 26
    assert (config.train.total_steps, config.train.validate_every) == (38, 7)
    assert config.optimizers.generator.schedule.arguments == {"milestones": [25]}


def test_the_resolved_file_reads_back_as_itself(load):
    values = load(SWEEP).values
    assert load(yaml.safe_dump(values, sort_keys=False)).values == values


GRID = "".join(f"    k{n}: {{grid: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}}\n" for n in range(12))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        ("a: " + "[" * 400_000, "levels deep"),
        ("b: {c:}\na: " + "[" * 400_000, "levels deep"),
        ("a: &a [*a]", "levels deep"),
        (ALIASES, "once aliases are expanded"),
        # The mistake at the end shows that parsing stopped at the limit.
        ("a: [" + "1," * 490_000 + "}", "more than 100,000 values"),
        (f"a: &a {'1' * 100_000}x\nb: [" + "*a," * 50_000 + "]", "more than 2,000,000 characters"),
        (f"a: &a {'x' * 100_000}\nb: [" + "{*a : 1}," * 100 + "]", "more than 2,000,000 characters"),
    ],
    ids=[
        "size",
        "nesting",
        "nesting past libyaml",
        "cycle",
        "aliases",
        "long list",
        "long value",
        "long key",
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_limits_hold_under_a_cap_on_memory(tmp_path, text, expected):
    (tmp_path / "big.yml").write_text(text)
    code = (
        "import pathlib, resource; from raysr.config.composition import read_file;"
        "resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29));"
        "read_file(pathlib.Path('big.yml'), pathlib.Path())"
    )
    stderr = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "InputError" in stderr.splitlines()[-1] and expected in stderr.splitlines()[-1]


def test_a_huge_grid_is_refused(load):
    with pytest.raises(
        InputError, match=r"demo.yml:19: tune.space: the grid has 1,000,000,000,000 combinations"
    ):
        load(SWEEP + GRID).check_sweep()


def test_a_long_list_of_mistakes_gives_a_short_message(load):
    with pytest.raises(InputError, match=r"(?s)^(demo.yml:3: .*?\n){20}and 80 more$"):
        load(
            "train: {steps: 1}\n\n"
            + f"data: {{train: {{hr: a}}, val: {{{', '.join(f'v{n}: 1' for n in range(100))}}}}}\n"
            + FILE[FILE.index("generator:") : FILE.index("optimizers:")]
        )


def test_an_override_leaves_the_original_as_it_was():
    values = {"a": {"b": [1, {"c": 2}], "d": "cosine"}}
    changed = override(Document(values), parse_overrides(["a.b.1.c=3", "a.d.warmup=1", "e=4"]))
    assert changed.values == {"a": {"b": [1, {"c": 3}], "d": {"type": "cosine", "warmup": 1}}, "e": 4}
    assert values == {"a": {"b": [1, {"c": 2}], "d": "cosine"}}


def test_names_may_have_decomposed_accents(load):
    config = load(
        FILE, "name=cafe\u0301", "data.val={e\u0301te\u0301: {hr: a}}", "train.metric=e\u0301te\u0301/ssim"
    ).config
    assert (config.name, config.deciding_score()) == ("caf\u00e9", "\u00e9t\u00e9/ssim")
    assert load(FILE, "name=\u0939\u093f\u0902\u0926\u0940").name == "\u0939\u093f\u0902\u0926\u0940"


@pytest.mark.parametrize(
    ("change", "key", "off"),
    [
        ("data.train.degradation={second: null}", "data.train.degradation.second", "false"),
        ("data.val.first.degradation.first=null", "data.val.first.degradation.first", "false"),
        ("data.train.degradation.first.jpeg_prob=null", "data.train.degradation.first.jpeg_prob", "is 1.0"),
        (
            "data.train.degradation.first.noise_range=null",
            "data.train.degradation.first.noise_range",
            "is [1.0, 30.0]",
        ),
        ("data.train.flip=null", "data.train.flip", "false"),
        ("tracking=null", "tracking", "false"),
        ("tune.scheduler=null", "tune.scheduler", "none"),
        (
            "optimizers.generator={type: adamw, weight_decay: null}",
            "optimizers.generator.weight_decay",
            "is 0.01",
        ),
        ("tune.space={data.train.rotate: {grid: [null, true]}}", "data.train.rotate", "false"),
    ],
)
def test_a_null_that_leaves_something_on_is_refused(load, change, key, off):
    with pytest.raises(InputError) as refusal:
        load(FILE, change).check_sweep()
    assert f"override '{change}': {key}: null would restore the default, which is on." in str(refusal.value)
    assert off in str(refusal.value)


def test_a_null_that_does_what_it_seems_to_draws_no_warning(load, caplog):
    keys = "data.train.degradation data.val.first generator.num_feat tune train.ema train.batch_size seed"
    more = "train.compile optimizers.generator.schedule optimizers.generator.lr data.train.patch resources"
    load(FILE, *(f"{key}=null" for key in f"{keys} {more}".split()))
    assert not caplog.messages


KEYS = st.text("abcxyz_", min_size=1, max_size=4)
LEAVES = st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("abc :#-é'", max_size=6)
TREES = st.dictionaries(
    KEYS,
    st.recursive(LEAVES, lambda t: st.lists(t, max_size=3) | st.dictionaries(KEYS, t, max_size=3)),
    max_size=4,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TREES, st.booleans())
def test_what_pyyaml_writes_is_read_back(tree, flow):
    assert read_yaml(yaml.safe_dump(tree, default_flow_style=flow), "x").values == tree


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TREES)
def test_overriding_every_key_rebuilds_the_tree(tree):
    assert override(Document({}), parse_overrides(flatten(tree))).values == tree


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab1e:-[]{},&*!<?|>'\"#% \n\t\r\0", max_size=20))
def test_any_text_is_read_or_refused_by_name(text):
    try:
        origin = read_yaml(text, "some.yml").locate(())
    except InputError as error:
        origin = str(error)
    assert origin.startswith("some.yml")
