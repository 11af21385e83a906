//! The head of an RDB file, and its checksum.

use std::io::{self, BufRead, Read};

use crc_fast::{CrcAlgorithm, Digest};

use crate::model::ServerVersion;
use crate::model::data_files::{Position, RdbFormat};

const AUX: u8 = 250;
const MODULE_AUX: u8 = 247;
const FUNCTION: u8 = 245;
const END: u8 = 255;
/// Longer strings are skipped, because no field that the agent needs is that long.
const MAX_STRING: u64 = 256;
/// Functions and module data precede the keys. Past this many bytes, assume that there are keys.
const MAX_HEAD: u64 = 1 << 20;
/// Servers write about ten AUX fields, and those that the agent needs come first.
const MAX_FIELDS: usize = 64;
const FIRST_WITH_CHECKSUM: RdbFormat = RdbFormat(5);

#[derive(Debug, PartialEq)]
pub struct Head {
    pub format: RdbFormat,
    pub written_by: Option<ServerVersion>,
    /// In seconds.
    pub taken_at: Option<u64>,
    pub position: Option<Position>,
    pub has_keys: bool,
    /// The memory that its server used, buffers included.
    pub used_memory: Option<u64>,
}

/// Where the checksum says that the RDB content stops.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    At(u64),
    /// It was written with `rdbchecksum no`.
    Unchecked,
    Missing,
}

/// `None` if it does not start as an RDB. What cannot be understood after that is left out.
pub fn head(input: impl Read) -> Option<Head> {
    let mut reader = Reader(input.take(MAX_HEAD));
    let magic: [u8; 9] = reader.array().ok()?;
    let digits = magic.strip_prefix(b"REDIS").or_else(|| magic.strip_prefix(b"VALKEY"))?;
    let format = RdbFormat(str::from_utf8(digits).ok()?.parse().ok()?);
    let mut fields = Vec::new();
    let has_keys = reader.reaches_keys(&mut fields).unwrap_or(true);
    let field = |name| fields.iter().find(|(found, _)| found == name).map(|(_, value)| value);
    let version = |flavour, name| format!("{flavour}-{}", field(name)?).parse().ok();
    let position = field("repl-id").zip(field("repl-offset")).and_then(|(id, offset)| {
        Some(Position { replication_id: id.clone(), offset: offset.parse().ok()?, exact: true })
    });
    Some(Head {
        format,
        written_by: version("valkey", "valkey-ver").or_else(|| version("redis", "redis-ver")),
        taken_at: field("ctime").and_then(|seconds| seconds.parse().ok()),
        position,
        has_keys,
        used_memory: field("used-mem").and_then(|bytes| bytes.parse().ok()),
    })
}

/// Whether these last bytes of a file are those of a complete RDB.
pub fn is_trailer(tail: &[u8]) -> bool {
    tail.len() >= 9 && tail[tail.len() - 9] == END
}

/// The length of the EOF mark of a diskless sync at the end of `tail`, or 0. `redis-cli --rdb -`
/// leaves the mark in its output, and a server stops reading before it.
pub fn transfer_mark(tail: &[u8]) -> usize {
    const LENGTH: usize = 40;
    let Some((content, mark)) = tail.split_last_chunk::<LENGTH>() else { return 0 };
    if is_trailer(content) && mark.iter().all(u8::is_ascii_hexdigit) { LENGTH } else { 0 }
}

/// Finds the end mark that is followed by the checksum of everything before it. That needs no
/// knowledge of value types, which differ by release and by module.
pub fn find_end(mut input: impl BufRead, format: RdbFormat) -> io::Result<End> {
    if format < FIRST_WITH_CHECKSUM {
        return Ok(End::Unchecked);
    }
    // The checksum runs eight bytes behind, and `ahead` holds those eight.
    let (mut crc, mut ahead, mut read, mut unchecked) = (0_u64, 0_u64, 0_u64, false);
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            return Ok(if unchecked { End::Unchecked } else { End::Missing });
        }
        for &byte in chunk {
            let behind = ahead as u8;
            ahead = ahead >> 8 | u64::from(byte) << 56;
            crc = CRC_TABLE[usize::from(crc as u8 ^ behind)] ^ crc >> 8;
            read += 1;
            if behind == END && ahead == crc {
                return Ok(End::At(read));
            }
            // A zero checksum can also occur in a value, so it counts only before EOF or a command.
            unchecked = (behind == END && ahead == 0)
                || (unchecked && (ahead & (u64::MAX >> 8) != 0 || matches!(byte, b'*' | b'#')));
        }
        let length = chunk.len();
        input.consume(length);
    }
}

/// Passes an RDB on, and fails at its end unless the checksum holds. Unlike `find_end`, it keeps up
/// with an upload, but it allows no bytes after the checksum.
pub struct Checked<R> {
    input: R,
    crc: Digest,
    /// Enough for `head` to find the AUX fields.
    start: Vec<u8>,
    tail: Vec<u8>,
    has_ended: bool,
}

impl<R> Checked<R> {
    pub fn new(input: R) -> Self {
        let crc = Digest::new(CrcAlgorithm::Crc64Redis);
        Self { input, crc, start: Vec::new(), tail: Vec::new(), has_ended: false }
    }

    pub fn head(&self) -> Option<Head> {
        head(&self.start[..])
    }

    pub fn length(&self) -> u64 {
        self.crc.get_amount()
    }

    /// Whether the input was read to its end.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn is_whole(&self) -> bool {
        // This CRC of any bytes followed by their own CRC is zero.
        let holds = self.crc.finalize() == 0 || self.tail.ends_with(&[0; 8]);
        holds && is_trailer(&self.tail) && self.head().is_some()
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const START: usize = 4096;
        let length = self.input.read(buffer)?;
        self.has_ended = length == 0 && !buffer.is_empty();
        if self.has_ended && !self.is_whole() {
            return Err(io::Error::other("the RDB is cut short or fails its checksum"));
        }
        let read = &buffer[..length];
        self.crc.update(read);
        self.start.extend(read.iter().take(START - self.start.len()));
        self.tail.extend(&read[length.saturating_sub(9)..]);
        self.tail.drain(..self.tail.len().saturating_sub(9));
        Ok(length)
    }
}

/// CRC-64/Jones, reflected, as Redis uses it.
static CRC_TABLE: [u64; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 {
        let (mut crc, mut bit) = (index as u64, 0);
        while bit < 8 {
            crc = crc >> 1 ^ if crc & 1 == 1 { 0x95ac_9329_ac4b_c9b5 } else { 0 };
            bit += 1;
        }
        table[index] = crc;
        index += 1;
    }
    table
};

struct Reader<R>(R);

enum Length {
    Plain(u64),
    Encoded(u8),
}

impl<R: Read> Reader<R> {
    fn reaches_keys(&mut self, fields: &mut Vec<(String, String)>) -> io::Result<bool> {
        loop {
            match self.array()? {
                [AUX] => {
                    let field = (self.string()?, self.string()?);
                    if fields.len() < MAX_FIELDS {
                        fields.push(field);
                    }
                }
                [FUNCTION] => drop(self.string()?),
                [MODULE_AUX] => self.skip_module_data()?,
                [opcode] => return Ok(opcode != END),
            }
        }
    }

    /// The module's id, then typed values up to a zero.
    fn skip_module_data(&mut self) -> io::Result<()> {
        self.number()?;
        loop {
            match self.number()? {
                0 => return Ok(()),
                1 | 2 => drop(self.number()?),
                3 => drop(self.array::<4>()?),
                4 => drop(self.array::<8>()?),
                5 => drop(self.string()?),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn string(&mut self) -> io::Result<String> {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ok(match self.length()? {
            Length::Plain(length) => text(self.short_bytes(length)?),
            Length::Encoded(0) => i8::from_le_bytes(self.array()?).to_string(),
            Length::Encoded(1) => i16::from_le_bytes(self.array()?).to_string(),
            Length::Encoded(2) => i32::from_le_bytes(self.array()?).to_string(),
            Length::Encoded(3) => {
                let (packed, _unpacked) = (self.number()?, self.number()?);
                text(unpack_lzf(&self.short_bytes(packed)?).unwrap_or_default())
            }
            Length::Encoded(_) => return Err(io::ErrorKind::InvalidData.into()),
        })
    }

    fn short_bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let (mut part, mut bytes) = ((&mut self.0).take(length), Vec::new());
        if length > MAX_STRING {
            io::copy(&mut part, &mut io::sink())?;
        } else {
            part.read_to_end(&mut bytes)?;
        }
        if part.limit() == 0 { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn number(&mut self) -> io::Result<u64> {
        match self.length()? {
            Length::Plain(number) => Ok(number),
            Length::Encoded(_) => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn length(&mut self) -> io::Result<Length> {
        let [first] = self.array()?;
        Ok(Length::Plain(match first {
            ..0x40 => first.into(),
            0x40..0x80 => u16::from_be_bytes([first & 0x3f, self.array::<1>()?[0]]).into(),
            0x80 => u32::from_be_bytes(self.array()?).into(),
            0x81 => u64::from_be_bytes(self.array()?),
            0xc0.. => return Ok(Length::Encoded(first & 0x3f)),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }))
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}

/// A replication id that happens to repeat itself is stored compressed.
fn unpack_lzf(packed: &[u8]) -> Option<Vec<u8>> {
    let (mut input, mut output) = (packed.iter().copied(), Vec::new());
    while let Some(control) = input.next().map(usize::from) {
        let run = match control >> 5 {
            0 => {
                output.extend(input.by_ref().take(control + 1));
                continue;
            }
            7 => 9 + usize::from(input.next()?),
            short => 2 + short,
        };
        let distance = ((control & 0x1f) << 8 | usize::from(input.next()?)) + 1;
        for _ in 0..run {
            output.push(output[output.len().checked_sub(distance)?]);
        }
    }
    Some(output)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_checksum_is_the_one_that_redis_documents() {
        let step = |crc: u64, byte: &u8| CRC_TABLE[usize::from(crc as u8 ^ byte)] ^ crc >> 8;
        assert_eq!(b"123456789".iter().fold(0, step), 0xe9c6_d914_c4b8_d9ca);
    }

    #[test]
    fn a_stream_passes_only_if_it_is_whole() {
        let mut file = b"REDIS0011\xfe\x00\x00\x01k\x01v\xff".to_vec();
        file.extend(crc_fast::checksum(CrcAlgorithm::Crc64Redis, &file).to_le_bytes());
        assert_eq!(find_end(&file[..], RdbFormat(11)).unwrap(), End::At(file.len() as u64));
        let passes = |bytes: &[u8], at| {
            let (first, second) = bytes.split_at(at);
            io::copy(&mut Checked::new(first.chain(second)), &mut io::sink()).is_ok()
        };
        for at in 0..file.len() {
            let mut flipped = file.clone();
            flipped[at] ^= 1;
            assert_eq!(
                [passes(&file, at), passes(&flipped, 0), passes(&file[..at], 0)],
                [true, false, false]
            );
        }
    }

    #[test]
    fn a_compressed_id_and_a_long_offset_are_read() {
        let file = b"REDIS0011\xfa\x07repl-id\xc3\x06\x28\x01ab\xe0\x1d\x01\
                     \xfa\x0brepl-offset\x0a5000000000\xfe\x00";
        let position = head(&file[..]).unwrap().position.unwrap();
        assert_eq!((position.replication_id, position.offset), ("ab".repeat(20), 5_000_000_000));
    }

    #[test]
    fn functions_and_module_data_are_not_keys() {
        let start = b"REDIS0012\xf5\x03lib\xf7\x81moduleid\x02\x01\x05\x02hi\x04eightby.\x00";
        for (next, has_keys) in [(&b"\xff"[..], false), (b"\xfe", true), (b"", true)] {
            assert_eq!(head(&[start, next].concat()[..]).unwrap().has_keys, has_keys);
        }
    }

    #[test]
    fn zeros_inside_a_value_do_not_pass_for_a_missing_checksum() {
        let end = |rest: &[u8]| {
            find_end(&[b"REDIS0009\xff\0\0\0\0\0\0\0\0", rest].concat()[..], RdbFormat(9)).unwrap()
        };
        assert_eq!(end(b""), End::Unchecked);
        assert_eq!(end(b"*1\r\n$4\r\nPING\r\n"), End::Unchecked);
        assert_eq!(end(b"more of the value"), End::Missing);
    }

    #[test]
    fn a_head_of_countless_fields_keeps_only_the_first() {
        let mut fields = Vec::new();
        let file = [b"\xfa\x01a\x00".repeat(1000), vec![END]].concat();
        assert!(!Reader(&file[..]).reaches_keys(&mut fields).unwrap());
        assert_eq!(fields.len(), MAX_FIELDS);
    }

    proptest! {
        #![proptest_config(crate::model::cluster::seeded(256))]

        #[test]
        fn any_bytes_after_the_magic_give_the_format(rest in any::<Vec<u8>>(), opcode in 245_u8..) {
            let file = [b"VALKEY080", &[opcode][..], &rest].concat();
            prop_assert_eq!(head(&file[..]).unwrap().format, RdbFormat(80));
        }
    }
}
