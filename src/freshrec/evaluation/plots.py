"""Plots as inline SVG and HTML. Colours and fonts come from the page's style."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from freshrec.serving.monitoring.intervals import Estimate

WIDTH, HEIGHT = 520, 300


class Bar(NamedTuple):
    label: str
    style: str
    estimate: Estimate


class Curve(NamedTuple):
    style: str
    points: list[tuple[float, Estimate]]


class Axis(NamedTuple):
    """An axis from zero to the last of `ticks`, drawn from `start` to `end`."""

    ticks: list[float]
    start: float
    end: float

    def at(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / self.ticks[-1], 1)


def round_ticks(largest: float) -> list[float]:
    """
    >>> round_ticks(0.37)
    [0.0, 0.1, 0.2, 0.3, 0.4]
    """
    largest = largest or 1.0
    power = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(size * power for size in (1, 2, 5, 10) if largest <= 5.001 * size * power)
    return [round(step * count, 12) for count in range(math.ceil(largest / step - 1e-9) + 1)]


def bars(title: str, entries: Sequence[Bar]) -> str:
    """Bars are HTML, so that their labels wrap and keep their size on a narrow screen."""
    x = Axis(round_ticks(max(_span(entry.estimate)[2] for entry in entries)), 0, 100)
    rows = []
    for label, style, estimate in entries:
        low, value, high = (max(x.at(each), 0) for each in _span(estimate))
        marks = f'<i class="bar" style="width:{value}%"></i><i style="left:{low}%;width:{high - low:.1f}%"></i>'
        rows.append(f'<span class="{style}">{escape(label)}</span><div class="track {style}">{marks}</div>')
    ticks = "".join(f'<small style="left:{x.at(tick)}%">{tick:g}</small>' for tick in x.ticks)
    grid = f'style="--step:{x.at(x.ticks[1])}%" role="img" aria-label="{escape(title)}"'
    return _figure(
        title, f'<div class="bars" {grid}>{"".join(rows)}<span></span><div class="ticks">{ticks}</div></div>'
    )


def curves(title: str, series: Sequence[Curve], x_title: str, labels: Sequence[str] = ()) -> str:
    """Draws curves. With `labels`, x counts them from 0.5; without, the axes share a scale and have a diagonal."""
    points = [point for curve in series for point in curve.points]
    largest = max(max(_span(estimate)[2], 0 if labels else place) for place, estimate in points)
    y = Axis(round_ticks(largest), HEIGHT - 46, 10)
    x = Axis([len(labels)] if labels else y.ticks, 58, WIDTH - 24)
    marks = [(place + 0.5, label) for place, label in enumerate(labels)] or [(tick, f"{tick:g}") for tick in x.ticks]
    parts = [_line(x.start, y.at(tick), x.end, y.at(tick), "grid") for tick in y.ticks]
    parts += [_text(x.start - 8, y.at(tick) + 4, f"{tick:g}", "end") for tick in y.ticks]
    parts += [_text(x.at(place), y.start + 18, label) for place, label in marks]
    parts.append(_text((x.start + x.end) / 2, HEIGHT - 6, x_title))
    if not labels:
        parts.append(_line(x.start, y.start, x.end, y.end, "diagonal"))
    for style, own in series:
        lows, values, highs = (
            [f"{x.at(place)},{y.at(_span(estimate)[which])}" for place, estimate in own] for which in range(3)
        )
        parts.append(f'<polygon class="{style} band" points="{" ".join(lows + highs[::-1])}"/>')
        parts.append(f'<polyline class="{style}" points="{" ".join(values)}"/>')
        parts += [f'<circle class="{style}" cx="{x.at(at)}" cy="{y.at(_span(each)[1])}" r="3.5"/>' for at, each in own]
    return _svg(title, HEIGHT, parts)


def _span(estimate: Estimate) -> tuple[float, float, float]:
    value, low, high = estimate["value"] or 0.0, estimate["low"], estimate["high"]
    return (value, value, value) if low is None or high is None else (low, value, high)


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(text)}</text>'


def _svg(title: str, height: int, parts: list[str]) -> str:
    svg = f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return _figure(title, svg)


def _figure(title: str, plot: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{plot}</figure>"
