//! Function libraries belong to a shard and to no slot, so they do not move with the keys.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::{Value, cmd};

use crate::client::Link;
use crate::cluster::slots::plan::Libraries;
use crate::model::Fault;
use crate::model::password::sha256_hex;

const LOAD_DEADLINE: Duration = Duration::from_secs(30);

/// Holds the code of one library at a time.
pub async fn libraries(link: &Link) -> Result<Libraries, Fault> {
    let listed = match link.call::<Listing>(cmd("FUNCTION").arg("LIST")).await {
        Err(fault) if fault.says("unknown command") => Listing::new(),
        listed => listed?,
    };
    let mut libraries = Libraries::new();
    for name in listed.into_iter().filter_map(|mut it| take(&mut it, "library_name")) {
        let name = String::from_utf8_lossy(&name).into_owned();
        if let Some(code) = code(link, &name).await? {
            libraries.insert(name, sha256_hex(code.trim_ascii()));
        }
    }
    Ok(libraries)
}

pub async fn copy(from: &Link, to: &Link, name: &str) -> Result<()> {
    let Some(code) = code(from, name).await? else { return Ok(()) };
    match to.with_deadline(LOAD_DEADLINE).run(cmd("FUNCTION").arg("LOAD").arg(code)).await {
        // Another shard's agent loaded it first. A clash of function names gives another error.
        Err(fault) if fault.says(&format!("Library '{name}' already exists")) => Ok(()),
        loaded => loaded.with_context(|| format!("cannot copy the function library {name:?}")),
    }
}

type Listing = Vec<HashMap<String, Value>>;

async fn code(link: &Link, name: &str) -> Result<Option<Vec<u8>>, Fault> {
    let listed: Listing =
        link.call(cmd("FUNCTION").arg("LIST").arg("LIBRARYNAME").arg(name).arg("WITHCODE")).await?;
    // The server ignores letter case here, and nowhere else.
    Ok(listed.into_iter().find_map(|mut library| {
        take(&mut library, "library_name").filter(|found| found == name.as_bytes())?;
        take(&mut library, "library_code")
    }))
}

fn take(library: &mut HashMap<String, Value>, field: &str) -> Option<Vec<u8>> {
    redis::from_redis_value(library.remove(field)?).ok()
}
