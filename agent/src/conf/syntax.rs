//! The words and quotes of a server's config file.

use crate::model::Directive;
use crate::model::secrets::acl;
use crate::model::text::without_bom;

/// The largest config file that is read.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// Names are limited because they appear in messages and are compared with every known name.
const MAX_NAME_BYTES: usize = 128;
const MASK: &[u8] = b"***";

/// Directives whose arguments are secret. Valkey says `primary` where Redis says `master`.
const SECRET: [&str; 6] = [
    "requirepass",
    "masterauth",
    "primaryauth",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
    "hash-seed",
];

/// Never quotes the line, which may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLine {
    #[error("a quote is opened and never closed")]
    OpenQuote,
    #[error("a closing quote must be followed by a space")]
    TextAfterQuote,
    #[error("the line holds a NUL byte; save the file as UTF-8")]
    Nul,
    #[error("the line does not start with a directive's name")]
    Name,
}

/// Directives or faults, each with its line number.
pub type Numbered<T> = Vec<(usize, T)>;

/// Reads a whole file. A BOM, CRLF, blank lines and comments are passed over.
pub fn parse(file: &[u8]) -> Result<Numbered<Directive>, Numbered<BadLine>> {
    let (mut directives, mut faults) = (Vec::new(), Vec::new());
    for (number, text) in (1..).zip(lines(file)) {
        match directive(text) {
            Ok(found) => directives.extend(found.map(|directive| (number, directive))),
            Err(fault) => faults.push((number, fault)),
        }
    }
    if faults.is_empty() { Ok(directives) } else { Err(faults) }
}

/// Splits at LF, as the server does. A file with only CR line endings is split at CR, because a
/// leading comment would otherwise hide the rest of the file.
pub fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let end = if file.trim_ascii_end().contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = file.strip_suffix(b"\n").unwrap_or(file).split(move |byte| *byte == end);
    lines.map(|line| without_bom(line.strip_suffix(b"\r").unwrap_or(line)))
}

/// Reads one line; `None` for a blank line or a comment.
pub fn directive(text: &[u8]) -> Result<Option<Directive>, BadLine> {
    if text.trim_ascii_start().starts_with(b"#") {
        return Ok(None);
    }
    let words = split(text)?;
    let Some((name, args)) = words.split_first() else { return Ok(None) };
    let name = str::from_utf8(name).ok().filter(|name| is_name(name)).ok_or(BadLine::Name)?;
    Ok(Some(Directive::new(name, args)))
}

pub fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Splits a line into words as the server does.
pub fn split(text: &[u8]) -> Result<Vec<Vec<u8>>, BadLine> {
    if text.contains(&0) {
        return Err(BadLine::Nul);
    }
    let mut words = Vec::new();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let ends = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
        let (bare, tail) = rest.split_at(rest.iter().position(ends).unwrap_or(rest.len()));
        let mut word = bare.to_vec();
        rest = match tail {
            [mark @ (b'"' | b'\''), inside @ ..] => unquote(*mark, inside, &mut word)?,
            _ => tail,
        };
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Ok(words)
}

/// Appends the quoted text to `word`, and returns what follows the closing quote.
fn unquote<'a>(mark: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8], BadLine> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).unwrap_or(0) as u8;
    loop {
        let byte;
        (byte, rest) = match (mark, rest) {
            (b'"', [b'\\', b'x', high, low, tail @ ..])
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                (digit(high) << 4 | digit(low), tail)
            }
            (b'"', [b'\\', letter, tail @ ..]) => (unescape(*letter), tail),
            (b'\'', [b'\\', b'\'', tail @ ..]) => (b'\'', tail),
            (_, [close, tail @ ..]) if *close == mark => {
                let apart = tail.first().is_none_or(u8::is_ascii_whitespace);
                return if apart { Ok(tail) } else { Err(BadLine::TextAfterQuote) };
            }
            (_, [byte, tail @ ..]) => (*byte, tail),
            (_, []) => return Err(BadLine::OpenQuote),
        };
        word.push(byte);
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 8,
        b'a' => 7,
        other => other,
    }
}

/// Writes any bytes as one word, in printable ASCII. Only plain words go without quotes.
pub fn quote(word: &[u8]) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./:@*+~&|=,%".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        return word.iter().copied().map(char::from).collect();
    }
    let mut quoted = String::from('"');
    for byte in word {
        match byte {
            b' '..=b'~' if !b"\"\\".contains(byte) => quoted.push(char::from(*byte)),
            _ => quoted.push_str(&format!("\\x{byte:02x}")),
        }
    }
    quoted + "\""
}

/// One line, without its newline.
pub fn line(directive: &Directive) -> String {
    directive.args.iter().fold(directive.name.clone(), |line, arg| line + " " + &quote(arg))
}

/// A whole file.
pub fn text(directives: &[Directive]) -> String {
    directives.iter().map(|directive| line(directive) + "\n").collect()
}

/// The directive with `***` for each password and password hash.
pub fn masked(directive: &Directive) -> Directive {
    let mut masked = directive.clone();
    let is = |word: &str| {
        directive.args.first().is_some_and(|first| first.eq_ignore_ascii_case(word.as_bytes()))
    };
    let first_secret = match directive.name.as_str() {
        name if SECRET.contains(&name) => 0,
        "rename-command" => 1,
        "sentinel" if is("sentinel-pass") => 1,
        // If the group name was left out, the password comes one argument earlier.
        "sentinel" if is("auth-pass") && directive.args.len() == 3 => 2,
        "sentinel" if is("auth-pass") => 1,
        "sentinel" if is("rename-command") => 3,
        "user" => {
            for (place, word) in masked.args.iter_mut().enumerate() {
                let is_plain_name = place == 0 && !word.contains(&b'>');
                match word.first() {
                    Some(mark @ (b'>' | b'<' | b'#' | b'!')) => *word = [&[*mark], MASK].concat(),
                    // It may be a password that lost its `>` or was split at a space.
                    _ if !is_plain_name && acl::rule(word).is_none() => *word = MASK.to_vec(),
                    _ => {}
                }
            }
            return masked;
        }
        _ => return masked,
    };
    for arg in masked.args.iter_mut().skip(first_secret).filter(|arg| !arg.is_empty()) {
        *arg = MASK.to_vec();
    }
    masked
}
