//! Builds the executor as a static binary, for `muster` to embed.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=executor/src");
    println!("cargo::rerun-if-changed=executor/Cargo.toml");
    let variable = |name| env::var(name).expect("cargo sets it");
    let target = variable("TARGET");
    assert!(target.contains("-linux-"), "Muster builds on Linux only: it embeds a program for its Linux sandboxes");
    // Beside the profiles' own folders, so that check, test and release builds share one executor.
    let out = PathBuf::from(variable("OUT_DIR"));
    let folder = out.ancestors().nth(4).unwrap_or(&out).join("sandbox");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--package=muster-executor", "--example=muster-executor", "--profile=executor"])
        .args(["--target", &target, "--target-dir"])
        .arg(&folder)
        // RUSTFLAGS would lose to this variable, which cargo sets, and give a dynamic binary in silence.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo starts");
    assert!(status.success(), "the executor did not build");
    let built = folder.join(target).join("executor/examples/muster-executor");
    std::fs::copy(built, out.join("executor")).expect("the executor was built");
}
