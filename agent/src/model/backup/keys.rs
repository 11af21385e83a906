//! The keys of age, classic (`age1...`) or post-quantum (`age1pq1...`).

#![allow(deprecated, reason = "`age-keygen` makes classic keys unless it is told otherwise")]

use age::{Identity, Recipient, pq, x25519};

use crate::model::text::lines;

/// An error never quotes an entry, because a secret key is easily pasted in its place.
pub fn recipients(keys: &[String]) -> Result<Vec<Box<dyn Recipient>>, String> {
    let is_pq = |key: &String| key.starts_with("age1pq1");
    if keys.iter().any(is_pq) && !keys.iter().all(is_pq) {
        return Err("mixes post-quantum and classic keys, which age refuses; use one kind".into());
    }
    let parse = |(number, key): (usize, &String)| {
        let parsed = match is_pq(key) {
            true => key.parse::<pq::Recipient>().map(|it| Box::new(it) as _).ok(),
            false => key.parse::<x25519::Recipient>().map(|it| Box::new(it) as _).ok(),
        };
        parsed.ok_or(format!("entry {number} is no age public key; `age-keygen -y` prints one"))
    };
    (1..).zip(keys).map(parse).collect()
}

/// The secret keys in a file that `age-keygen` has written.
pub fn identities(file: &[u8]) -> Vec<Box<dyn Identity>> {
    let parse = |line: &str| {
        let classic = line.parse::<x25519::Identity>().map(|it| Box::new(it) as _).ok();
        classic.or_else(|| line.parse::<pq::Identity>().map(|it| Box::new(it) as _).ok())
    };
    lines(file).filter_map(|line| parse(str::from_utf8(line.trim_ascii()).ok()?)).collect()
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn both_kinds_are_read_and_are_not_mixed() {
        let (classic, pq) = (x25519::Identity::generate(), pq::Identity::generate());
        let public = [classic.to_public().to_string(), pq.to_public().to_string()];
        assert!(recipients(&public[..1]).is_ok() && recipients(&public[1..]).is_ok());
        assert!(recipients(&public).is_err());
        let (classic, pq) = (classic.to_string(), pq.to_string());
        let file =
            format!("\u{feff}# made\r\n {} \r\n{}", classic.expose_secret(), pq.expose_secret());
        assert_eq!(identities(file.as_bytes()).len(), 2);
        let refusal = recipients(&[classic.expose_secret().into()]).err().unwrap();
        assert!(!refusal.contains("SECRET"), "{refusal}");
    }
}
