//! Where the server's config says that its data files are.

use crate::model::directive::Directive;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub append_only: bool,
    pub rdb_name: String,
    pub aof_name: String,
    pub aof_dir: String,
    /// `rdb-version-check relaxed`: the user asks the server to try any format.
    pub tries_any_format: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            append_only: false,
            rdb_name: "dump.rdb".into(),
            aof_name: "appendonly.aof".into(),
            aof_dir: "appendonlydir".into(),
            tries_any_format: false,
        }
    }
}

impl Layout {
    /// As the server reads them: the last line of each name wins.
    pub fn from_directives<'a>(directives: impl IntoIterator<Item = &'a Directive>) -> Self {
        let mut layout = Self::default();
        for directive in directives {
            let [value] = directive.args.as_slice() else { continue };
            let value = String::from_utf8_lossy(value).into_owned();
            // The server refuses a path here, and the agent must not follow one out of `data_dir`.
            let is_file_name = !value.contains('/') && !matches!(value.as_str(), "" | "." | "..");
            match directive.name.as_str() {
                "appendonly" => layout.append_only = value.eq_ignore_ascii_case("yes"),
                "dbfilename" if is_file_name => layout.rdb_name = value,
                "appendfilename" if is_file_name => layout.aof_name = value,
                "appenddirname" if is_file_name => layout.aof_dir = value,
                "rdb-version-check" => {
                    layout.tries_any_format = value.eq_ignore_ascii_case("relaxed");
                }
                _ => {}
            }
        }
        layout
    }
}
