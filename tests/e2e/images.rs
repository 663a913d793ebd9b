//! Pulling, from a registry of the test's own.

use muster_testkit::{BUSYBOX, Project, assert_has, server::Recorder};
use serde_json::json;

/// Serves BusyBox with `/nats-server` added, to the user `me` with the password `pw`.
fn registry(project: &Project) -> Recorder {
    project.sh(&format!(
        "c=$(docker create {BUSYBOX} sh); docker export $c > layer; docker rm -v $c; cp $(command -v nats-server) .; tar rf layer nats-server; rm nats-server"
    ));
    let describe = |file: &str, kind: &str| {
        let (digest, size) =
            (project.sh(&format!("sha256sum {file}")), project.path().join(file).metadata().unwrap().len());
        json!({"mediaType": format!("application/vnd.docker.{kind}"), "digest": format!("sha256:{}", &digest[..64]), "size": size})
    };
    let layer = describe("layer", "image.rootfs.diff.tar.gzip");
    let architecture = project.sh("docker version --format '{{.Server.Arch}}'");
    let image = json!({"architecture": architecture.trim(), "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}});
    project.write("config", image.to_string());
    let kind = "application/vnd.docker.distribution.manifest.v2+json";
    let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": describe("config", "container.image.v1+json"), "layers": [layer]});
    let folder = project.path().to_owned();
    Recorder::start(move |request, _| match request.path.rsplit_once('/').unwrap() {
        _ if request.header("authorization") != "Basic bWU6cHc=" => {
            (401, vec![("www-authenticate", "Basic realm=\"test\"".into())], vec![])
        }
        (path, _) if path.ends_with("/manifests") => {
            (200, vec![("content-type", kind.into())], manifest.to_string().into())
        }
        (_, digest) => (
            200,
            vec![],
            std::fs::read(folder.join(if layer["digest"] == digest { "layer" } else { "config" })).unwrap(),
        ),
    })
}

#[test]
fn a_missing_image_is_pulled_with_the_users_login_and_gives_nats_too() {
    let mut project = Project::numbered(3);
    let registry = registry(&project);
    let host = registry.server.address;
    project.campaign(json!({"sandbox": {"image": format!("{host}/work")}, "script": "echo new > a"}));
    let refused = project.run().exits(2);
    assert_has(&refused.stdout, &format!("The image {host}/work could not be pulled"));
    assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 3}));

    project.write(".docker/config.json", json!({"auths": {host.to_string(): {"auth": "bWU6cHc="}}}).to_string());
    project.sh("mkdir bin; ln -s $(command -v git) bin/");
    project.env.insert("PATH".into(), project.path().join("bin").display().to_string());
    project.env.insert("MUSTER_NATS_IMAGE".into(), format!("{host}/nats:2"));
    let run = project.run();
    project.sh(&format!("docker rmi {host}/work:latest {host}/nats:2"));
    assert_has(&run.exits(0).stderr, "Copying nats-server out of the image");
}

#[test]
fn the_nats_server_that_the_demo_unpacked_is_found() {
    let mut project = Project::default();
    project.sh("mkdir -p .cache/muster-tools/bin; ln -s $(command -v nats-server) .cache/muster-tools/bin/");
    project.env.insert("PATH".into(), "/nowhere".into());
    assert_has(&project.muster("doctor").stdout, "ok    nats: ");
}
