import pytest

from raysr.system import mapping


@pytest.fixture
def prepare(raysr_command, monkeypatch):
    """The command on one core, which starts no process. Unless told otherwise, small images stay."""
    monkeypatch.setattr(mapping, "usable_cores", lambda: 1)

    def command(*arguments, status=0, small=True):
        sizes = ["--min-side", 16] if small else []
        return raysr_command("data", "prepare", *arguments, *sizes, status=status)

    return command
