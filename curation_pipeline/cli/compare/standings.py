"""The result of `curation compare`, as text to read and as rows of a CSV file.

A *figure* is a measured number, such as a scorer's accuracy or a generator's mean score. A *lead* is the difference
between two contenders' figures.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

CSV_COLUMNS = ("aspect", "measure", "name", "against", "value", "low", "high", "n")
_MAX_CONTENDERS_TO_PRINT_ALL_PAIRS = 4


class Estimate(NamedTuple):
    """A figure with its 95% interval.

    Attributes:
        value: None if the figure is undefined.
        low: None, like `high`, if there is too little data for an interval.
        n: How many rows, images or prompts it rests on.
        remark: Words to print after it.
    """

    value: float | None
    low: float | None
    high: float | None
    n: int
    remark: str = ""

    def text(self, *, with_sign: bool = False) -> str:
        """Returns the value and its interval, as in "0.712 (0.650 to 0.774)". `with_sign` puts + before positives."""
        if self.value is None:
            return "undefined"
        number_format = "+z.3f" if with_sign else "z.3f"
        if self.low is None:
            return f"{self.value:{number_format}} (too few for an interval)"
        return f"{self.value:{number_format}} ({self.low:{number_format}} to {self.high:{number_format}})"


@dataclass(frozen=True)
class Standings:
    """One ranking of the contenders, which are scorers or generators.

    Attributes:
        aspect: What was judged, such as quality.
        measure: What they are ranked by.
        title: The ranking's first line.
        figures: By the contender's name, with the best first.
        leads: For every pair of names, with the better one first, how far it is ahead.
        notes: Sentences to print below.
    """

    aspect: str
    measure: str
    title: str
    figures: Mapping[str, Estimate]
    leads: Mapping[tuple[str, str], Estimate]
    notes: Sequence[str] = ()

    @property
    def prints_all_pairs(self) -> bool:
        """Whether every lead is printed. With many contenders, only that of each over the next is."""
        return len(self.figures) <= _MAX_CONTENDERS_TO_PRINT_ALL_PAIRS

    def lines(self) -> Iterator[str]:
        """Yields the title, a line for each contender, a line for each lead, and the notes."""
        yield self.title
        name_width = max(len(name) for name in self.figures)
        for name, figure in self.figures.items():
            yield f"  {name:{name_width}}  {figure.text()}  {figure.remark}".rstrip()
        pairs: Iterable[tuple[str, str]] = self.leads if self.prints_all_pairs else pairwise(self.figures)
        for ahead, behind in pairs:
            lead = self.leads[ahead, behind]
            remark = f", {lead.remark}" if lead.remark else ""
            yield f"  {_conclusion(lead)}: {ahead} against {behind}, {lead.text(with_sign=True)}{remark}."
        for note in self.notes:
            yield f"  {note}"

    def csv_rows(self) -> Iterator[dict[str, Any]]:
        """Yields a row for each figure, whose `against` is None, and then one for each lead."""
        for name, figure in self.figures.items():
            yield self._csv_row(name, None, figure)
        for (ahead, behind), lead in self.leads.items():
            yield self._csv_row(ahead, behind, lead)

    def _csv_row(self, name: str, against: str | None, estimate: Estimate) -> dict[str, Any]:
        values = (self.aspect, self.measure, name, against, estimate.value, estimate.low, estimate.high, estimate.n)
        return dict(zip(CSV_COLUMNS, values, strict=True))


@dataclass
class Comparison:
    """All that one `curation compare` finds: its rankings, and the notes that concern them all."""

    standings: list[Standings] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        """Returns a paragraph for each ranking, and a last one with the notes, each said once."""
        notes = list(dict.fromkeys(self.notes))
        if not all(standings.prints_all_pairs for standings in self.standings):
            notes.append("Each is set against the next; --output has every pair.")
        about_intervals = "In brackets are 95% intervals."
        if sum(len(standings.leads) for standings in self.standings) > 1:
            about_intervals += " Between equals, about one comparison in twenty looks clear by chance."
        paragraphs = ["\n".join(standings.lines()) for standings in self.standings]
        paragraphs.append("\n".join([*notes, about_intervals]))
        return "\n\n".join(paragraphs)

    def csv_rows(self) -> Iterator[dict[str, Any]]:
        """Yields every figure and every lead of every ranking, under the keys `CSV_COLUMNS`."""
        for standings in self.standings:
            yield from standings.csv_rows()


def _conclusion(lead: Estimate) -> str:
    if lead.low is None:
        return "Cannot tell"
    if lead.low > 0:
        return "Clearly ahead"
    return "No clear difference"
