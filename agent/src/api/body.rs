//! Reads the JSON body of an action.

use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::{Map, Value};

use crate::model::Request;
use crate::model::text::without_bom;

/// A field that is `null` counts as absent, because the command line sends it so.
pub fn parse(name: &str, body: &[u8]) -> Result<Request, String> {
    let body = without_bom(body).trim_ascii();
    let mut fields = match body {
        [] => Map::new(),
        _ => distinct_fields(body).map_err(|error| error.to_string())?,
    };
    if let Some(other) = fields.insert("action".into(), name.into()).filter(|it| it != name) {
        return Err(format!("its `action` is {other}, and the path names another"));
    }
    let request: Request = serde_json::from_value(fields.into()).map_err(|it| it.to_string())?;
    request.check().map(|()| request)
}

/// A plain map would keep the last of two fields with one name.
fn distinct_fields(body: &[u8]) -> serde_json::Result<Map<String, Value>> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let fields = json.deserialize_map(DistinctFields)?;
    json.end().map(|()| fields)
}

struct DistinctFields;

impl<'de> Visitor<'de> for DistinctFields {
    type Value = Map<String, Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut fields = Map::new();
        while let Some((name, value)) = entries.next_entry::<String, Value>()? {
            if fields.insert(name.clone(), value).is_some() {
                return Err(A::Error::custom(format!("{name:?} is given twice")));
            }
        }
        Ok(fields)
    }
}
