//! agent.toml.

use std::collections::BTreeMap;

use super::{texts, variables};

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "topology = cluster\npeers = [\"a=redis-1:7000/9000\", \"b=[fd00::2]\"]\ngroup = \"g\"\n\
         announce_map = { redis-1 = \"x.test:1@2\" }\nca_overlap = 1h # long\nauto_join = True\n",
        "\u{feff}topology = \"sentinel\"\r\ngroup = \"g\"\r\npeers = \"a,b\"\r\n\
         sentinels = \"redis-1\"\r\nsentinel_quorum = 1\r\ntls_dir = \"tls\"\r\n",
        "redis_defaults = ['save \"\"']\nmodule_args = [\"m=A 1\"]\nrun_as = \"1:2\"\nbind = \"::\"\n",
    ])
}

pub fn check(bytes: &[u8]) {
    variables::check_settings(bytes, BTreeMap::new());
}
