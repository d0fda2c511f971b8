"""Telling the user when an option that takes one value is given several times."""

import logging
from collections import Counter
from typing import Any

from typer.core import TyperCommand

log = logging.getLogger(__name__)


class NotingRepeats(TyperCommand):
    """A command that says so when it drops an option's earlier values. Typer keeps the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                log.warning(
                    f"{max(option.opts, key=len)} is given {count} times but takes one value, so only the "
                    f"last is used: {values[str(option.name)]}. Run the command once for each."
                )
        return super().parse_args(ctx, args)
