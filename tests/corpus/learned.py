"""Prints the learning benchmark's figures as Markdown, and writes its plot.

Usage: learned.py FOLDER PLOT. FOLDER holds the runs REFACTOR-learning and REFACTOR-alone.
"""

import statistics
import sys
from pathlib import Path

from figures import Record, Run, moment, tokens, verified
from plot import Panel, svg
from refactors import REFACTORS

NOTES = """\
A figure with ~ is estimated from the sample that ran without learning, with one standard error after ±. The others are
counted over every applicable repository. Tokens include failed tasks, probes, audits and distilling. "After the first
recipe" covers the tasks and the distilling that finished after it was admitted."""


def share(part: int, whole: int) -> str:
    return f"{part / whole:.0%} ({part} of {whole})" if whole else "-"


def each(spent: int, tasks: list[Record]) -> float | None:
    return spent / len(verified(tasks)) if verified(tasks) else None


def number(value: float | None) -> str:
    return "none verified" if value is None else f"{value:,.0f}"


def standard_error(sample: Run, population: int | None) -> str:
    """Of a ratio, from a sample without replacement."""
    size, ratio = len(sample.tasks), each(sample.total, sample.tasks)
    if size < 2 or ratio is None:
        return ""
    residuals = [tokens(task) - ratio * len(verified([task])) for task in sample.tasks]
    left = 1 - size / population if population else 1
    return f" ± {statistics.stdev(residuals) * (left * size) ** 0.5 / len(verified(sample.tasks)):,.0f}"


def column(learning: Run | None, alone: Run | None) -> dict[str, str]:
    cells: dict[str, str] = {}
    costs: dict[str, float | None] = {}
    if learning:
        count, good = len(learning.tasks), verified(learning.tasks)
        makers = [task.get("made_by") for task in good]
        states = [recipe["state"] for recipe in learning.recipes]
        cells["applicable repositories"] = str(count)
        cells["recipes"] = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states))) or "none"
        cells["solved by recipes alone"] = share(makers.count("recipe"), count)
        cells["solved by a recipe and the agent"] = share(makers.count("recipe_and_agent"), count)
        cells["verified, with learning"] = share(len(good), count)
        costs["in all"] = each(learning.total, good)
        if learning.first_recipe is not None:
            tasks, spent = learning.since(learning.first_recipe)
            costs["after the first recipe"] = each(spent, tasks)
        cells |= {f"tokens for each verified, with learning, {when}": number(cost) for when, cost in costs.items()}
    if alone:
        population = len(learning.tasks) if learning else None
        mark = "" if population and len(alone.tasks) >= population else "~"
        base = each(alone.total, alone.tasks)
        cells["verified, without learning"] = mark + share(len(verified(alone.tasks)), len(alone.tasks))
        cells["tokens for each verified, without learning"] = (
            f"~{number(base)}{standard_error(alone, population)}" if mark and base else number(base)
        )
        for when, cost in costs.items():
            if base and cost is not None:
                cells[f"times fewer tokens, {when}"] = f"{mark}{base / cost:.1f}" if cost else "no tokens"
    return cells


def panel(name: str, learning: Run | None, alone: Run | None) -> Panel:
    before = None
    if learning and learning.first_recipe is not None:
        before = sum(moment(task.get("finished_at")) <= learning.first_recipe for task in learning.tasks)
    return Panel(name, learning.cumulative() if learning else [], alone.cumulative() if alone else [], before)


def main(folder: Path, plot: Path) -> int:
    folders = (folder / f"{name}-{way}" for name in REFACTORS for way in ("learning", "alone"))
    runs = {run.name: Run(run) for run in folders if (run / "out/summary.json").exists()}
    pairs = {name: (runs.get(f"{name}-learning"), runs.get(f"{name}-alone")) for name in REFACTORS}
    columns = {name: column(*pair) for name, pair in pairs.items() if any(pair)}
    if not columns:
        print(f"{folder} holds no results. Run `learn` first.", file=sys.stderr)
        return 2
    rows = dict.fromkeys(row for cells in sorted(columns.values(), key=len, reverse=True) for row in cells)
    print(f"| | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {row} | {' | '.join(cells.get(row, '-') for cells in columns.values())} |")
    print(f"\n{NOTES}\n")
    for played in dict.fromkeys(run.played for run in runs.values()):
        print(f"- {', '.join(name for name, run in runs.items() if run.played == played)}: {played}")
    for name, run in runs.items():
        if run.unfinished:
            print(f"- {name} is not complete: {run.unfinished} of its tasks have not ended.")
    plot.write_text(svg([panel(name, *pairs[name]) for name in columns]))
    print(f"Plot: {plot}", file=sys.stderr)
    return int(any(run.unfinished for run in runs.values()))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
