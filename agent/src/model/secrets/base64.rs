//! Padded base64.

const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

pub struct Base64;

impl Base64 {
    pub fn encode_string(bytes: &[u8]) -> String {
        let group = |chunk: &[u8]| {
            let bits =
                (0..3).fold(0, |bits, at| bits << 8 | usize::from(*chunk.get(at).unwrap_or(&0)));
            [0, 1, 2, 3].map(|at| {
                if at > chunk.len() { '=' } else { char::from(DIGITS[bits >> (18 - 6 * at) & 63]) }
            })
        };
        bytes.chunks(3).flat_map(group).collect()
    }

    pub fn decode_vec(text: &str) -> Result<Vec<u8>, &'static str> {
        let (mut bytes, mut bits, mut count) = (Vec::new(), 0usize, 0);
        for digit in text.trim_end_matches('=').bytes() {
            bits = bits << 6 | DIGITS.iter().position(|&it| it == digit).ok_or("bad base64")?;
            count += 6;
            if count >= 8 {
                count -= 8;
                bytes.push((bits >> count) as u8);
            }
        }
        Ok(bytes)
    }
}
