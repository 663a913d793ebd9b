  - if_file: Cargo.toml
    sandbox: { image: "rust:1", memory: 8GiB, env: { CARGO_HOME: /sandbox/home/.cargo } }
    setup: if test -f Cargo.lock; then cargo fetch --locked; else cargo fetch; fi
    baseline: cargo test --offline
    verify: cargo test --offline
