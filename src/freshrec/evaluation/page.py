"""A report as one HTML file, which loads nothing and runs no script."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from freshrec.evaluation.layout import COMPARISON, MARKS, Cell, Grid, grids
from freshrec.evaluation.next_item import ALL
from freshrec.evaluation.plots import Bar, Curve, bars, curves
from freshrec.evaluation.report import ORDERED, Report, Table

_COLOURS = 6
_AGES = {"1m": "a minute", "1h": "an hour", "1d": "a day"}
_HEADLINES = (ALL, "shown_lists", "click_rate")


def as_html(report: Report, logs: Sequence[str]) -> str:
    sections = grids(report)
    named = ", ".join(logs[:3]) + (f" and {len(logs) - 3:,} more" if len(logs) > 3 else "")
    legend = "".join(f'<li class="{_style(report, name)}">{escape(name)}</li>' for name in report.configs)
    cards = "".join(_cards(report, grid) for grid in sections if grid.key in _HEADLINES)
    notes = "".join(f"<li>{escape(note)}</li>" for note in report.notes)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>freshrec evaluation</title>
<style>{files("freshrec.evaluation").joinpath("page.css").read_text(encoding="utf-8")}</style>
<header>
<p class="brand">freshrec</p>
<h1>Evaluation</h1>
<p>{report.events:,} events from {escape(named)}. Each case was scored before the models learned from it.
Whiskers, bands and ± are 95% intervals by user, and differences are paired.</p>
<ul class="legend">{legend}<li class="baseline">baselines</li></ul>
</header>
<main>
<div class="cards">{cards}</div>
{"".join(_section(report, grid) for grid in sections)}
<ul class="notes">{notes}</ul>
</main>
</html>
"""


def _style(report: Report, name: str) -> str:
    name = name if name in report.configs else name.removesuffix(ORDERED)
    return f"c{report.configs.index(name) % _COLOURS}" if name in report.configs else "baseline"


def _cards(report: Report, grid: Grid) -> str:
    """One card: the first metric of the first config against the first baseline, and of the others against it."""
    gains = {heading.partition(" vs ")[2]: index for index, heading in enumerate(grid.headings)}
    figures = []
    for line in grid.lines:
        if line.label in report.configs and not line.is_part:
            other = grid.lines[0].label if line.label == report.configs[0] else report.configs[0]
            figures.append(
                f'<div class="{_style(report, line.label)}"><b>{line.cells[0].value}</b> {escape(line.label)}'
                f"<p>{_cell(line.cells[gains[other]])} vs {escape(other)}</p></div>"
            )
    return f'<div class="card"><h3>{escape(grid.title)}, {escape(grid.headings[0])}</h3>{"".join(figures)}</div>'


def _section(report: Report, grid: Grid) -> str:
    headings = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in grid.headings)
    rows = "".join(
        f'<tr class="{"part" if line.is_part else "whole"}"><th scope="row">{escape(line.label)}</th>'
        + "".join(
            f'<td data-heading="{escape(heading)}">{_cell(cell)}</td>'
            for heading, cell in zip(grid.headings, line.cells, strict=True)
        )
        + "</tr>"
        for line in grid.lines
    )
    return (
        f"<section><h2>{escape(grid.title)} <small>{grid.size}</small></h2><p>{escape(grid.about)}</p>"
        f'<div class="plots">{_plots(report, grid)}</div>'
        f'<div class="scroll" tabindex="0"><table><thead><tr><td></td>{headings}</tr></thead>'
        f"<tbody>{rows}</tbody></table></div></section>\n"
    )


def _cell(cell: Cell) -> str:
    mark = f' <span class="{cell.verdict}">{MARKS[cell.verdict]}</span>' if cell.verdict in MARKS else ""
    return f"{cell.value} <small>{cell.margin}</small>{mark}" if cell.value else ""


def _plots(report: Report, grid: Grid) -> str:
    if grid.key in ("variants", COMPARISON):
        return ""
    if grid.key == "click_rate":
        series = [
            Curve(_style(report, name), [(each.predicted, each.observed) for each in bins])
            for name, bins in report.calibration.items()
        ]
        return curves("Calibration: the click rate observed in each tenth", series, "predicted click rate")
    table = report.next_item.get(grid.key) or getattr(report, grid.key)
    plot = _by_age if grid.key == "staleness" else _by_system
    return "".join(
        plot(report, table, metric, title)
        for metric, title in zip(table.rows[0].metrics, grid.headings[:2], strict=False)
    )


def _by_system(report: Report, table: Table, metric: str, title: str) -> str:
    entries = [
        Bar(row.part or row.name, _style(report, row.name) + " part" * bool(row.part), row.metrics[metric])
        for row in table.rows
    ]
    return bars(title, entries)


def _by_age(report: Report, table: Table, metric: str, title: str) -> str:
    ages = list(dict.fromkeys(row.part or "" for row in table.rows))
    series = [
        Curve(
            _style(report, name),
            [(ages.index(row.part or "") + 0.5, row.metrics[metric]) for row in table.rows if row.name == name],
        )
        for name in report.configs
    ]
    return curves(title, series, "age of the state", [_AGES.get(age, age) for age in ages])
