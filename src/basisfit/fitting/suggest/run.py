"""From a table and a response to a ranking."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.core.cached import cached_property
from basisfit.core.progress import Progress
from basisfit.core.record import record
from basisfit.data.table import Table, distinct_names, listed
from basisfit.errors import BasisfitError, warn
from basisfit.fitted import Fit
from basisfit.fitting.compare import Comparison, Entry, ranked
from basisfit.fitting.fit import fit
from basisfit.fitting.request import Request, request, split_options
from basisfit.fitting.suggest.candidates import Candidate, candidates, is_wide
from basisfit.fitting.suggest.columns import Sorted, given_values, share_explained, sorted_out
from basisfit.fitting.suggest.ties import HeldOut, simplest_first
from basisfit.io import open_table
from basisfit.loop.job import Job
from basisfit.model.binding import is_text, mentioned
from basisfit.present.tables import sentence
from basisfit.result.records import TermRecord

#: With fewer rows every model is fitted to all of them. Beside very many inputs the second number will do.
LEAST_RACED_ROWS, LEAST_WIDE_ROWS = 50, 20
#: An input gives the response away if it alone explains this share, on at least so many rows.
GIVEAWAY, LEAST_GIVEAWAY_ROWS = 0.99, 15
#: A model that gives a warning must cut the error of the best that gives none to this share.
FAR_BETTER = 0.8
LEAST_CYCLES = 2
#: A cycle is worth validating if it lowers AIC by the first and its p-value is under the second.
CYCLE_GAIN, CYCLE_PVALUE = 6.0, 0.2


@record
class Question:
    """What `suggest` was asked."""

    table: Table
    y: Any
    options: Mapping[str, Any]
    #: As in a model, and whether it was taken for want of a word from the user.
    response: str
    assumed: bool
    columns: Sorted

    @staticmethod
    def of(data: Any, y: Any, options: Mapping[str, Any]) -> "Question":
        reading = split_options(options)[0]
        table = open_table(data, expected=mentioned([], y, options.get("weights"), options.get("sigma")))
        if assumed := y is None:
            y = _last_column(table, reading)
        everything = request(".", table, y, alone=False, **reading).formula
        columns, response = sorted_out(table, everything.columns), str(everything.response)
        if not columns.inputs:
            name, reason = next(iter(columns.unused.items()))
            raise BasisfitError(
                f"no column can explain {response}: {name} {reason}. Give a model, such as 'y ~ poly(x)'."
            )
        return Question(table, y, options, response, assumed, columns)

    def notes(self, option: str) -> list[str]:
        """What was assumed. `option` is how the user names a response."""
        notes = [
            f"took the last column, {self.response}, for the response; {option} names another"
        ] * self.assumed
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.columns.unused.items():
            by_reason.setdefault(reason, []).append(name)
        return notes + [
            f"left out {listed(names)}, {'each of ' * (len(names) > 1)}which {reason}"
            for reason, names in by_reason.items()
        ]

    def giveaways(self) -> list[str]:
        """Of each input that alone all but determines the response, beside others that are then of no use."""
        if len(self.columns.inputs) < 2 or self.columns.rows < LEAST_GIVEAWAY_ROWS:
            return []
        sample, keys = self._whole.survey.sample, self._whole.rows.recipe.inputs
        return [
            f"{x.name} alone gives {self.response} away. If it is worked out from {self.response}, or is not known "
            "when you predict, leave it out of the data."
            for key, x in keys.items()
            if x.name and key not in self._whole.rows.recipe.for_noise and sample.size >= LEAST_GIVEAWAY_ROWS
            if share_explained(sample.values[key], sample.y) > GIVEAWAY
        ]

    def answered(self, notes: Sequence[str] = ()) -> Comparison:
        """The ranking, with these notes. The warnings are those of the best fit."""
        inputs, rows = self.columns.inputs, self.columns.rows
        many = len(inputs) > 2 or sum(x.curved for x in inputs) > 1
        raced = many and rows >= (LEAST_WIDE_ROWS if is_wide(inputs, rows) else LEAST_RACED_ROWS)
        discrete = self._whole.family is not None and self._whole.family.discrete
        tried = candidates(inputs, self._whole.survey.n if raced else rows, raced, discrete)
        names = distinct_names(each.name for each in tried)[0]
        tried = [each._replace(name=name) for each, name in zip(tried, names, strict=True)]
        entries, best = self._raced(tried) if raced else self._compared(tried)
        ranking, first = Comparison([replace(entry, warnings=[]) for entry in entries]), entries[0]
        said = [*map(sentence, notes), *ranking.notes]
        if (least := min(entries, key=lambda entry: entry.loo)).loo < first.loo * (1 - 1e-6):
            said.append(f"{first.name} ties with {least.name} within the error of loo, and is simpler.")
        if best is first.fit:
            for message in first.warnings:
                warn(message)
        else:
            said.append(f"The first was then fitted to all {best.n:,} rows.")
        ranking.fits[first.name], ranking.notes = best, tuple(said)
        return ranking

    def _request(self, side: str) -> Request:
        return request(side, self.table, self.y, alone=False, **split_options(self.options)[0])

    @cached_property
    def _whole(self) -> Job:
        """A job that reads all that any candidate does."""
        curved = [x for x in self.columns.inputs if x.curved]
        logarithms = [f"log({x.text})" for x in curved if len(curved) == 1 and x.positive]
        _, options, progress = split_options(self.options)
        return self._request(" + ".join([*(x.text for x in self.columns.inputs), *logarithms])).surveyed(
            options, progress
        )

    def _compared(self, tried: list[Candidate]) -> tuple[Sequence[Entry], Fit]:
        """The ranking, and the first model's fit to all the rows that it can use."""
        sides = {each.name: each.side for each in tried}
        entries = [
            entry
            for entry in ranked(sides, self.table, self.y, shortlist=_hopeful, **self.options)
            if entry.fit
        ]
        # A model that failed or is in doubt was our own idea, so the user hears of it only if it is far better.
        sure = [entry for entry in entries if not entry.warnings]
        # What all but the constant are warned of, such as a level without events, is the data's doing.
        alone = all(not entry.fit.terms for entry in sure if entry.fit) and len(entries) > 2
        to_beat = (1 if alone else FAR_BETTER) * min((entry.loo for entry in sure), default=math.inf)
        entries = [entry for entry in entries if not entry.warnings or entry.loo < to_beat] or entries
        assert entries[0].fit is not None
        entries = simplest_first(entries, HeldOut(entries[0].fit.n, entries[0].fit.n))
        best = entries[0].fit
        return entries, best if best and not best.facts.incomplete else self._fit(sides[entries[0].name])

    def _raced(self, tried: list[Candidate]) -> tuple[Sequence[Entry], Fit]:
        from basisfit.fitting.suggest.race import MOST_HEATS, Race

        progress = Progress.start(self.options.get("progress"))
        with progress.stage("Trying models", len(tried) * MOST_HEATS) as advance:
            race = Race(self._whole, self.columns.inputs, self._request, tried)
            runners = race.ranked(advance)
        runners = [runner for runner in runners if runner.fit and _repeats_enough(runner.fit)] or runners
        while True:
            runners[0].method = f"{race.folds.text}, for as long as a model kept up"
            try:
                return runners, self._fit(race.side_for(runners[0].candidate))
            except BasisfitError:  # The other rows hold something that this model cannot take.
                if not (runners := runners[1:]):
                    raise

    def _fit(self, side: str) -> Fit:
        return fit(side, self.table, self.y, **self.options)


def _last_column(table: Table, reading: Mapping[str, Any]) -> str:
    """Of those that no option names."""
    names = request(".", table, needs_response=False, alone=False, **reading).formula.columns
    if len(names) < 2:
        raise BasisfitError(
            "the table needs two columns, an input and then the response, for models to be tried."
        )
    last = names[-1]
    if table.kind(last) == "time" or (is_text(last, table) and _count_labels(table, last) != 2):
        raise BasisfitError(
            f"the last column, {last}, does not hold numbers or two labels, so it cannot be the response. "
            "Name another, with y= or --response."
        )
    return last


def _count_labels(table: Table, name: str) -> int:
    counts = (len(np.unique(given_values(chunk.columns[0]))) for chunk in table.chunks([(name, "label")]))
    return next((count for count in counts if count > 1), 2)


def _hopeful(entries: list[Entry]) -> list[Entry]:
    """A search for a period is slow to repeat in folds, so a cycle must first look real and beat the rest."""
    fits = [(entry, entry.fit) for entry in entries if entry.fit and _repeats_enough(entry.fit)]
    fits = [(entry, fit) for entry, fit in fits if not any(map(_is_chance_cycle, fit.terms))]
    plain = [entry for entry, fit in fits if all(term.period_stderr is None for term in fit.terms)]
    bar = min((fit.aic for entry, fit in fits if entry in plain), default=math.inf)
    return [entry for entry, fit in fits if entry in plain or not fit.aic >= bar - CYCLE_GAIN] or entries


def _is_chance_cycle(term: TermRecord) -> bool:
    return term.period_stderr is not None and term.pvalue > CYCLE_PVALUE


def _repeats_enough(fit: Fit) -> bool:
    """Waves can imitate any curve over a cycle or two, which is no reason to call it periodic."""
    return all(
        np.ptp(fit.facts.ranges[fit.design.of_term(index).spaces[0].inputs[0]]) >= LEAST_CYCLES * term.period
        for index, term in enumerate(fit.terms)
        if term.period_stderr is not None
    )
