"""Runs the queries of the dashboard, the alerts and the autoscaler against a Prometheus that scraped a campaign.

queries.py URL                 every query gives a number, and every selector in them matches a series
queries.py URL PANEL TEXT      the panel with that title shows this now
"""

import json
import math
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models.dashboard import Dashboard

DEPLOY = Path(__file__).resolve().parent.parent
SELECTOR = re.compile(r"\bmuster_\w+(?:\{[^}]*\})?")
WINDOW_SECONDS = 600

Json = dict[str, Any]
Series = list[tuple[dict[str, str], float]]


def lost(given: Any, kept: Any, path: str) -> Iterator[str]:
    """The paths in `given` whose values `kept` lacks."""
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            yield from lost(value, kept.get(key), f"{path}.{key}")
    elif isinstance(given, list) and isinstance(kept, list) and len(given) == len(kept):
        for index, value in enumerate(given):
            yield from lost(value, kept[index], f"{path}[{index}]")
    elif given != kept:
        yield path


def load_panels() -> list[Json]:
    """The SDK drops a key that it does not know in silence, so the dashboard must survive a round trip."""
    register_default_plugins()  # type: ignore[no-untyped-call, unused-ignore]
    given = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    kept = json.loads(json.dumps(Dashboard.from_json(given), cls=JSONEncoder))
    panels = [panel for panel in kept["panels"] if panel["type"] != "row"]
    unknown = [*lost(given, kept, "dashboard"), *(p["type"] for p in panels if not panelcfg_config(p["type"]))]
    if unknown:
        sys.exit(f"Grafana's SDK does not know {unknown}")
    return panels


def ask(url: str, expression: str, *, instant: bool) -> Series:
    """Every sample that is a number: now, or over the window."""
    query = expression.replace("$campaign", ".*").replace("$__rate_interval", "20s")
    now = time.time()
    path, when = ("query", {}) if instant else ("query_range", {"start": now - WINDOW_SECONDS, "end": now, "step": 1})
    with urlopen(f"{url}/api/v1/{path}?{urlencode({'query': query, **when})}", timeout=30) as answer:
        result = json.load(answer)["data"]["result"]
    samples = [(one["metric"], float(value)) for one in result for _, value in one.get("values") or [one["value"]]]
    return [(labels, value) for labels, value in samples if math.isfinite(value)]


def shown(url: str, panel: Json) -> str:
    """What a panel of one instant query shows, without its unit."""
    (target,) = panel["targets"]
    mappings = panel["fieldConfig"]["defaults"].get("mappings", [])
    texts = {number: option["text"] for mapping in mappings for number, option in mapping["options"].items()}
    parts = []
    for labels, value in ask(url, target["expr"], instant=True):
        legend = target.get("legendFormat", "").replace("{{", "{").replace("}}", "}").format_map(labels)
        parts.append(f"{legend} {texts.get(f'{value:g}', f'{value:g}')}".strip())
    return ", ".join(sorted(parts))


def faults(url: str, panels: list[Json]) -> Iterator[str]:
    expressions = []
    for panel in panels:
        for target in panel["targets"]:
            expressions.append(target["expr"])
            samples = ask(url, target["expr"], instant=target.get("instant", False))
            if not samples:
                yield f"the panel {panel['title']!r} is empty: {target['expr']}"
            for label in re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")):
                if any(label not in labels for labels, _ in samples):
                    yield f"the legend of {panel['title']!r} names {label!r}, which its query does not give"

    for trigger in yaml.safe_load((DEPLOY / "kubernetes/scaling.yaml").read_text())["spec"]["triggers"]:
        expressions.append(trigger["metadata"]["query"])
        if not any(value > 0 for _, value in ask(url, expressions[-1], instant=False)):
            yield "the autoscaler's query never asked for a slot"

    for group in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]:
        expressions += [rule["expr"] for rule in group["rules"]]

    # `or`, `unless` and `absent` would hide a misspelt name or label.
    selectors = {selector for expression in expressions for selector in SELECTOR.findall(expression)}
    for selector in sorted(selectors):
        if not ask(url, selector, instant=False):
            yield f"no series matches {selector}"
    print(f"Asked for {len(panels)} panels, and {len(selectors)} selectors of {len(expressions)} queries")


def main(url: str, *expected: str) -> None:
    panels = load_panels()
    if expected:
        title, text = expected
        (found,) = (shown(url, panel) for panel in panels if panel["title"] == title)
        print(f"{title} -> {found}")
        if found != text:
            sys.exit(f"It should show {text!r}")
    elif problems := list(faults(url, panels)):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main(*sys.argv[1:])
