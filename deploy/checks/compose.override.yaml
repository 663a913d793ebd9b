# Laid over deploy/compose/compose.yaml by the check: a model and a git host on the fleet's own network.
services:
  model:
    image: muster-python:local
    init: true
    command: [python3, /model.py, 0.0.0.0, "8000"]
    env_file: [worker.env]
    volumes: ["../checks/model.py:/model.py:ro,z"]
  git:
    image: muster-python:local
    init: true
    command: [git, -c, safe.directory=*, daemon, --export-all, --base-path=/repos]
    volumes: ["../../repos:/repos:ro,z"]
