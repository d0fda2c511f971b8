from pathlib import Path

import pytest

from raysr.errors import InputError, RunError
from raysr.redaction import redact
from raysr.storage import paths as storage
from raysr.storage.paths import StoredPath


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_files_are_written_listed_read_and_deleted(tmp_path, scheme):
    folder = StoredPath(f"{scheme}{tmp_path}") / "a/b"
    assert folder.names() == []
    for content in (b"old", b"new"):
        (folder / "f.gz").write(content)
    assert (folder.names(), (folder / "f.gz").read(), (tmp_path / "a/b/f.gz").read_bytes()) == (
        ["f.gz"],
        b"new",
        b"new",
    )
    (folder / "f.gz").delete()
    assert not (folder / "f.gz").is_file()


@pytest.mark.parametrize("failures", [2, 3])
def test_a_write_gets_three_attempts_and_never_harms_the_old_file(tmp_path, monkeypatch, failures):
    file, replace, outcomes = StoredPath(str(tmp_path)) / "f", Path.replace, iter(range(9))
    file.write(b"old")

    def flaky(self, target):
        if next(outcomes) < failures:
            raise OSError(28, "No space left on device")
        replace(self, target)

    monkeypatch.setattr(Path, "replace", flaky)
    monkeypatch.setattr(storage, "RETRY_SECONDS", 0)
    if failures == 3:
        with pytest.raises(RunError, match="3 attempts: No space left"):
            file.write(b"new")
    else:
        file.write(b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "f": b"old" if failures == 3 else b"new"
    }


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", "..\\x"])
def test_no_name_leads_out_of_a_folder(name):
    with pytest.raises(InputError, match="lead out"):
        StoredPath("/runs") / name


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/c@ret@bucket/runs", "s3://***@bucket/runs"),
        ("at https://token@host/x.", "at https://***@host/x."),
        ("s3://b?region=eu&secret_key=abc&x=1", "s3://b?region=eu&secret_key=***&x=1"),
        ("at postgresql://al:S3C?RET@host/db", "at postgresql://***@host/db"),
        ("postgresql://al:two words@host/db", "postgresql://***@host/db"),
        ("http://host:5000/?who=me@work", "http://host:5000/?who=me@work"),
        ("http://host:5000/path", "http://host:5000/path"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_credentials_are_hidden(text, shown):
    assert redact(text) == shown
