//! Causes, fields, metrics, routes and chart values.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{code_spans, files, in_repository, pages, read};

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

fn is_snake_case(word: &str) -> bool {
    word.trim_matches('_').contains('_')
        && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

/// The agent's code under `path`, without its tests.
fn source(path: &str) -> String {
    let mut files = files(&in_repository(path));
    files.retain(|(path, _)| {
        !path.to_string_lossy().rsplit("/src/").next().unwrap().contains("tests")
    });
    files.iter().map(|(_, text)| text.split("#[cfg(test)]\nmod tests {").next().unwrap()).collect()
}

/// Each variant of `Cause` with its name. The lint for dead code does not see an unused one.
fn causes() -> Vec<(String, String)> {
    let (table, code) = (read("agent/src/model/cause.rs"), source("agent/src"));
    let entries = table.split_once("\ncauses! {").unwrap().1.split('}').next().unwrap().split(',');
    let entries = entries.filter_map(|entry| entry.trim().split_once(" = "));
    let given = entries
        .inspect(|(it, _)| assert!(code.contains(&format!("Cause::{it}")), "{it} is unused"));
    given.map(|(variant, name)| (variant.into(), name.trim_matches('"').into())).collect()
}

#[test]
fn every_cause_of_the_troubleshooting_page_is_one_that_the_agent_gives() {
    let (page, known) = (read("docs/troubleshooting.md"), causes());
    let first_cells = page.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
    let causes: Vec<_> = first_cells.flat_map(code_spans).collect();
    assert!(causes.len() > 50);
    for cause in causes {
        assert!(known.iter().any(|(_, name)| name == cause), "the agent never says {cause}");
    }
}

#[test]
fn every_cause_of_the_probes_and_of_doctor_is_in_the_manual() {
    let source = source("agent/src/health/plan") + &source("agent/src/doctor/plan");
    let pages = pages();
    let documented: BTreeSet<_> = pages.iter().flat_map(|(_, page)| code_spans(page)).collect();
    let variants: BTreeSet<_> =
        source.split("Cause::").skip(1).filter_map(|rest| words(rest).next()).collect();
    let causes: Vec<_> = causes()
        .into_iter()
        .filter(|(it, _)| variants.contains(&**it))
        .map(|(_, name)| name)
        .collect();
    assert!(causes.len() > 40, "{causes:?}");
    let missing: Vec<_> =
        causes.iter().filter(|cause| !documented.contains(cause.as_str())).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

/// A setting, a JSON field, a cause or a metric that is renamed leaves its old name behind.
#[test]
fn every_name_in_snake_case_is_in_the_code() {
    let elsewhere =
        ["config", "scripts", "tests/fuzz"].iter().flat_map(|path| files(&in_repository(path)));
    let code = source("agent/src") + &elsewhere.map(|(_, text)| text).collect::<String>();
    let known: BTreeSet<_> = words(&code).collect();
    let is_known = |name: &str| {
        let with = |prefix| known.contains(&*format!("{prefix}{name}"));
        let without = |prefix| name.strip_prefix(prefix).is_some_and(|rest| known.contains(rest));
        // JSON has the variants of an enum in snake case.
        let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
        let variant: String = name.split('_').filter(|it| !it.is_empty()).map(capital).collect();
        known.contains(&*variant)
            || ["", "redis_", "redis_agent_"].into_iter().any(|it| with(it) || without(it))
    };
    let mut unknown = Vec::new();
    // The page on testing names the tests' own functions.
    for (path, page) in pages().iter().filter(|(path, _)| !path.ends_with("testing.md")) {
        let names = code_spans(page).filter_map(|span| span.split(['{', ' ']).next());
        let names = names.filter(|name| is_snake_case(name) && !is_known(name));
        unknown.extend(names.map(|name| format!("{}: {name}", path.display())));
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}

#[test]
fn the_routes_are_those_of_the_openapi_description() {
    let description: Value = serde_json::from_str(&read("agent/src/api/openapi.json")).unwrap();
    // The description has one path for all actions, or one for each.
    let general = |route: String| match route.split_once("/v1/actions/") {
        Some((method, _)) => format!("{method}/v1/actions/"),
        None => route,
    };
    let mut described = BTreeSet::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        let methods = ["get", "post"].into_iter().filter(|method| item.get(method).is_some());
        described
            .extend(methods.map(|method| general(format!("{} {path}", method.to_uppercase()))));
    }
    let page = read("docs/http-api.md");
    let routes = code_spans(&page).filter(|it| it.starts_with("GET /") || it.starts_with("POST /"));
    let documented = routes.map(|route| general(route.split('?').next().unwrap().into()));
    assert_eq!(documented.collect::<BTreeSet<_>>(), described);
}

#[test]
fn the_charts_values_its_schema_and_the_manual_agree() {
    fn compare(at: &str, schema: &Value, values: &Value) {
        let Some(properties) = schema["properties"].as_object() else { return };
        // An empty map, such as `tls.issuerRef`, has no defaults.
        if schema["additionalProperties"] != false || *values == json!({}) {
            return;
        }
        let given = values.as_object().unwrap().keys().map(String::as_str);
        let allowed = properties.keys().map(String::as_str);
        assert_eq!(given.collect::<BTreeSet<_>>(), allowed.collect(), "values{at}");
        for (key, value) in values.as_object().unwrap() {
            compare(&format!("{at}.{key}"), &properties[key], value);
        }
    }
    let chart = |file| read(&format!("config/helm/redis-agent/{file}"));
    let values: Value = serde_saphyr::from_str(&chart("values.yaml")).unwrap();
    compare("", &serde_json::from_str(&chart("values.schema.json")).unwrap(), &values);

    let pages = read("README.md") + &read("docs/kubernetes.md");
    let set = pages.split("--set ").skip(1).filter_map(|rest| rest.split('=').next());
    let named =
        code_spans(&pages).filter_map(|span| span.split([':', '=']).next()).filter(|span| {
            let is_file = [".crt", ".key", ".conf", ".toml"].iter().any(|end| span.ends_with(end));
            !is_file && span.split_once('.').is_some_and(|(first, _)| values.get(first).is_some())
        });
    for name in set.chain(named) {
        let pointer = format!("/{}", name.replace('.', "/"));
        assert!(values.pointer(&pointer).is_some(), "the chart has no value {name}");
    }
}
