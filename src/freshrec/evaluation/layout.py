"""A report as titled grids of text, which the terminal and the page both show."""

from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from freshrec.evaluation.next_item import ALL, NEW_ITEM_FEEDBACK, NEW_ITEMS, NEW_USERS, REPEATS
from freshrec.evaluation.report import LIST_DEPTH, LIVE, ORDERED, Report, Row, Table
from freshrec.serving.monitoring.intervals import Estimate, verdict

MARKS = {"win": "better", "loss": "worse"}
_BREAKOUTS = {
    ALL: ("Next item", "Items new to their user, out of the whole catalogue. Each channel is also scored alone."),
    NEW_USERS: ("New users", "The user had no history."),
    NEW_ITEMS: ("New items", f"The item had had feedback fewer than {NEW_ITEM_FEEDBACK} times."),
    REPEATS: ("Repeats", "Items that the user had taken before, with seen items let back into the list."),
}
_STALENESS = "Stale state", "The same baskets, answered from models and histories as they stood that long before."
_SHOWN_LISTS = "Shown lists", "Each list is ranked shuffled, and then as ordered. Lists with no click are left out."
_CLICK_RATE = "Click rate", "Predicted for each impression at its real position. A lower log loss is better."
_EARNINGS = "Conversions and value", "What followed the items that each list got right. The largest totals are capped."
COMPARISON = "comparison"  # the key of the grid that sets the configs side by side
_NOT_COMPARED = ("predicted", "coverage")  # more of these is neither better nor worse
_EXPERIMENT = "What users did with the lists that the log shows. The intervals hold under repeated looks."
# An experiment's rates, each with its heading and the first word of its difference's.
_BY_IMPRESSION = {"click_rate": ("click rate", "clicks"), "purchase_rate": ("purchase rate", "purchases")}
_BY_USER = {"conversion_rate": ("conversion rate", "conversions"), "value_per_user": ("value a user", "value")}


class Cell(NamedTuple):
    value: str = ""
    margin: str = ""
    verdict: str = ""  # of a difference: win, loss or unclear


class Line(NamedTuple):
    label: str
    is_part: bool
    cells: list[Cell]


class Grid(NamedTuple):
    key: str  # a breakout, or a field of the report
    title: str
    about: str
    size: str
    headings: list[str]
    lines: list[Line]


def grids(report: Report) -> list[Grid]:
    sections = [(key, _BREAKOUTS[key], table, "baskets", report.n) for key, table in report.next_item.items()] + [
        ("earnings", _EARNINGS, report.earnings, "users", 0),
        ("staleness", _STALENESS, report.staleness, "baskets", report.n),
        ("shown_lists", _SHOWN_LISTS, report.shown_lists, "lists", LIST_DEPTH),
        ("click_rate", _CLICK_RATE, report.click_rate, "impressions", 0),
    ]
    found = [_grid(key, *words, table, unit, n) for key, words, table, unit, n in sections if table]
    if len(report.configs) > 1:
        compared = [(key, words[0], table, n) for key, words, table, _, n in sections if table and key != "staleness"]
        found.insert(0, _comparison(report.configs, compared))
    for name, group in groupby(report.variants, itemgetter("experiment")):
        rows = list(group)
        found.append(_experiment(name, rows, _BY_IMPRESSION, "impressions"))
        if any(row["conversions"] or row["value"] for row in rows):
            found.append(_experiment(name, rows, _BY_USER, "users"))
    return sorted(found, key=lambda grid: grid.key in (NEW_USERS, NEW_ITEMS, REPEATS))


def _comparison(configs: list[str], tables: list[tuple[str, str, Table, int]]) -> Grid:
    """A line for each metric, with each config's figure and its paired difference from the first config."""
    first, lines = configs[0], []
    for key, title, table, n in tables:
        rows, names = {row.name: row for row in table.rows if row.part is None}, _metric_names(key, n)
        for suffix in ("", ORDERED) if first + ORDERED in rows else ("",):
            base, *others = (rows[config + suffix] for config in configs)
            for metric in [metric for metric in base.metrics if metric not in _NOT_COMPARED]:
                if key in (NEW_USERS, NEW_ITEMS, REPEATS) and metric != "hr":
                    continue
                cells = [cell(base.metrics[metric])]
                for row in others:
                    cells += [cell(row.metrics[metric]), _gain(row, first, metric)]
                lines.append(Line(f"{title}{suffix}: {names.get(metric, metric)}", False, cells))
    headings = [first, *(heading for config in configs[1:] for heading in (config, "difference"))]
    about = f"Each config against {first}, on the same cases. A difference is marked if its interval excludes zero."
    return Grid(COMPARISON, "Configs compared", about, f"{len(configs)} configs", headings, lines)


def _metric_names(key: str, n: int) -> dict[str, str]:
    names = {"hr": f"HR@{n}", "mrr": f"MRR@{n}", "ndcg": f"NDCG@{n}", "auc": "AUC", "log_loss": "log loss"}
    names |= {"mrr": "MRR"} if key == "shown_lists" else {}  # of the whole list
    return names | {metric: heading for metric, (heading, _) in _BY_USER.items()}


def _grid(key: str, title: str, about: str, table: Table, unit: str, n: int) -> Grid:
    """Differences are shown for the first metric."""
    names, metrics = _metric_names(key, n), list(table.rows[0].metrics)
    baselines = list(dict.fromkeys(baseline for row in table.rows for baseline in row.differences))
    headings = [names.get(metric, metric) for metric in metrics]
    lines = [
        Line(
            f"{row.name}, {row.part}" if row.part == LIVE else row.part or row.name,
            row.part not in (None, LIVE),
            [cell(row.metrics[metric]) for metric in metrics]
            + [_gain(row, baseline, metrics[0]) for baseline in baselines],
        )
        for row in table.rows
    ]
    headings += [f"{headings[0].partition('@')[0]} vs {baseline}" for baseline in baselines]
    return Grid(key, title, about, f"{table.cases:,} {unit}", headings, lines)


def _experiment(name: str | None, rows: list[dict[str, Any]], rates: dict[str, tuple[str, str]], unit: str) -> Grid:
    lines = []
    for row in rows:
        gains = [row[f"{rate}_difference"] for rate in rates]
        cells = [cell(row[rate]) for rate in rates]
        cells += [cell(gain, "+")._replace(verdict=gain["verdict"]) if gain else Cell() for gain in gains]
        lines.append(Line(row["variant"], False, cells))
    size = f"{sum(row[unit] for row in rows):,} {unit}"
    if rows[0]["sample_ratio_mismatch"]:
        size += ", sample ratio mismatch"
    headings = [heading for heading, _ in rates.values()] + [f"{word} vs first" for _, word in rates.values()]
    return Grid("variants", f"Experiment {name}" if name else "Other variants", _EXPERIMENT, size, headings, lines)


def cell(estimate: Estimate, sign: str = "") -> Cell:
    value, high = estimate["value"], estimate["high"]
    if value is None:
        return Cell("n/a")
    return Cell(f"{value:{sign}.4f}", "" if high is None else f"±{high - value:.4f}")


def _gain(row: Row, baseline: str, metric: str) -> Cell:
    if metric not in row.differences.get(baseline, ()):
        return Cell()
    gain = row.differences[baseline][metric]
    found = verdict(gain)
    lower_wins = {"win": "loss", "loss": "win"} if metric == "log_loss" else {}
    return cell(gain, "+")._replace(verdict=lower_wins.get(found, found))
