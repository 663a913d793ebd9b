"""Judges one run from its results folder and the server's last prompt. Usage: check.py API RESULTS SLOTS.json NOTE"""

import json
import sys
from pathlib import Path


class Failure(Exception):
    pass


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failure(problem)


def check(results: Path, slots: Path, note: str) -> str:
    logs = list(results.glob("runs/*/events.jsonl"))
    require(len(logs) == 1, f"{len(logs)} runs were exported, not one")
    campaign = json.loads((results / "summary.json").read_bytes())["campaign"]
    # A call that costs more than its reservation pauses the campaign, with the cause `overbilled`.
    require(campaign["pause"] is None, f"the campaign paused: {campaign['pause']}")

    events = [json.loads(line) for line in logs[0].read_bytes().splitlines()]
    errors = [event["error"] for event in events if event["event"] == "call_failed"]
    require(not errors, f"calls failed: {errors}")
    steps = [event for event in events if event["event"] in ("replied", "stepped")]
    require(steps, "the server never replied")
    reply = steps[0]["reply"]
    # A call that Muster read out of the reply's text ends as `recovered`.
    require(reply["calls"] and reply["end"] == "complete", f"the reply is no structured tool call: {reply}")
    require([step["event"] for step in steps[:3]] == ["replied", "stepped", "replied"], "no follow-up was answered")
    first, stepped, second = steps[:3]
    result = stepped["results"][0]
    require(not result["failed"] and note in result["text"], f"{reply['calls'][0]} did not read the note: {result}")
    prompt = json.loads(slots.read_bytes())[0]["prompt"]
    require(note in prompt.partition("<|im_start|>tool\n")[2], "the tool's result did not reach the model")
    require(second["reply"]["text"] or second["reply"]["calls"], "the answer to the follow-up is empty")

    charges = [step["settlement"]["charge"] for step in (first, second)]
    require(all(isinstance(charge, dict) for charge in charges), f"a call had no reported usage: {charges}")
    used = [charge["used"] for charge in charges]
    reported = sum(usage["input"] + usage["output"] for usage in used)
    booked = campaign["tokens"]["total"]
    require(booked == reported, f"the server reported {reported} tokens, and the ledger has {booked}")
    tokens = (f"{usage['input']} in ({usage['cached_input']} cached) and {usage['output']} out" for usage in used)
    return f"{reply['calls'][0]['name']} ran; tokens: {', then '.join(tokens)}"


def main(api: str, results: str, slots: str, note: str) -> None:
    try:
        print(f"{api}: ok: {check(Path(results), Path(slots), note)}")
    except Failure as failure:
        print(f"{api}: FAILED: {failure}")
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
