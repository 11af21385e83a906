//! Where the server's config puts its data files, and which defects it tolerates in them.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub append_only: bool,
    pub rdb_name: String,
    pub aof_name: String,
    pub aof_dir: String,
    /// `rdb-version-check relaxed`: the user asks the server to try any format.
    pub tries_any_format: bool,
    pub checks_checksum: bool,
    /// Whether the server drops an unfinished command at the end of the AOF.
    pub loads_cut_aof: bool,
    /// The server drops a malformed end of the AOF that is shorter than this.
    pub corrupt_tail_limit: u64,
    /// Both the AOF and the snapshots are off.
    pub keeps_nothing: bool,
}

impl Layout {
    /// `value` gives a directive's value, or `None` where the server's default applies.
    pub fn from_config(value: impl Fn(&str) -> Option<String>) -> Self {
        let is = |name, word| value(name).is_some_and(|found| found.eq_ignore_ascii_case(word));
        // The server refuses a path here, and the agent must not follow one out of `data_dir`.
        let is_file_name =
            |name: &String| !name.contains('/') && !["", ".", ".."].contains(&&**name);
        let name = |key, default: &str| value(key).filter(is_file_name).unwrap_or(default.into());
        Self {
            append_only: is("appendonly", "yes"),
            rdb_name: name("dbfilename", "dump.rdb"),
            aof_name: name("appendfilename", "appendonly.aof"),
            aof_dir: name("appenddirname", "appendonlydir"),
            tries_any_format: is("rdb-version-check", "relaxed"),
            checks_checksum: !is("rdbchecksum", "no"),
            loads_cut_aof: !is("aof-load-truncated", "no"),
            corrupt_tail_limit: value("aof-load-corrupt-tail-max-size")
                .and_then(|bytes| bytes.parse().ok())
                .unwrap_or(0),
            keeps_nothing: is("appendonly", "no") && is("save", ""),
        }
    }
}
