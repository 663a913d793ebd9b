//! Everything that a sandbox may and may not do, as Docker is told it.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType, MountVolumeOptions,
    ResourcesUlimits,
};
use muster_proto::sandbox::Sandbox;

use super::image::Image;

pub const UID: u32 = 10_001;
pub const EXECUTOR: &str = "/muster/executor";
/// Each is a volume that the worker fills.
pub const FOLDERS: [&str; 2] = ["muster", "etc"];

pub fn sandbox(image: &Image, caps: &Sandbox, host_cpus: u64, labels: HashMap<String, String>) -> ContainerCreateBody {
    // Files in a tmpfs count as memory. These sizes sum to `disk`, so full mounts cannot kill the executor.
    let disk = caps.disk().0;
    let (shm, tmp) = (disk / 16, disk / 4);
    let writable =
        |size: u64| format!("rw,exec,nosuid,nodev,size={size},nr_inodes={},mode=1777", (size / 4096).max(64));
    // Left alone, an image's own VOLUME is a writable disk outside every cap.
    let covered = image.volumes.iter().map(|path| (path.clone(), "ro,size=4k".to_owned()));
    let tmpfs = covered.chain([("/sandbox".into(), writable(disk - tmp - shm)), ("/tmp".into(), writable(tmp))]);
    let host = HostConfig {
        auto_remove: Some(true),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(true),
        init: Some(false),
        memory: Some(caps.memory().0 as i64),
        memory_swap: Some(caps.memory().0 as i64),
        nano_cpus: Some((caps.cpus().min(host_cpus as f64) * 1e9) as i64),
        pids_limit: Some(caps.pids().into()),
        ulimits: Some(vec![ResourcesUlimits { name: Some("core".into()), soft: Some(0), hard: Some(0) }]),
        shm_size: Some(shm as i64),
        tmpfs: Some(tmpfs.collect()),
        runtime: caps.runtime.clone(),
        // For port 443, on the sandbox's own loopback.
        sysctls: image.has_mirror.then(|| [("net.ipv4.ip_unprivileged_port_start".into(), "0".into())].into()),
        ..host_config(image, true, &labels)
    };
    ContainerCreateBody {
        user: Some(format!("{UID}:{UID}")),
        hostname: Some("sandbox".into()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        ..body(image, host, labels)
    }
}

/// A container that is never started. Uploads to it fill the image's volumes.
pub fn filler(image: &Image, labels: HashMap<String, String>) -> ContainerCreateBody {
    body(image, host_config(image, false, &labels), labels)
}

fn body(image: &Image, host: HostConfig, labels: HashMap<String, String>) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.id.clone()),
        entrypoint: Some(vec![EXECUTOR.into()]),
        working_dir: Some("/".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        // Halves the time to start. It also leaves /etc/hosts empty, which the /etc volume mends.
        network_disabled: Some(true),
        labels: Some(labels),
        host_config: Some(host),
        ..Default::default()
    }
}

fn host_config(image: &Image, read_only: bool, labels: &HashMap<String, String>) -> HostConfig {
    let mount = |folder: &str| Mount {
        typ: Some(MountType::VOLUME),
        source: Some(image.volume(folder)),
        target: Some(format!("/{folder}")),
        read_only: Some(read_only),
        volume_options: Some(MountVolumeOptions {
            labels: Some(labels.clone()),
            no_copy: Some(read_only),
            ..Default::default()
        }),
        ..Default::default()
    };
    HostConfig {
        network_mode: Some("none".into()),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        mounts: Some(FOLDERS.map(mount).into()),
        ..Default::default()
    }
}
