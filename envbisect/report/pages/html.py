"""A page as one HTML file, with no script and nothing to fetch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import jinja2

from envbisect import __version__
from envbisect.report.answer import by_label
from envbisect.report.pages.model import Page, Spread
from envbisect.report.pages.text import public

_MOST_TICKS = 5
_TICK_CHOICES = (
    [n / 20 for n in range(10, 41)],
    [0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4],
    [2.0**n for n in range(-10, 11)],
    [10.0**n for n in range(-6, 7)],
)


@dataclass(frozen=True)
class _Scale:
    """Logarithmic, in percent."""

    lowest: float
    highest: float

    @classmethod
    def over(cls, ratios: Iterable[float]) -> "_Scale":
        logarithms = [0.0, *(math.log(ratio) for ratio in ratios if ratio > 0)]
        margin = max(0.05, 0.08 * (max(logarithms) - min(logarithms)))
        return cls(min(logarithms) - margin, max(logarithms) + margin)

    def at(self, ratio: float) -> float:
        share = (math.log(max(ratio, 1e-12)) - self.lowest) / (self.highest - self.lowest)
        return round(100 * min(1.0, max(0.0, share)), 2)

    @property
    def ticks(self) -> list[float]:
        inside = ([tick for tick in ticks if 3 < self.at(tick) < 97] for ticks in _TICK_CHOICES)
        return next((ticks for ticks in inside if len(ticks) <= _MOST_TICKS), [1.0])


def _spread_scale(spreads: Iterable[Spread | None]) -> _Scale:
    """A wide interval may stretch it by half at most."""
    known = [spread for spread in spreads if spread]
    points = [ratio for spread in known for ratio in (spread.mean, *spread.samples)] or [1.0]
    bounds = [bound for spread in known for bound in (spread.low, spread.high) if bound]
    return _Scale.over([*points, *(min(max(bound, min(points) / 1.5), max(points) * 1.5) for bound in bounds)])


def _heat(ratio: float, ratios: Iterable[float | None]) -> int:
    """In percent of the full colour, which a table of near-equal times never reaches."""
    widest = max([math.log(1.5), *(abs(math.log(other)) for other in ratios if other)])
    return round(65 * abs(math.log(ratio)) / widest)


def as_html(page: Page) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: public(value) if type(value) is str else value,
    )
    templates.filters["kind"] = lambda part: type(part).__name__
    helpers = {"scale_over": _Scale.over, "spread_scale": _spread_scale, "heat": _heat, "by_label": by_label}
    return templates.get_template("page.html", globals=helpers).render(page=page, version=__version__)
