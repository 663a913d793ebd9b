# model.py mends name.txt and nothing else, so a repository that has other.txt too fails.
name: rename
instruction: Replace "old" with "new".
repos: [{ file: repos.txt }]
sandbox: { image: "muster-busybox:local", memory: 256MiB }
only_if: test -f name.txt
verify: grep -q old *.txt; test $? = 1
budget: { campaign_tokens: 5000000, campaign_usd: 5 }
