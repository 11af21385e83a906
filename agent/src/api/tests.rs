//! Checks openapi.json against the routes and types. Scenarios check it against real responses.

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::model::status::Status;
use crate::model::{ActionRecord, Problem, Request};

const SCHEMAS_BEGIN: &str = "    \"schemas\": {\n";

fn spec() -> Value {
    serde_json::from_str(include_str!("openapi.json")).unwrap()
}

#[test]
fn the_description_has_every_route() {
    let source = include_str!("mod.rs").split(".route(").skip(1);
    let routes = source.filter_map(|rest| rest.split('"').nth(1));
    let mut routes: BTreeSet<_> = routes.map(|route| route.replace("{name}", "{id}")).collect();
    routes.extend(Request::NAMES.map(|name| format!("/v1/actions/{name}")));
    assert_eq!(routes, spec()["paths"].as_object().unwrap().keys().cloned().collect());
}

/// With `UPDATE_OPENAPI=1`, this test writes the schemas to openapi.json.
#[test]
fn the_schemas_are_those_of_the_types() {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.for_serialize().into_generator();
    generator.subschema_for::<(Status, ActionRecord, Request)>();
    let fields =
        json!({"message": {"type": "string"}, "problem": generator.subschema_for::<Problem>()});
    let mut schemas = generator.take_definitions(true);
    schemas.insert("Rejection".into(), json!({"type": "object", "properties": fields}));
    // An action's name is in the path and not in the body, and each of its fields is optional.
    for mut body in schemas.remove("Request").unwrap()["oneOf"].as_array().unwrap().clone() {
        let tag = body["properties"].as_object_mut().unwrap().remove("action").unwrap();
        let (first, rest) = tag["const"].as_str().unwrap().split_at(1);
        body.as_object_mut().unwrap().remove("required");
        schemas.insert(format!("{}{rest}Request", first.to_uppercase()), body);
    }
    let lines: Vec<_> =
        schemas.iter().map(|(name, schema)| format!("      \"{name}\": {schema}")).collect();
    let stored = include_str!("openapi.json");
    let (paths, _) = stored.split_once(SCHEMAS_BEGIN).unwrap();
    let wanted = format!("{paths}{SCHEMAS_BEGIN}{}\n    }}\n  }}\n}}\n", lines.join(",\n"));
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        return std::fs::write("src/api/openapi.json", wanted).unwrap();
    }
    assert!(stored == wanted, "the types have changed; run this test with UPDATE_OPENAPI=1");
}
