name: utcnow
instruction: Replace datetime.utcnow() with timezone-aware calls. Keep behaviour.
repos: [repos/billing, repos/clock, repos/docs, repos/reports]
sandbox: { image: "python:3.13" }
only_if: git grep -q utcnow -- '*.py'
baseline: python3 -m unittest -q
verify:
  - git grep -q utcnow -- '*.py'; test $? = 1
  - python3 -m unittest -q
budget: { run_tokens: 100000, campaign_tokens: 300000 }
