# Bumps a private library, with its lock file, in four languages. Each `must_fail_before` loads the library and asks
# for its version. With an `instruction` too, the agent would mend the repositories that the bump breaks.
name: bump
repos: [repos/api, repos/web, repos/agent, repos/gateway]
sandbox: { env: { VERSION: 1.1.0 } }

profiles:
  - if_file: requirements.txt
    sandbox: { image: "python:3.13" }
    setup: python3 -m venv ~/.local && pip install -r requirements.txt
    script: pip install "acme-lib==$VERSION" && pip freeze > requirements.txt
    must_fail_before: test "$(python3 -c 'import acme_lib; print(acme_lib.VERSION)')" = "$VERSION"
    verify: python3 api.py

  - if_file: package.json
    sandbox: { image: "node:24" }
    setup: npm ci
    script: npm install "@acme/lib@$VERSION"
    must_fail_before: test "$(node -p 'require("@acme/lib").VERSION')" = "$VERSION"
    verify: node index.js

  - if_file: Cargo.toml
    sandbox: { image: "rust:1", env: { CARGO_HOME: /sandbox/home/.cargo } }
    setup: cargo fetch --locked
    script: cargo add "acme-lib@$VERSION" --registry acme && cargo fetch
    must_fail_before: test "$(cargo run --quiet --locked)" = "$VERSION"

  - if_file: go.mod
    sandbox: { image: "golang:1.25", env: { GOPATH: /sandbox/home/go, GONOSUMDB: acme.example } }
    setup: go mod download
    script: go get "acme.example/lib@v$VERSION" && go mod tidy
    must_fail_before: test "$(go run .)" = "$VERSION"
