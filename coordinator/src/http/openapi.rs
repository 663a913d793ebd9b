//! Builds the OpenAPI document from the routes and from the types that they take and give.

use axum::{
    Router,
    handler::Handler,
    routing::{MethodFilter, on},
};
use muster_proto::{api::Problem, ids::CampaignName};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::App;

pub struct Routes {
    router: Router<App>,
    paths: Value,
    schemas: SchemaGenerator,
}

pub struct Operation<'a> {
    operation: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Default for Routes {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }
}

impl Routes {
    pub fn get<H: Handler<T, App>, T: 'static>(&mut self, path: &str, summary: &str, handler: H) -> Operation<'_> {
        self.add("get", MethodFilter::GET, path, summary, handler)
    }

    pub fn post<H: Handler<T, App>, T: 'static>(&mut self, path: &str, summary: &str, handler: H) -> Operation<'_> {
        self.add("post", MethodFilter::POST, path, summary, handler)
    }

    pub fn delete<H: Handler<T, App>, T: 'static>(&mut self, path: &str, summary: &str, handler: H) -> Operation<'_> {
        self.add("delete", MethodFilter::DELETE, path, summary, handler)
    }

    fn add<H: Handler<T, App>, T: 'static>(
        &mut self,
        method: &str,
        filter: MethodFilter,
        path: &str,
        summary: &str,
        handler: H,
    ) -> Operation<'_> {
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handler));
        let id = CampaignName::json_schema(&mut self.schemas).to_value()["pattern"].take();
        let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = in_path.map(
            |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "pattern": id}}),
        );
        let problem = json!({"application/json": {"schema": self.schemas.subschema_for::<Problem>()}});
        let operation = &mut self.paths[path][method];
        *operation = json!({
            "operationId": std::any::type_name::<H>().rsplit("::").next(),
            "summary": summary,
            "parameters": parameters.collect::<Vec<_>>(),
            "responses": {
                "200": {"description": "Done"},
                "4XX": {"description": "Refused", "content": problem},
                "503": {"description": "Standing by, or without NATS: try again", "content": problem},
            },
        });
        Operation { operation, schemas: &mut self.schemas }
    }

    pub fn finish(mut self) -> (Router<App>, Value) {
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Muster", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        });
        (self.router, document)
    }
}

impl Operation<'_> {
    pub fn query<T: JsonSchema>(self) -> Self {
        let schema = T::json_schema(self.schemas).to_value();
        let fields = schema["properties"].as_object().into_iter().flatten();
        let parameters = fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        if let Some(all) = self.operation["parameters"].as_array_mut() {
            all.extend(parameters);
        }
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        let content = json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}});
        self.operation["requestBody"] = json!({"required": true, "content": content});
        self
    }

    pub fn gives<T: JsonSchema>(self) {
        self.operation["responses"]["200"]["content"] =
            json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}});
    }

    pub fn gives_text(self, media_type: &str) {
        self.operation["responses"]["200"]["content"] = json!({media_type: {"schema": {"type": "string"}}});
    }
}
