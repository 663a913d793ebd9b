# Asks a question of every repository, and changes nothing. The findings come as Markdown, CSV and SARIF.
name: audit
mode: report
instruction: Find each SQL statement that is built from a variable in place of a bound parameter.
repos: [repos/orders, repos/users, repos/handbook]
sandbox: { image: "python:3.13" }
only_if: git grep -q 'execute(' -- '*.py'
budget: { campaign_tokens: 500000 }
