import math
from pathlib import Path
from unittest import mock

import pytest

from raysr.errors import InputError, RunError
from raysr.records import lock
from raysr.redaction import redact
from raysr.storage import patience
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience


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


@pytest.fixture
def attempts(monkeypatch):
    """When writes were tried, by a clock that only sleeping moves. `fail_until` sets an outage."""
    seen, replace = mock.Mock(now=0.0, at=[], fail_until=0), Path.replace

    def flaky(self, target):
        seen.at.append(seen.now)
        if seen.now < seen.fail_until:
            raise OSError(28, "No space left on device")
        replace(self, target)

    def sleep(seconds):
        seen.now += seconds

    monkeypatch.setattr(Path, "replace", flaky)
    monkeypatch.setattr(patience, "time", mock.Mock(monotonic=lambda: seen.now, sleep=sleep))
    return seen


def test_a_write_fails_within_seconds_and_never_harms_the_old_file(tmp_path, attempts):
    (tmp_path / "f").write_bytes(b"old")
    attempts.fail_until = 3
    with pytest.raises(RunError, match="f in 2 s of trying: No space left"):
        (StoredPath(str(tmp_path)) / "f").write(b"new")
    assert attempts.at == [0, 1, 2]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"f": b"old"}


def test_a_patient_write_backs_off_and_beats_until_the_storage_is_back(
    tmp_path, attempts, monkeypatch, caplog
):
    beats = []
    monkeypatch.setattr(patience, "beat", lambda: beats.append(attempts.now))
    attempts.fail_until = 60
    (StoredPath(str(tmp_path)) / "f").write(b"new", Patience())
    assert attempts.at == [0, 1, 3, 7, 15, 31, 47, 63] and (tmp_path / "f").read_bytes() == b"new"
    assert set(range(63)) <= set(beats) and caplog.text.count("trying again") == 1


@pytest.mark.parametrize(("interrupted_at", "given_up"), [(math.inf, 600), (100, 120)])
def test_patience_ends_after_ten_minutes_or_soon_after_an_interrupt(
    tmp_path, attempts, interrupted_at, given_up
):
    attempts.fail_until = math.inf
    with pytest.raises(RunError, match=f"in {given_up} s of trying"):
        StoredPath(f"{tmp_path}/f").write(b"", Patience(interrupted=lambda: attempts.now >= interrupted_at))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_the_holder_of_the_lock_deletes_half_written_files(tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
    folder = StoredPath(f"{scheme}{tmp_path}")
    left = [folder / name for name in (f".{'0a' * 16}.partial", f"t001/pictures/set/.{'0b' * 16}.partial")]
    kept = folder / "t001/download.zip.partial"
    for file in (*left, kept):
        file.write(b"")
    with lock.locked(folder, lambda: None):
        assert not any(file.is_file() for file in left)
        left[0].write(b"")
        if not scheme:
            with pytest.raises(InputError, match="in use"), lock.locked(folder, lambda: None):
                pass
            assert left[0].is_file()
    assert kept.is_file() and not left[0].is_file()


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x"])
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


@pytest.mark.parametrize("name", ["My Café.mp4", "My%20Caf%C3%A9.mp4"])
def test_an_address_can_have_spaces_and_accents(tmp_path, name):
    (tmp_path / "My Café.mp4").touch()
    assert StoredPath(f"file://{tmp_path}/{name}").is_file()
