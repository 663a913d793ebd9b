name: utcnow
files: [codemod.sh]
script: sh /muster/files/codemod.sh
repos: [repos/billing, repos/clock, repos/docs, repos/reports]
sandbox: { image: "python:3.13" }
only_if: git grep -q utcnow -- '*.py'
baseline: python3 -m unittest -q
verify:
  - git grep -q utcnow -- '*.py'; test $? = 1
  - python3 -m unittest -q
