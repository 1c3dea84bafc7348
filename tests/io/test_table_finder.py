"""Seeded properties: any text is read or refused, and a table survives any way of saving it."""

import contextlib
import random

import pytest
from reading import contents, values

from basisfit.errors import BasisfitError
from basisfit.io import open_table

TOKENS = [
    *',,,;;\t\t  |\n\n\n\n\r""#%.-:',
    *("\r\n", "\0", "\ufeff", "\x1f", "\u2028", "// ", "```", "x", "y", "é", "温度", "Total", "[s]", "true"),
    *(
        "1",
        "2",
        "0.5",
        "1,5",
        "1.234",
        "1e999",
        "٣",
        "NA",
        "#N/A",
        "2024-03-01",
        "1/2/24",
        "10:30",
        "Z",
        "+99",
    ),
]


def test_any_text_is_read_or_refused(saved):
    rng = random.Random(5)
    readable = 0
    for _ in range(300):
        path = saved("".join(rng.choices(TOKENS, k=rng.randint(0, 40))))
        with contextlib.suppress(BasisfitError):
            table = open_table(path)
            lengths = {len(values(table, name, "label")) for name in table.names}
            assert lengths == {table.rows}
            contents(table)
            readable += 1
    assert readable > 50


@pytest.mark.parametrize("seed", range(3))
def test_a_table_survives_any_way_of_saving_it(saved, seed):
    rng = random.Random(seed)
    for _ in range(70):
        separator = rng.choice([",", ", ", ";", "; ", "\t", "\t\t", " ", "    ", "|"])
        decimal = "." if "," in separator else rng.choice(".,")
        rows = rng.choice([3, 8, 70])
        makers = {
            "dose": lambda: rng.randint(-9999, 9999) / 100,
            "count": lambda: rng.randint(0, 500),
            "site": lambda: rng.choice(["north", "south", "Évry"]),
            "when": lambda: f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
        }
        names = rng.sample(list(makers), rng.randint(2, 4))
        table = {name: [makers[name]() for _ in range(rows)] for name in names}
        quote = rng.choice(["", "", '"'])
        ending = rng.choice(["", "", separator])

        def line(cells, separator=separator, decimal=decimal, quote=quote, ending=ending):
            return (
                separator.join(f"{quote}{str(cell).replace('.', decimal)}{quote}" for cell in cells) + ending
            )

        lines = [line(row) for row in zip(*table.values(), strict=True)]
        if rng.random() < 0.3:
            lines.insert(rng.randint(0, rows), rng.choice(["", "  ", "# paused"]))
        units = [line(["[m]"] * len(names))] if rng.random() < 0.2 else []
        header = rng.choice(["", "", "# ", "#"]) * (not units) + line(names)
        preamble = rng.choice(
            [[], [], ["Field trial, plot 7", ""], ["Device: A-12", "Rate: 2.5 Hz"], ["# log"]]
        )
        text = rng.choice(["\n", "\r\n", "\r"]).join([*preamble, header, *units, *lines, ""])
        for expected in ((), rng.sample(names, 2)):
            assert contents(open_table(saved(text), expected=expected)) == table, text
