//! Disk and memory follow the size of the change.

use std::path::PathBuf;

use muster_testkit::{Fleet, Project, assert_has, fleet::Nats, server::free_port, sh, wait_until};
use serde_json::{Value, json};

/// A small file system in memory, at a folder of the project.
struct Disk(PathBuf);

impl Disk {
    fn mount(project: &Project, folder: &str, mib: u32) -> Self {
        project.sh(&format!("mkdir {folder}; mount -t tmpfs -o size={mib}m tmpfs {folder}"));
        Self(project.path().join(folder))
    }

    fn leave_free(&self, kib: u32) {
        sh(&self.0, &format!("rm -f filler; head -c {kib}K /dev/zero > gap; cat /dev/zero >> filler || true; rm gap"));
    }

    fn free_all(&self) {
        sh(&self.0, "rm filler");
    }

    fn used_mib(&self) -> u64 {
        sh(&self.0, "du -sm --exclude filler . | cut -f1").trim().parse().unwrap()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn on_small_disk(repos: &[&str]) -> (Project, Disk) {
    let mut project = Project::with_repos(repos);
    let disk = Disk::mount(&project, "disk", 64);
    project.env.insert("MUSTER_STATE_DIR".into(), "disk/state".into());
    (project, disk)
}

#[test]
fn status_export_and_delete_work_on_a_nearly_full_disk_and_on_a_full_one() {
    let (project, disk) = on_small_disk(&["x", "y"]);
    project.campaign(json!({"script": "seq 200000 > a"}));
    project.run().exits(0);
    let patch = project.patch("x");
    for free_kib in [2048, 0] {
        disk.leave_free(free_kib);
        assert_eq!(project.muster("status c --json").exits(0).json()["campaign"]["counts"], json!({"success": 2}));
        disk.leave_free(free_kib);
        project.sh("rm -r muster-out");
        project.muster("export c").exits(0);
        assert_eq!(project.patch("x"), patch);
    }
    assert_has(&project.run().exits(2).stderr, "disk/state is full");
    disk.leave_free(0);
    project.muster("delete c").exits(0);
    assert_eq!(disk.used_mib(), 2, "the reserve, and a little");
}

#[test]
fn a_disk_that_fills_during_a_run_is_named_and_nothing_is_lost() {
    let (project, disk) = on_small_disk(&["x", "y"]);
    project.repo("z", "echo 900000 > lines");
    project.campaign(json!({"script": "seq $(cat lines || echo 1) > a"}));
    project.muster("run campaign.yaml --repo x").exits(0);
    let first = project.task("x");
    disk.leave_free(3072);
    assert_has(&project.run().exits(2).stderr, "disk/state is full");
    assert_eq!(project.live_tasks()[0]["run_id"], first["run_id"]);

    disk.free_all();
    project.run().exits(0);
    assert_eq!(project.endings(), json!({"x": "success", "y": "success", "z": "success"}));
    assert_eq!(project.task("x"), first);
    assert_eq!(project.in_patched_clone("z", "seq 900000 | cmp - a && echo same"), "same\n");
    project.muster("delete c").exits(0);
    assert_eq!(disk.used_mib(), 2, "the payload that was cut short is gone too");
}

#[test]
fn a_fleet_names_the_full_disk_of_its_nats_and_goes_on_when_there_is_room() {
    let (project, port) = (Project::with_repos(["x"]), free_port());
    let disk = Disk::mount(&project, &format!("nats-{port}"), 16);
    project.campaign(json!({"script": "echo new > a"}));
    let nats = Nats::start(&project, port, "");
    let mut fleet = Fleet::on(project, vec![nats]);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    disk.leave_free(0);
    // The journal's last page still has some room.
    let token = &fleet.project.env["MUSTER_TOKEN"];
    wait_until("it is full", || {
        ["pause", "resume"].iter().any(|it| fleet.http("POST", &format!("/v1/campaigns/c/{it}"), token, None).0 == 507)
    });
    assert_has(&fleet.project.muster("status c").exits(2).stderr, "the disk of NATS is full");

    disk.free_all();
    wait_until("it has room", || fleet.http("GET", "/readyz", "", None).0 == 200);
    fleet.add_worker(1);
    fleet.project.run().exits(0);
    assert_eq!(fleet.project.in_patched_clone("x", "cat a"), "new\n");
}

/// Leaves `word` in a small patch, a large one, a failure's detail, a large spec and a large request.
fn campaign_with(project: &Project, name: &str, word: &str) {
    project.write("notes", format!("{word}\n").repeat(100_000));
    let script = format!("echo {word} | tee -a a; yes {word} | head -n $(cat lines) >> a");
    project.campaign(
        json!({"name": name, "script": script, "files": ["notes"], "verify": "cat a | tail -1; test ! -e bad"}),
    );
    project.run().exits(1);
    let large = "diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n@@ -0,0 +1,70000 @@\n";
    project.write("start.patch", format!("{large}{}", format!("+{word}\n").repeat(70_000)));
    project.muster(&format!("retry {name} bad --patch start.patch")).exits(1);
}

fn files_with(project: &Project, word: &str) -> String {
    project.sh(&format!("grep -rl {word} .muster || test $? = 1"))
}

#[test]
fn delete_takes_a_campaign_off_the_disk_and_leaves_the_others_whole() {
    let project = Project::default();
    project.repo("small", "echo old > a; echo 1 > lines");
    project.repo("large", "echo old > a; echo 100000 > lines");
    project.repo("bad", "echo old > a; echo 1 > lines; touch bad");
    for (name, word) in [("first", "aardvark"), ("c", "bumblebee"), ("last", "chameleon")] {
        campaign_with(&project, name, word);
    }
    let exported = || -> (Vec<Value>, String) {
        project.sh("rm -r muster-out");
        project.muster("export c").exits(1);
        (project.tasks(), project.sh("cat muster-out/c/runs/*/* | cksum"))
    };
    let before = exported();
    for stream in ["MUSTER_RUNS", "OBJ_MUSTER_BLOBS", "MUSTER_JOURNAL", "OBJ_MUSTER_TRANSIT"] {
        assert_has(&files_with(&project, "aardvark"), stream);
    }

    project.muster("delete first").exits(0);
    assert_eq!(files_with(&project, "aardvark"), "");

    // The second is deleted through a command that stays, and is then killed.
    let mut host = project.start("ui");
    wait_until("it is the host", || project.path().join(".muster/address.json").exists());
    project.muster("delete last").exits(0);
    assert_eq!(files_with(&project, "chameleon"), "");
    host.kill();
    assert_eq!(exported(), before);

    project.muster("delete c").exits(0);
    assert_eq!(files_with(&project, "bumblebee"), "");
}

#[test]
fn exporting_takes_memory_for_one_patch_at_a_time() {
    let project = Project::numbered(6);
    // No two are alike, and half are of one long line.
    project.sh("cd repos; for r in r*; do (cd $r; echo $r > id; git add id; git commit -qm id); done");
    let script = "cp id new; seq 300000 | if grep -q '[135]' id; then tr '\\n' ' '; else cat; fi >> new";
    project.campaign(json!({"script": script}));
    project.run().exits(0);
    let (mut export, mut peak) = (project.start("export c --out again"), 0);
    wait_until("it exits", || {
        peak = export.peak_mib().unwrap_or(peak);
        !export.is_running()
    });
    export.wait().exits(0);
    assert!((1..150).contains(&peak), "it took {peak} MiB");
    project.sh("diff -r again/runs muster-out/c/runs");
    assert!(project.read("again/report.html").len() < 1 << 20);
}
