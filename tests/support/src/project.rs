//! A folder with repositories, a campaign and a config, in which the real `muster` runs.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BUSYBOX, Finished, Process, model, sh};

pub struct Project {
    folder: TempDir,
    pub env: BTreeMap<String, String>,
    /// Another `muster` than the one that cargo built.
    pub program: Option<OsString>,
}

impl Default for Project {
    fn default() -> Self {
        let env = [
            ("MODEL_KEY", model::KEY),
            ("MUSTER_TOKEN", "the-admin-token"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            // Nothing listens on port 1, so no test can reach a real price list or registry by mistake.
            ("MUSTER_PRICE_LIST_URL", "http://127.0.0.1:1/"),
            ("MUSTER_NATS_IMAGE", "127.0.0.1:1/nats"),
        ];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        Self { folder: TempDir::new().unwrap(), env, program: None }
    }
}

impl Project {
    /// With repositories of these names, each holding a file `a` that says `old`.
    pub fn with_repos<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Self {
        let project = Self::default();
        project.repo(".template", "echo old > a");
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        project.sh(&format!(
            "mkdir -p repos; for name in {}; do cp -r repos/.template repos/$name; done",
            names.join(" ")
        ));
        project
    }

    pub fn numbered(count: usize) -> Self {
        Self::with_repos((0..count).map(|number| format!("r{number:03}")))
    }

    /// A copy of one of `examples`, with `image` in place of its own.
    pub fn example(name: &str, image: &str) -> Self {
        let project = Self::default();
        project.sh(&format!("cp -r '{}/../../examples/{name}/.' .", env!("CARGO_MANIFEST_DIR")));
        project.sh("ls repos").lines().for_each(|name| project.repo(name, ""));
        project.use_image(image);
        project
    }

    pub fn use_image(&self, image: &str) {
        self.sh(&format!(r#"sed -i 's/image: "[^"]*"/image: "{image}"/' *.yaml"#));
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(self.path(), script)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path().join(name)).unwrap()).into_owned()
    }

    /// Makes `repos/NAME`, with what `script` leaves as its one commit.
    pub fn repo(&self, name: &str, script: &str) {
        self.sh(&format!(
            "git init -q --template= -b main repos/{name}; cd repos/{name}\n{script}\ngit add -A; git commit -qm base"
        ));
    }

    /// Writes `campaign.yaml`: these keys over the name `c`, BusyBox, and every folder under `repos`.
    pub fn campaign(&self, keys: Value) {
        let mut repos: Vec<String> = self.sh("ls -d repos/* || true").lines().map(str::to_owned).collect();
        repos.sort();
        let mut spec = json!({"name": "c", "repos": repos});
        keys.as_object().unwrap().iter().for_each(|(key, value)| spec[key] = value.clone());
        if spec["sandbox"]["image"].is_null() {
            spec["sandbox"]["image"] = BUSYBOX.into();
        }
        self.write("campaign.yaml", serde_json::to_string_pretty(&spec).unwrap());
    }

    pub fn command(&self, arguments: &str) -> Command {
        let program = self.program.clone().or_else(|| std::env::var_os("CARGO_BIN_EXE_muster"));
        let mut command = Command::new(program.expect("cargo names the binary"));
        let kept =
            ["PATH", "DOCKER_HOST", "MUSTER_LOG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(kept).env("HOME", self.path()).envs(&self.env);
        command.args(arguments.split_whitespace()).current_dir(self.path());
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    pub fn muster(&self, arguments: &str) -> Finished {
        self.start(arguments).wait()
    }

    pub fn run(&self) -> Finished {
        self.muster("run campaign.yaml")
    }

    pub fn summary(&self) -> Value {
        serde_json::from_str(&self.read("muster-out/c/summary.json")).unwrap()
    }

    pub fn tasks(&self) -> Vec<Value> {
        self.summary()["tasks"].as_array().unwrap().clone()
    }

    /// The task whose repository ends in `name`.
    pub fn task(&self, name: &str) -> Value {
        self.tasks().into_iter().find(|task| short_name(task) == name).unwrap_or_else(|| panic!("no task for {name}"))
    }

    /// Each repository's reason, or its status if it has none.
    pub fn endings(&self) -> Value {
        let ending =
            |task: &Value| if task["reason"].is_null() { task["status"].clone() } else { task["reason"].clone() };
        Value::Object(self.tasks().iter().map(|task| (short_name(task).to_owned(), ending(task))).collect())
    }

    pub fn artifact(&self, name: &str, file: &str) -> PathBuf {
        self.path().join("muster-out/c").join(self.task(name)["folder"].as_str().unwrap()).join(file)
    }

    pub fn patch(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.artifact(name, "change.patch")).unwrap()).into_owned()
    }

    /// The run's events of one kind.
    pub fn events(&self, name: &str, kind: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.artifact(name, "events.jsonl")).unwrap();
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|event| event["event"] == kind)
            .collect()
    }

    /// What the model was told of each of its tool calls.
    pub fn results(&self, name: &str) -> Vec<String> {
        serde_json::from_value(self.of_results(name, "text")).unwrap()
    }

    /// One field of each tool result.
    pub fn of_results(&self, name: &str, field: &str) -> Value {
        self.events(name, "stepped")
            .iter()
            .flat_map(|step| step["results"].as_array().unwrap())
            .map(|result| result[field].clone())
            .collect()
    }

    /// Runs `script` in a fresh clone that has the patch applied.
    pub fn in_patched_clone(&self, name: &str, script: &str) -> String {
        let patch = self.artifact(name, "change.patch");
        self.sh(&format!(
            "rm -rf clone; git clone -q repos/{name} clone; cd clone; git apply --whitespace=nowarn '{}'\n{script}",
            patch.display()
        ))
    }

    /// The containers of these tasks' runs, as their ids.
    pub fn containers(&self, tasks: &[Value]) -> Vec<String> {
        let runs =
            tasks.iter().flat_map(|task| task["earlier_runs"].as_array().unwrap().iter().chain([&task["run_id"]]));
        let runs: Vec<&str> = runs.filter_map(Value::as_str).collect();
        let listed = self.sh(r#"docker ps -a --filter label=muster.run --format '{{.ID}} {{.Label "muster.run"}}'"#);
        listed
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(_, run)| runs.contains(run))
            .map(|(id, _)| id.into())
            .collect()
    }

    /// The tasks as the coordinator has them now. None before it has the campaign.
    pub fn live_tasks(&self) -> Vec<Value> {
        let status = serde_json::from_str::<Value>(&self.muster("status c --json").stdout).unwrap_or_default();
        status["tasks"].as_array().cloned().unwrap_or_default()
    }
}

/// Its row's id, or the end of its repository's name.
pub fn short_name(task: &Value) -> &str {
    task["source"]["row"]["id"].as_str().unwrap_or(task["repo"].as_str().unwrap().rsplit('/').next().unwrap())
}
