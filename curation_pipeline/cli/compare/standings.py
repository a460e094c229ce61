"""The outcome of one comparison, as lines to read and as rows to keep."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

CSV_COLUMNS = ("aspect", "measure", "name", "against", "value", "low", "high", "n")
_MOST_FOR_ALL_PAIRS = 4


class Estimate(NamedTuple):
    """With a 95% interval, where there is enough for one."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    remark: str = ""

    def text(self, sign: str = "") -> str:
        if self.value is None:
            return "undefined"
        interval = "too few for an interval" if self.low is None else f"{self.low:{sign}z.3f} to {self.high:{sign}z.3f}"
        return f"{self.value:{sign}z.3f} ({interval})"


@dataclass(frozen=True)
class Standings:
    """`figures` has the best first. `leads` has every pair, in that order."""

    aspect: str
    measure: str
    title: str
    figures: Mapping[str, Estimate]
    leads: Mapping[tuple[str, str], Estimate]
    notes: Sequence[str] = field(default=())

    def lines(self) -> Iterator[str]:
        yield self.title
        width = max(map(len, self.figures))
        yield from (f"  {name:{width}}  {own.text()}  {own.remark}".rstrip() for name, own in self.figures.items())
        for first, second in self.leads if len(self.figures) <= _MOST_FOR_ALL_PAIRS else pairwise(self.figures):
            lead = self.leads[first, second]
            verdict = "Cannot tell" if lead.low is None else "Clearly ahead" if lead.low > 0 else "No clear difference"
            yield f"  {verdict}: {first} against {second}, {lead.text('+')}{lead.remark and ', '}{lead.remark}."
        yield from (f"  {note}" for note in self.notes)

    def rows(self) -> Iterator[dict[str, Any]]:
        named = [*(((name, None), own) for name, own in self.figures.items()), *self.leads.items()]
        for names, own in named:
            yield dict(zip(CSV_COLUMNS, (self.aspect, self.measure, *names, *own[:4]), strict=True))


@dataclass
class Outcome:
    standings: list[Standings] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        notes = list(dict.fromkeys(self.notes))
        if any(len(own.figures) > _MOST_FOR_ALL_PAIRS for own in self.standings):
            notes.append("Each is set against the next; --output has every pair.")
        several = sum(len(own.leads) for own in self.standings) > 1
        notes.append(
            "In brackets are 95% intervals."
            + " Between equals, about one comparison in twenty looks clear by chance." * several
        )
        return "\n\n".join([*("\n".join(own.lines()) for own in self.standings), "\n".join(notes)])

    def csv_rows(self) -> Iterator[dict[str, Any]]:
        return (row for own in self.standings for row in own.rows())
