//! Users, as an ACL file and `ACL LIST` give them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::password::sha256_hex;
use crate::model::text::{is_utf16, lines};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// Passwords are in their hashed form.
    pub rules: Vec<String>,
}

/// It never quotes the line, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {fault}")]
pub struct BadAcl {
    pub line: usize,
    pub fault: String,
}

const KEYWORDS: [&str; 16] = [
    "on",
    "off",
    "reset",
    "nopass",
    "resetpass",
    "allkeys",
    "resetkeys",
    "allchannels",
    "resetchannels",
    "allcommands",
    "nocommands",
    "clearselectors",
    "sanitize-payload",
    "skip-sanitize-payload",
    "alldbs",
    "resetdbs",
];

/// Parses an ACL file, in which comments are allowed on every server version. Sorted by name.
pub fn parse(bytes: &[u8]) -> Result<Vec<User>, BadAcl> {
    if is_utf16(bytes) {
        return Err(BadAcl { line: 1, fault: "is UTF-16 text, and must be UTF-8".into() });
    }
    let mut users = std::collections::BTreeMap::new();
    for (line, text) in (1..).zip(lines(bytes)) {
        let bad = |fault: String| BadAcl { line, fault };
        let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let Some(first) = words.next().filter(|word| !word.starts_with(b"#")) else { continue };
        let name = words.next().filter(|_| first.eq_ignore_ascii_case(b"user"));
        let name = name.and_then(plain_text).filter(|name| !name.starts_with(['>', '<', '#']));
        let name = name.ok_or_else(|| bad("does not start with `user NAME`".into()))?;
        let rules = (3..).zip(words).map(|(place, word)| {
            rule(word)
                .ok_or_else(|| bad(format!("has something that is no ACL rule as word {place}")))
        });
        let user = User { name: name.to_owned(), rules: rules.collect::<Result<_, _>>()? };
        if users.insert(name, user).is_some() {
            return Err(bad(format!("defines the user {name:?} a second time")));
        }
    }
    Ok(users.into_values().collect())
}

fn plain_text(word: &[u8]) -> Option<&str> {
    str::from_utf8(word).ok().filter(|text| !text.contains(char::is_control))
}

/// The rule in its usual spelling; `None` if the word is no rule.
pub fn rule(word: &[u8]) -> Option<String> {
    match word {
        [b'>', password @ ..] => return Some(format!("#{}", sha256_hex(password))),
        [b'<', password @ ..] => return Some(format!("!{}", sha256_hex(password))),
        [b'#' | b'!', hash @ ..] => {
            let is_hash = hash.len() == 64 && hash.iter().all(u8::is_ascii_hexdigit);
            return is_hash.then(|| String::from_utf8_lossy(word).to_ascii_lowercase());
        }
        _ => {}
    }
    let text = plain_text(word)?;
    let lower = text.to_ascii_lowercase();
    let bare = lower.trim_start_matches('(').trim_end_matches(')');
    if bare.starts_with(['~', '%', '&']) {
        Some(text.to_owned())
    } else {
        let known = bare.is_empty() || bare.starts_with(['+', '-']) || bare.starts_with("db=");
        (known || KEYWORDS.contains(&bare)).then_some(lower)
    }
}

/// Shows whether two members have the same users. Status is public, so passwords give only the
/// last two hex digits: enough to see a difference, too little to test guesses against.
pub fn digest(users: &[User]) -> String {
    let (mut public, mut private) = (String::new(), String::new());
    for user in users {
        public.push_str(&user.name);
        for rule in &user.rules {
            let part = if rule.starts_with(['#', '!']) { &mut private } else { &mut public };
            part.extend([" ", rule]);
        }
        public.push('\n');
        private.push('\n');
    }
    format!("{:.12}-{:.2}", sha256_hex(public.as_bytes()), sha256_hex(private.as_bytes()))
}

impl User {
    /// Its line in an ACL file, without the line end.
    pub fn line(&self) -> String {
        let words = ["user", &self.name].into_iter().chain(self.rules.iter().map(String::as_str));
        words.collect::<Vec<_>>().join(" ")
    }

    /// Whether anyone can log in as it.
    pub fn is_open(&self) -> bool {
        let about_passwords =
            |rule: &str| rule.starts_with('#') || matches!(rule, "nopass" | "resetpass");
        self.is_on() && self.last(about_passwords) == Some("nopass")
    }

    pub fn is_on(&self) -> bool {
        self.last(|rule| matches!(rule, "on" | "off")) == Some("on")
    }

    /// Whether it is certain to have every command, key and database.
    pub fn may_do_all(&self) -> bool {
        let commands = |rule: &str| rule.starts_with(['+', '-']) || rule.ends_with("commands");
        let keys = |rule: &str| rule.starts_with(['~', '%']) || rule.ends_with("keys");
        let databases = |rule: &str| rule.starts_with("db=") || rule.ends_with("dbs");
        !self.rules.iter().any(|rule| rule.starts_with('('))
            && matches!(self.last(commands), Some("+@all" | "allcommands"))
            && matches!(self.last(keys), Some("~*" | "allkeys"))
            && matches!(self.last(databases), None | Some("reset" | "alldbs"))
    }

    /// Returns the last rule that matches `decides` or is `reset`, as later rules win.
    fn last(&self, decides: impl Fn(&str) -> bool) -> Option<&str> {
        self.rules.iter().map(String::as_str).rfind(|rule| *rule == "reset" || decides(rule))
    }
}

/// Leaves the rules out, as a password's hash allows guessing.
impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "User({})", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "user app on >s3cret ~App:* +get (~log:* +set)\nuser ro on nopass +@read\n";

    #[test]
    fn a_file_means_the_same_however_it_is_saved() {
        let hash = sha256_hex(b"s3cret");
        let users = parse(CLEAN.as_bytes()).unwrap();
        assert_eq!(users[0].line(), format!("user app on #{hash} ~App:* +get (~log:* +set)"));
        for text in [
            format!("# users\r{}", CLEAN.replace('\n', "\r")),
            format!("\u{feff}# users\r\n\r\n{}", CLEAN.replace('\n', " \r\n")),
            format!(
                "  USER ro  ON\tNoPass +@READ\nUser app on #{} ~App:* +GET (~log:* +SET)",
                hash.to_uppercase()
            ),
        ] {
            assert_eq!(parse(text.as_bytes()).unwrap(), users);
        }
    }

    #[test]
    fn a_fault_is_placed_and_never_quoted() {
        for (text, message) in [
            ("app on >hunter2", "line 1 does not start with `user NAME`"),
            ("user >hunter2 on", "line 1 does not start with `user NAME`"),
            ("\nuser app on >my hunter2", "line 2 has something that is no ACL rule as word 5"),
            ("user app #hunter2", "line 1 has something that is no ACL rule as word 3"),
            ("user a on\nuser a off", "line 2 defines the user \"a\" a second time"),
        ] {
            assert_eq!(parse(text.as_bytes()).unwrap_err().to_string(), message);
        }
        assert!(parse(b"\xff\xfeu\0").unwrap_err().fault.contains("UTF-16"));
    }

    #[test]
    fn a_password_moves_only_the_end_of_the_digest() {
        let of = |text: &str| digest(&parse(text.as_bytes()).unwrap());
        let (clean, other) = (of(CLEAN), of(&CLEAN.replace("s3cret", "other")));
        assert_eq!((clean.len(), &clean[..13]), (15, &other[..13]));
        assert_ne!(clean, other);
        assert_ne!(clean[..12], of(&CLEAN.replace("+get", "+del"))[..12]);
    }

    #[test]
    fn any_restriction_counts_against_having_every_right() {
        for (rules, all) in [
            ("on >x ~* &* +@all", true),
            ("reset -flushall allcommands allkeys", true),
            ("~* +@all -flushall", false),
            ("~app:* +@all", false),
            ("%R~* +@all", false),
            ("~* +@all db=0", false),
            ("~* +@all reset", false),
            ("~a +get ( ~* +@all )", false),
            ("off", false),
        ] {
            let users = parse(format!("user default {rules}").as_bytes()).unwrap();
            assert_eq!(users[0].may_do_all(), all, "{rules}");
        }
    }

    #[test]
    fn the_last_rule_decides_whether_a_user_is_open() {
        for (rules, open) in [
            ("on nopass", true),
            (">x nopass on", true),
            ("on nopass >x", false),
            ("on nopass off", false),
            ("on nopass reset", false),
            ("nopass", false),
            ("on", false),
        ] {
            let users = parse(format!("user default {rules}").as_bytes()).unwrap();
            assert_eq!(users[0].is_open(), open, "{rules}");
        }
    }
}
