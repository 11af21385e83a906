//! Keeps credentials out of a store's errors, which quote URLs and the bodies of replies.

/// Shorter values are no secrets, and hiding them would garble the text.
const SHORTEST_SECRET: usize = 6;

pub fn redact(text: &str, secrets: &[String]) -> String {
    // An XML error can repeat the whole signed request.
    let (before, body) = text.split_once('<').unwrap_or((text, ""));
    let element = |name: &str| body.split_once(&format!("<{name}>"))?.1.split('<').next();
    let parts = [Some(before), element("Code"), element("Message")];
    let words = parts.into_iter().flatten().flat_map(str::split_whitespace);
    // A query can hold a signature or a token.
    let words = words.map(|word| word.split_once('?').map_or(word, |(url, _)| url));
    let secrets = secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.fold(Vec::from_iter(words).join(" "), |text, secret| text.replace(secret, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_query_key_or_signed_request_gets_through() {
        let text = "PUT https://h/a?sig=hidden failed: 403: <?xml?><Error><Code>Denied</Code>\n\
                    <Message>No key AKIAKEY.</Message><CanonicalRequest>token:hidden</CanonicalRequest>";
        assert_eq!(
            redact(text, &["AKIAKEY".into(), "a".into()]),
            "PUT https://h/a failed: 403: Denied No key ***."
        );
    }
}
