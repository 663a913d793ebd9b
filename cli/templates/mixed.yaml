# Run it with `muster run campaign.yaml --model provider/name`. Try `--limit 3` first.
name: my-change

# What the agent is asked to do in each repository.
instruction: Upgrade the library acme-lib to version 2, with the lock file, and mend what that breaks.

# Git URLs, paths to local checkouts, or { file: repos.txt }.
repos:
  - ../my-repository

# Exit 1 skips a repository, for no tokens.
only_if: git grep -q acme-lib

# Learn scripts from the first verified patches, and try those before the agent.
learn: true

budget:
  run_tokens: 400000
  campaign_tokens: 5000000

# The first profile whose file exists applies. Packages come from the registries in muster.toml,
# or from a phase's own hosts: { run: npm ci, allow_hosts: [packages.example.com] }.
# Add a check that the change was made, under `must_fail_before`.
profiles:
