//! A lenient PEM parser. Unlike the one in rustls, it keeps the headers of an encrypted key.

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

use crate::model::text::{is_utf16, lines, without_bom};

pub struct Block {
    pub label: String,
    /// The value of `DEK-Info`, which an encrypted key in the traditional format has.
    pub encryption: Option<String>,
    pub der: Zeroizing<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPem {
    #[error("is empty")]
    Empty,
    #[error("is binary DER, not PEM")]
    Der,
    #[error("is PEM that has been base64-encoded once more")]
    EncodedTwice,
    #[error("is UTF-16 text")]
    Utf16,
    #[error("has no -----BEGIN line")]
    NoBlock,
    #[error("ends in the middle of the block that starts on line {0}")]
    Unfinished(usize),
    #[error("has damaged base64 in the block that starts on line {0}")]
    Damaged(usize),
}

/// Text between the blocks is skipped, as OpenSSL skips it.
pub fn parse(bytes: &[u8]) -> Result<Vec<Block>, BadPem> {
    let mut blocks = Vec::new();
    let mut lines = (1..).zip(lines(bytes).map(<[u8]>::trim_ascii));
    while let Some((start, line)) = lines.next() {
        let label = line.strip_prefix(b"-----BEGIN ").and_then(|rest| rest.strip_suffix(b"-----"));
        let Some(label) = label else { continue };
        let mut encryption = None;
        let mut text = Zeroizing::new(String::with_capacity(4096));
        loop {
            let (_, line) = lines.next().ok_or(BadPem::Unfinished(start))?;
            if line.starts_with(b"-----END ") {
                break;
            } else if let Some(value) = line.strip_prefix(b"DEK-Info:") {
                encryption = Some(String::from_utf8_lossy(value.trim_ascii()).into_owned());
            } else if !line.contains(&b':') {
                text.extend(
                    line.iter().filter(|b| !b.is_ascii_whitespace()).map(|&b| char::from(b)),
                );
            }
        }
        let der = Base64::decode_vec(&text).map_err(|_| BadPem::Damaged(start))?;
        let label = String::from_utf8_lossy(label).into_owned();
        blocks.push(Block { label, encryption, der: Zeroizing::new(der) });
    }
    if !blocks.is_empty() {
        return Ok(blocks);
    }
    Err(match without_bom(bytes).trim_ascii() {
        [] => BadPem::Empty,
        [0x30, 0x80..=0x84, ..] => BadPem::Der,
        text if is_utf16(text) => BadPem::Utf16,
        text if text.starts_with(b"LS0tLS1") => BadPem::EncodedTwice,
        _ => BadPem::NoBlock,
    })
}

pub fn append(out: &mut Vec<u8>, label: &str, der: &[u8]) {
    out.extend(format!("-----BEGIN {label}-----\n").bytes());
    for line in Zeroizing::new(Base64::encode_string(der)).as_bytes().chunks(64) {
        out.extend(line);
        out.push(b'\n');
    }
    out.extend(format!("-----END {label}-----\n").bytes());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::cluster::seeded;

    #[test]
    fn what_is_not_pem_is_named() {
        for (text, fault) in [
            (&b" \r\n"[..], BadPem::Empty),
            (b"\x30\x82\x01\x0a", BadPem::Der),
            (b"LS0tLS1CRUdJTiBDRVJU", BadPem::EncodedTwice),
            (b"\xff\xfe-\0-\0", BadPem::Utf16),
            (b"hello", BadPem::NoBlock),
            (b"\n-----BEGIN X-----\nAAAA\n", BadPem::Unfinished(2)),
            (b"-----BEGIN X-----\nA*AA\n-----END X-----", BadPem::Damaged(1)),
        ] {
            assert_eq!(parse(text).err(), Some(fault));
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn blocks_survive_the_ways_that_files_are_saved(
            der in prop::collection::vec(any::<u8>(), 1..300),
            start in prop::sample::select(&["", "\u{feff}", "Bag Attributes\n  name: x\n", "\n  "]),
            line_end in prop::sample::select(&["\n", "\r\n", " \n\t", "\n\n", "\r"]),
        ) {
            let mut clean = Vec::new();
            append(&mut clean, "CERTIFICATE", &der);
            let one = String::from_utf8(clean).unwrap().trim_end().replace('\n', line_end);
            let blocks = parse(format!("{start}{one}\n{start}{one}").as_bytes()).unwrap();
            prop_assert_eq!(blocks.len(), 2);
            prop_assert!(blocks.iter().all(|block| block.label == "CERTIFICATE" && *block.der == der));
        }
    }
}
