"""Refusing an option that takes one value and is given several times."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from raysr.errors import InputError


class RefusingRepeats(TyperCommand):
    """A command that never drops an option's earlier values. Typer would keep the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise InputError(
                    f"{max(option.opts, key=len)} is given {count} times but takes one value. "
                    "Keep one, or run the command once for each."
                )
        return super().parse_args(ctx, args)
