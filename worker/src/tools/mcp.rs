//! MCP servers. They run beside the worker, so that neither the sandbox nor the model sees their credentials.

use std::{sync::Arc, time::Duration};

use muster_proto::{
    config::{McpServer, secret},
    harness::{Permission, is_tool_name},
};
use rmcp::{
    RoleClient, ServiceError, ServiceExt, model::CallToolRequestParams, service::RunningService,
    transport::TokioChildProcess,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::{process::Command, sync::Mutex, time::timeout};

use crate::model::Tool;

type Connection = Arc<RunningService<RoleClient, ()>>;

pub struct Server {
    config: McpServer,
    secrets: Vec<SecretString>,
    connection: Mutex<Option<Connection>>,
    pub tools: Vec<Remote>,
}

pub struct Remote {
    /// Under the name `server_tool`.
    pub tool: Tool,
    own_name: String,
    pub permission: Permission,
    pub validator: jsonschema::Validator,
}

impl Server {
    pub async fn start(name: &str, config: &McpServer) -> Result<Self, String> {
        let secrets =
            config.env.iter().map(|name| secret(name)).collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let mut server = Self { config: config.clone(), secrets, connection: Mutex::default(), tools: Vec::new() };
        let connection = server.connect().await?;
        let listed =
            timeout(server.patience(), connection.list_all_tools()).await.map_err(|_| "it lists no tools in time")?;
        for listed in listed.map_err(|error| server.redact(&error.to_string()))? {
            let hints = listed.annotations.clone().unwrap_or_default();
            // A tool that says nothing of itself is taken for destructive, as the protocol has it.
            let permission = match (hints.read_only_hint, hints.destructive_hint) {
                (Some(true), _) => Permission::Read,
                (_, Some(false)) => Permission::Write,
                _ => Permission::Destructive,
            };
            let (own_name, parameters) = (listed.name.to_string(), Value::Object((*listed.input_schema).clone()));
            let validator = jsonschema::validator_for(&parameters)
                .map_err(|error| format!("the schema of {own_name} is not valid: {error}"))?;
            let name = format!("{name}_{own_name}").replace(['-', '.'], "_");
            if !is_tool_name(&name) {
                return Err(format!("{name:?} cannot be a tool's name"));
            }
            let tool = Tool::new(&name, &listed.description.unwrap_or_default(), &parameters);
            server.tools.push(Remote { tool, own_name, permission, validator });
        }
        server.tools.sort_by(|a, b| a.tool.name.cmp(&b.tool.name));
        Ok(server)
    }

    fn patience(&self) -> Duration {
        self.config.timeout.map_or(Duration::from_secs(60), |span| span.0)
    }

    /// Starts the server again if it has exited.
    async fn connect(&self) -> Result<Connection, String> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| !connection.is_transport_closed()) {
            return Ok(connection.clone());
        }
        let (program, arguments) = self.config.command.split_first().ok_or("its `command` is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().process_group(0).kill_on_drop(true);
        command.envs(["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(self.config.env.iter().zip(self.secrets.iter().map(ExposeSecret::expose_secret)));
        let child = TokioChildProcess::new(command).map_err(|error| format!("{program} did not start: {error}"))?;
        let served = timeout(self.patience(), ().serve(child)).await.map_err(|_| "it does not answer")?;
        Ok(slot.insert(Arc::new(served.map_err(|error| self.redact(&error.to_string()))?)).clone())
    }

    /// The tool's text and whether it is an error; or why the tool itself broke. Only a read is tried again.
    pub async fn call(&self, remote: &Remote, arguments: &Value) -> Result<(String, bool), String> {
        let mut tries_left = if remote.permission == Permission::Read { 3 } else { 1 };
        loop {
            let request = CallToolRequestParams::new(remote.own_name.clone())
                .with_arguments(arguments.as_object().cloned().unwrap_or_default());
            let problem = match timeout(self.patience(), self.connect().await?.call_tool(request)).await {
                Ok(Ok(result)) => {
                    let result = serde_json::to_value(result).unwrap_or_default();
                    let parts = result["content"].as_array().into_iter().flatten();
                    let text: Vec<&str> =
                        parts.map(|part| part["text"].as_str().unwrap_or("[content that is not text]")).collect();
                    return Ok((self.redact(&text.join("\n")), result["isError"] == true));
                }
                Ok(Err(error @ ServiceError::McpError(_))) => error.to_string(),
                Ok(Err(error)) => {
                    *self.connection.lock().await = None;
                    error.to_string()
                }
                Err(_) => "it did not answer in time".to_owned(),
            };
            tries_left -= 1;
            if tries_left == 0 {
                return Err(self.redact(&problem));
            }
        }
    }

    /// A value too short to be a secret would blank out ordinary words.
    fn redact(&self, text: &str) -> String {
        let secrets = self.secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| secret.len() >= 8);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}
