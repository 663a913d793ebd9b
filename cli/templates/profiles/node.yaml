  - if_file: package.json
    sandbox: { image: "node:24", memory: 4GiB }
    setup: if test -f package-lock.json; then npm ci; else npm install --no-package-lock; fi
    baseline: npm test
    verify: npm test
