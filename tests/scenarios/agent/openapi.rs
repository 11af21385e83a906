//! Real answers, held against the agent's own `/openapi.json`.

use anyhow::{Context, Result, bail, ensure};
use redis_agent_tests::*;
use serde_json::{Value, json};

use super::{post, ready_pod};

struct Description(Value);

impl Description {
    fn of(pod: &Pod) -> Self {
        Self(pod.get("/openapi.json").unwrap().json().unwrap())
    }

    #[track_caller]
    fn assert_has(&self, method: &str, route: &str, response: &Response) {
        let described = &self.0["paths"][route][method]["responses"][response.status.to_string()];
        assert!(described.is_object(), "{route} is not said to answer {response}");
        let content = &self.resolved(described)["content"];
        let Some(kind) = response.header("content-type").and_then(|it| it.split(';').next()) else {
            return assert!(content.is_null(), "{route} has no content");
        };
        assert!(content[kind].is_object(), "{route} is not said to answer in {kind}: {response}");
        let body =
            if kind == "text/plain" { json!(response.body) } else { response.json().unwrap() };
        self.fits(&content[kind]["schema"], &body).context(route.to_owned()).unwrap();
    }

    fn resolved<'a>(&'a self, part: &'a Value) -> &'a Value {
        part["$ref"].as_str().map_or(part, |path| self.0.pointer(&path[1..]).unwrap())
    }

    /// Stricter than JSON Schema: an object has exactly the properties that are listed.
    fn fits(&self, schema: &Value, value: &Value) -> Result<()> {
        let schema = self.resolved(schema);
        if let Some([some, none]) = schema["anyOf"].as_array().map(Vec::as_slice) {
            return self.fits(if value.is_null() { none } else { some }, value);
        }
        if let Some(choices) = schema["oneOf"].as_array() {
            ensure!(
                choices.iter().any(|it| self.fits(it, value).is_ok()),
                "{value} is none of {choices:?}"
            );
            return Ok(());
        }
        if *schema == true || schema.get("const").is_some() {
            ensure!(*schema == true || schema["const"] == *value, "{value} is not {schema}");
            return Ok(());
        }
        if let Some(values) = schema["enum"].as_array() {
            ensure!(values.contains(value), "{value} is not one of {values:?}");
            return Ok(());
        }
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let kinds = &schema["type"];
        if kinds != kind && !kinds.as_array().is_some_and(|kinds| kinds.contains(&json!(kind))) {
            bail!("{value} is not of the type {kinds}");
        }
        for item in value.as_array().into_iter().flatten() {
            self.fits(&schema["items"], item)?;
        }
        let Some(fields) = value.as_object() else { return Ok(()) };
        if let Some(listed) = schema["properties"].as_object() {
            // A map lists the keys that it may have, and requires none.
            let is_map = schema["additionalProperties"] == false && schema["required"].is_null();
            let fits = match is_map {
                true => fields.keys().all(|key| listed.contains_key(key)),
                false => listed.keys().eq(fields.keys()),
            };
            ensure!(fits, "{value} has other fields than {schema}");
        }
        for (name, field) in fields {
            if let Some(schema) =
                schema["properties"].get(name).or(schema.get("additionalProperties"))
            {
                self.fits(schema, field).context(name.clone())?;
            }
        }
        Ok(())
    }
}

/// For scenarios that have brought a pod into some state anyway.
#[track_caller]
pub fn assert_status_is_described(pod: &Pod) {
    Description::of(pod).assert_has("get", "/v1/status", &pod.get("/v1/status").unwrap());
}

#[test]
fn every_route_answers_as_it_is_described() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let description = Description::of(&pod);
    let paths = description.0["paths"].as_object().unwrap();
    let get_all = || {
        for (route, _) in paths.iter().filter(|(_, methods)| methods["get"].is_object()) {
            let request = pod.request("GET", &route.replace("{id}", "1-1"));
            let response = request.over(pod.access()).bearer(TOKEN).send().unwrap();
            description.assert_has("get", route, &response);
        }
    };
    get_all();
    description.assert_has("get", "/replica", &pod.get("/replica?max_lag=x").unwrap());
    description.assert_has("post", "/v1/nudge", &pod.request("POST", "/v1/nudge").send().unwrap());
    let anonymous = pod.request("POST", "/v1/actions/pause");
    for (request, status) in [
        (post(&pod, "pause?wait=soon"), 400),
        (post(&pod, "pause").json("[]"), 400),
        (anonymous.clone().over(pod.access()), 401),
        (anonymous, 403),
        (post(&pod, "pause").json(" ".repeat((256 << 10) + 1)), 413),
        (post(&pod, "pause").json(json!({"seconds": u64::MAX})), 200),
    ] {
        let response = request.send().unwrap().expect(status).unwrap();
        description.assert_has("post", "/v1/actions/pause", &response);
    }
    assert_status_is_described(&pod);
    for (route, _) in paths.iter().filter(|(_, methods)| methods["post"]["security"].is_array()) {
        let response = post(&pod, route.rsplit('/').next().unwrap()).send().unwrap();
        description.assert_has("post", route, &response);
    }
    pod.kill(Part::Launch);
    wait_for("the server to be missed", || pod.get("/startupz")?.expect(503));
    get_all();
}

#[test]
fn the_status_of_a_cluster_is_as_it_is_described() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(1, 1);
    let pod = group.start().pods[0].wait_ready();
    pod.wait_status("report its shard", |status| status["cluster"]["shards"][0].is_object());
    assert_status_is_described(pod);
    let brief = pod.get("/v1/status?brief=true").unwrap().json().unwrap();
    assert!(brief["cluster"].is_null() && brief["state"]["cluster"]["formed"] == true);
}
