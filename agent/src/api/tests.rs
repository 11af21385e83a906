//! Holds openapi.json against the routes and the types. Scenarios hold it against real answers.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::action::Request;
use crate::model::state::State;
use crate::model::status::Status;

/// More than any enum has values.
const CHOICES: usize = 8;

fn spec() -> Value {
    serde_json::from_str(include_str!("openapi.json")).unwrap()
}

/// A value that has everything in `schema`, with the same `choice` from each enum.
fn filled(spec: &Value, schema: &Value, choice: usize) -> Value {
    let fill = |schema: &Value| filled(spec, schema, choice);
    if let Some(path) = schema["$ref"].as_str() {
        return fill(spec.pointer(&path[1..]).unwrap());
    }
    if let Some(values) = schema["enum"].as_array().or(schema["examples"].as_array()) {
        return values[choice % values.len()].clone();
    }
    if let Some(properties) = schema["properties"].as_object() {
        return properties.iter().map(|(name, schema)| (name.clone(), fill(schema))).collect();
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        None => fill(&schema["anyOf"][0]),
        Some("array") => json!([fill(&schema["items"])]),
        Some("string") => json!("text"),
        Some("integer") => json!(1),
        Some("boolean") => json!(true),
        Some(_) => match schema.get("propertyNames").map(fill) {
            Some(Value::String(name)) => json!({ name: fill(&schema["additionalProperties"]) }),
            // The one object that is not described.
            _ => json!(State::default()),
        },
    }
}

/// A field that only the type has appears on the way back, and one that it lacks is lost.
#[track_caller]
fn assert_survives<T: Serialize + DeserializeOwned>(described: Value) {
    assert_eq!(json!(serde_json::from_value::<T>(described.clone()).unwrap()), described);
}

#[test]
fn the_description_has_every_route() {
    let source = include_str!("mod.rs").split(".route(").skip(1);
    let routes = source.filter_map(|rest| rest.split('"').nth(1));
    let mut routes: BTreeSet<_> = routes.map(|route| route.replace("{name}", "{id}")).collect();
    routes.extend(Request::NAMES.map(|name| format!("/v1/actions/{name}")));
    assert_eq!(routes, spec()["paths"].as_object().unwrap().keys().cloned().collect());
}

#[test]
fn the_description_has_every_field_at_every_depth() {
    let spec = spec();
    for name in Request::NAMES {
        let body = &spec["paths"][format!("/v1/actions/{name}")]["post"]["requestBody"];
        let mut request = filled(&spec, &body["content"]["application/json"]["schema"], 0);
        request["action"] = name.into();
        assert_survives::<Request>(request);
    }
    for choice in 0..CHOICES {
        assert_survives::<Status>(filled(&spec, &spec["components"]["schemas"]["Status"], choice));
    }
}
