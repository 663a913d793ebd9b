"""Runs mini-swe-agent on each folder under repos/, in its Docker environment. Usage: peer.py URL IMAGE THREADS."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.litellm_model import LitellmModel

URL, IMAGE, THREADS = sys.argv[1:]
PROMPTS = get_config_from_spec("mini.yaml")["agent"]


def solve(repo: Path) -> None:
    # A bind mount is the cheapest way to give it the repository.
    options = ["--rm", "--network=none", "--label=muster.peer", f"--volume={repo.absolute()}:/repo"]
    environment = DockerEnvironment(image=IMAGE, cwd="/repo", run_args=options)
    model = LitellmModel(
        model_name="openai/scripted", model_kwargs={"api_base": URL, "api_key": "none"}, cost_tracking="ignore_errors"
    )
    templates = {key: PROMPTS[key] for key in ("system_template", "instance_template")}
    result = DefaultAgent(model, environment, **templates).run("Append.")
    if "+19" not in result["submission"]:
        raise RuntimeError(f"{repo} was not solved: {result}")
    print(environment.container_id)


with ThreadPoolExecutor(int(THREADS)) as pool:
    list(pool.map(solve, sorted(Path("repos").glob("r*"))))
