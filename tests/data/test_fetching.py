"""`raysr data fetch`, against a server on this machine that stands in for the publishers."""

import hashlib
import io
import os
import random
import re
import shutil
import signal
import stat
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from filelock import FileLock

import raysr
from raysr.cli import data as command
from raysr.cli import main
from raysr.data.download import http as download
from raysr.data.download.published import SETS, Archive, PublishedSet

FILES = {f"set/{name}": random.Random(name).randbytes(40_000) for name in ("HR/1.png", "LR/X2/1x2.png")}


def zipped(files=FILES):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files=FILES, **attributes):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            for attribute, value in attributes.items():
                setattr(member, attribute, value)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


class Publisher(BaseHTTPRequestHandler):
    """Each request takes the next of `server.moods`, and after the last is answered properly."""

    def do_GET(self):
        if self.path == "/moved/set.zip":
            self.send_response(302)
            self.send_header("Location", "/set.zip")
            return self.end_headers()
        content, mood = self.server.content, self.server.moods.pop(0) if self.server.moods else ""
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        if isinstance(mood, int) or start >= len(content):
            return self.send_error(mood or 416)
        start = 0 if "whole" in mood else 7 if "elsewhere" in mood else start
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if "unmeasured" not in mood:
            self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : start + 10_000 if "cut" in mood else None])
        if "stall" in mood:
            self.connection.recv(1)  # until the client leaves

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "RETRY_SECONDS", 0)
    sets = {}
    monkeypatch.setattr(command, "SETS", sets)  # so that no test can reach a real publisher

    with HTTPServer(("127.0.0.1", 0), Publisher) as server:

        def publish(content, *moods, path="set.zip", **changes):
            server.content, server.moods, server.starts = content, list(moods), []
            url = f"http://127.0.0.1:{server.server_port}/{path}"
            checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
            archive = Archive(url, checksum, len(content), ("set/HR", "set/LR"))._replace(**changes)
            sets["mine"] = sets["same"] = PublishedSet("A few images", (archive,))

        server.publish = publish
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exited:
            main(["data", "fetch", *arguments])
        output = "".join(capsys.readouterr())
        assert exited.value.code == status, output
        return output

    return run


def files_in(folder="datasets"):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".fetch.lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_set_is_unpacked_once_and_nothing_else_is_left(server, fetch, pack):
    content = pack({**FILES, "README": b"not asked for"})
    server.publish(content, checksum=f"md5:{hashlib.md5(content).hexdigest()}", size=None, home="Home")
    output = fetch("Mine", "same", "--to", "there")
    assert files_in("there") == {f"Home/{name}": data for name, data in FILES.items()}
    assert all(f"{word} " in output for word in ("downloading", "checking", "unpacking", "wrote"))
    assert "kept" not in output
    assert fetch("mine", "--to", "there").count("kept ") == 2
    assert server.starts == [0]


@pytest.mark.parametrize(
    ("moods", "starts"),
    [
        (["cut"] * 6, [0, 10_000, 20_000, 30_000, 40_000, 50_000, 60_000]),
        (["cut", 503, 429], [0, 10_000, 10_000, 10_000]),
        (["cut", "whole"], [0, 10_000]),
        (["cut", "elsewhere"], [0, 10_000, 0]),
        (["cut stall"], [0, 10_000]),
        (["unmeasured"], [0]),
    ],
)
def test_a_download_gets_through_a_poor_server(server, fetch, monkeypatch, moods, starts):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5 if "cut stall" in moods else 60)
    server.publish(zipped(), *moods, path="moved/set.zip")
    fetch("mine")
    assert (files_in(), server.starts) == (FILES, starts)


@pytest.mark.parametrize("mood", [500, "whole cut"])
def test_the_next_command_continues_a_download_that_was_given_up(server, fetch, mood):
    server.publish(zipped(), "cut", *[mood] * download.ATTEMPTS)
    assert "Run the same command" in fetch("mine", status=1)
    assert list(files_in()) == ["set.zip.partial"]
    fetch("mine")
    assert (files_in(), server.starts[-1]) == (FILES, 10_000)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_download_keeps_what_it_has(server, fetch, monkeypatch, sent):
    def interrupting(url, file, *, limit, advance):
        download.download(url, file, limit=limit, advance=lambda done, _: done and os.kill(os.getpid(), sent))

    server.publish(zipped(), "cut")
    with monkeypatch.context() as patch:
        patch.setattr("raysr.data.download.fetching.download", interrupting)
        assert "Interrupted" in fetch("mine", status=128 + sent)
    fetch("mine")
    assert files_in() == FILES
    assert 0 < server.starts[1] <= 10_000


def test_a_command_killed_while_unpacking_is_finished_without_a_download(server, fetch):
    server.publish(zipped())
    Path("datasets/.unpacking/set/HR").mkdir(parents=True)
    Path("datasets/.unpacking/set/HR/half.png").touch()
    Path("datasets/set.zip.partial").write_bytes(server.content)
    fetch("mine")
    assert (files_in(), server.starts) == (FILES, [len(server.content)])


@pytest.mark.parametrize(
    ("moods", "changes", "message"),
    [
        ([404], {}, "404.*save it as .*datasets/set.zip"),
        ([], {"checksum": "sha256:00"}, "not the published file, and was deleted"),
        ([], {"size": 100}, "more than the 100 bytes"),
        (["unmeasured"], {"size": 100}, "more than the 100 bytes"),
    ],
)
def test_a_wrong_answer_leaves_nothing(server, fetch, moods, changes, message):
    server.publish(zipped(), *moods, **changes)
    assert re.search(message, fetch("mine", status=1))
    assert (files_in(), server.starts) == ({}, [0])


def test_a_server_that_is_down_is_named(server, fetch):
    server.publish(zipped())
    server.shutdown()
    server.server_close()
    assert re.search("could not download http://127.0.0.1.*refused", fetch("mine", status=1))


def test_an_archive_saved_by_hand_is_checked_used_and_kept(server, fetch):
    server.publish(zipped())
    Path("datasets").mkdir()
    Path("datasets/set.zip").write_bytes(server.content[:-1])
    assert "Remove it" in fetch("mine", status=2)
    Path("datasets/set.zip").write_bytes(server.content)
    fetch("mine")
    assert (files_in(), server.starts) == (FILES | {"set.zip": server.content}, [])


def test_a_folder_that_holds_something_is_never_replaced(server, fetch):
    server.publish(zipped())
    for folder in ("HR", "LR"):
        Path("datasets/set", folder).mkdir(parents=True)
    Path("datasets/set/HR/1.png").write_bytes(b"mine")
    assert re.search("kept .*HR\nwrote .*LR", fetch("mine"))
    assert files_in() == FILES | {"set/HR/1.png": b"mine"}


def zip_link():
    link = zipfile.ZipInfo("set/HR/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped(FILES | {link: b"../../.."})


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda _: zipped(FILES | {"set/HR/../../../../out.png": b"x"}), "leads out"),
        (lambda _: tarred(FILES | {"set/HR/../../../../out.png": b"x"}), "leads out"),
        (lambda here: tarred(FILES | {f"{here}/out.png": b"x"}), "leads out"),
        (lambda _: zipped(FILES | {"set/HR/..\\..\\out.png": b"x"}), "leads out"),
        (lambda _: zip_link(), "is a link"),
        (lambda _: tarred({"set/HR/link": b""}, type=tarfile.SYMTYPE, linkname="../../.."), "is a link"),
        (lambda _: tarred({"set/HR/link": b""}, type=tarfile.LNKTYPE, linkname="../x"), "is a link"),
        (lambda _: tarred({"set/HR/pipe": b""}, type=tarfile.FIFOTYPE), "or a device"),
        (lambda _: zipped(FILES | {"set/HR/zeros.png": bytes(5_000_000)}), "too many"),
        (lambda _: zipped({"set/HR/1.png": b"x"}), "no files in set/LR"),
        (lambda _: b"<html>Please log in</html>", "not a readable zip or tar"),
        (
            lambda _: zipped().replace(FILES["set/LR/X2/1x2.png"][99:109], bytes(10)),
            "not a readable zip or tar",
        ),
    ],
)
def test_an_unsafe_or_broken_archive_writes_nothing(server, fetch, tmp_path, pack, message):
    server.publish(pack(tmp_path))
    assert message in fetch("mine", status=1)
    assert list(files_in(".")) == ["datasets/set.zip.partial"]


def test_modes_are_not_taken_from_the_archive(server, fetch):
    server.publish(tarred(mode=0o4777))
    fetch("mine")
    assert not Path("datasets/set/HR/1.png").stat().st_mode & 0o4111


def test_what_stands_in_the_way_is_named_before_any_request(server, fetch, monkeypatch):
    server.publish(zipped())
    assert "mine  A few images" in fetch()
    assert re.search("(?s)no set called 'set5'.*A few images", fetch("mine", "set5", status=2))
    assert "on this machine" in fetch("mine", "--to", "nowhere://bucket", status=2)
    Path("file").touch()
    assert "Choose another --to" in fetch("mine", "--to", "file", status=2)
    with FileLock("datasets/.fetch.lock"):
        assert "another `raysr data fetch`" in fetch("mine", status=1)
    usage = shutil.disk_usage(".")._replace(free=len(server.content))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "Make room" in fetch("mine", status=1)
    assert server.starts == []


def test_the_recipes_read_the_folders_that_are_fetched():
    data = raysr.load(Path(__file__).parents[2] / "experiments/recipes/msrresnet_x4.yml").config.data
    read = {Path(side) for pairs in (data.train, *data.val.values()) for side in (pairs.hr, pairs.lr)}
    archives = SETS["div2k-x4"].archives
    assert read == {Path.cwd() / "datasets" / each.home / each.folders[0] for each in archives}


def test_every_published_archive_has_https_and_a_whole_checksum():
    for archive in (each for published in SETS.values() for each in published.archives):
        algorithm, _, digits = archive.checksum.partition(":")
        assert archive.url.startswith("https://")
        assert len(bytes.fromhex(digits)) == hashlib.new(algorithm).digest_size
