# Run it with `muster run campaign.yaml --model provider/name`. Try `--limit 3` first.
name: my-change

# What the agent is asked to do in each repository.
instruction: Replace datetime.utcnow() with timezone-aware calls. Keep behaviour.

# Git URLs, paths to local checkouts, or { file: repos.txt }.
repos:
  - ../my-repository

# Commands run in this image. It has no network, but for `allow_hosts` and the registries in muster.toml.
sandbox:
  image: "python:3.13"

# Exit 1 skips a repository, for no tokens.
only_if: git grep -q utcnow -- '*.py'

# A task succeeds only if each of these passes on a clean checkout with the patch applied.
verify:
  - git grep -q utcnow -- '*.py'; test $? = 1
  - python3 -m compileall -q .

# Learn scripts from the first verified patches, and try those before the agent.
learn: true

budget:
  run_tokens: 400000
  campaign_tokens: 5000000
  # campaign_usd: 20
