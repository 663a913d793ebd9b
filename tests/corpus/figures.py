"""The figures of one run of the learning benchmark, from its summary.json."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

Record = dict[str, Any]
ENDED = ("success", "failed", "timeout", "blocked", "skipped")


def moment(timestamp: str | None) -> float:
    """What has not finished comes last."""
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else float("inf")


def tokens(task: Record) -> int:
    return int(task["tokens_all_runs"])


def verified(tasks: list[Record]) -> list[Record]:
    return [task for task in tasks if task["status"] == "success" and task["verified"]]


class Run:
    def __init__(self, folder: Path) -> None:
        summary = json.loads((folder / "out/summary.json").read_text())
        learning = summary["campaign"].get("learning") or {}
        self.played = (folder / "played.txt").read_text().strip()
        self.total: int = summary["campaign"]["tokens"]["total"]
        self.recipes: list[Record] = learning.get("recipes", [])
        self.distillings: list[Record] = learning.get("distillings", [])
        # A task that fails, or is skipped for any other reason, counts against the verified share.
        applicable = (task for task in summary["tasks"] if task.get("reason") != "not_applicable")
        self.tasks: list[Record] = sorted(applicable, key=lambda task: moment(task.get("finished_at")))
        self.unfinished = sum(task["status"] not in ENDED for task in self.tasks)
        admissions = [moment(recipe["admitted_at"]) for recipe in self.recipes if recipe["admitted_at"]]
        self.first_recipe = min(admissions, default=None)

    def since(self, start: float) -> tuple[list[Record], int]:
        """The tasks that finished after `start`, and the tokens of those and of the distilling that did."""
        tasks = [task for task in self.tasks if moment(task.get("finished_at")) > start]
        distilled = sum(run["tokens"] for run in self.distillings if moment(run["finished_at"]) > start)
        return tasks, sum(map(tokens, tasks)) + distilled

    def cumulative(self) -> list[int]:
        """Tokens after 0, 1, 2... repositories. Distilling is charged to the next repository that finishes."""
        points = [0]
        spent = 0
        for task in self.tasks:
            spent += tokens(task)
            now = moment(task.get("finished_at"))
            points.append(spent + sum(run["tokens"] for run in self.distillings if moment(run["finished_at"]) <= now))
        if self.tasks:
            points[-1] = self.total
        return points
