"""Declaring a command to Click, with its help in sections."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


def option(flag: str, metavar: str, help: str, **more: Any) -> click.Option:
    return click.Option([flag], metavar=metavar, help=help, **more)


def repeatable(flag: str, metavar: str, help: str) -> click.Option:
    return option(flag, metavar, f"{help} Repeatable.", multiple=True)


class Command(click.Command):
    def __init__(self, sections: Mapping[str, Sequence[click.Option]], **more: Any) -> None:
        super().__init__(**more)
        self.sections = sections
        self.params += [each for section in sections.values() for each in section]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in self.sections.items():
            with formatter.section(title):
                formatter.write_dl([record for each in section if (record := each.get_help_record(ctx))])
