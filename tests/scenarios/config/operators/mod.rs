//! The operators' controllers cannot run here, so these tests play their part.
//!
//! Pods get the operators' variables and paths, and run the commands that our manifests name.

mod container;
mod kubeblocks;
mod opstree;

use serde_json::Value;

fn manifest(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn words(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap().to_owned()).collect()
}
