"""An option that takes one value and is given twice."""

import typer

from raysr.cli import app
from raysr.cli.repeats import RefusingRepeats


def test_no_value_is_dropped(raysr_command):
    printed = raysr_command("eval", "missing", "--hr", "a", "--hr=b", status=2)
    assert "error: --hr is given 2 times but takes one value" in printed.err


def test_lists_and_flags_may_repeat(raysr_command):
    printed = raysr_command(
        "eval", "x", "y", "--hr", "a", "--trust", "a:B", "--trust", "c:D", "--json", "--json", status=2
    )
    assert "takes one value" not in printed.err


def test_every_command_does_so():
    def leaves(command):
        children = getattr(command, "commands", {}).values()
        return [leaf for child in children for leaf in leaves(child)] or [command]

    assert {type(command) for command in leaves(typer.main.get_command(app))} == {RefusingRepeats}
