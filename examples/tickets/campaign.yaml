# A task for each row of a spreadsheet. Each row brings a check that shows its fault.
name: tickets
tasks: { file: tickets.csv }
instruction: |
  Fix the ticket {{ id }}: {{ summary }}

  {{ description }}
sandbox: { image: "python:3.13" }
baseline: python3 -m unittest -q
verify: python3 -m unittest -q
budget: { run_tokens: 200000, campaign_tokens: 2000000 }
