//! Numbers in other bases, and bytes as text.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use encoding_rs::Encoding;
use skep_types::{Error, HiveType, Result};

use super::string::convert_to_text_or_binary;
use crate::TypedExpr;
use crate::batch::{Compiled, append_bytes};
use crate::call::Call;
use crate::function::Function as F;

pub const FUNCTIONS: &[F] = &[
    F::scalar("bin(bigint n)", "A number in binary.", "bin(5) => 101", |call| {
        call.bind_bytes(HiveType::String, |row, out| write!(out, "{:b}", row.long(0)).ok())
    }),
    F::scalar(
        "hex(value)",
        "An integer, or the bytes of a string, in hexadecimal.",
        "hex(255), hex('ab') => FF, 6162",
        |mut call| {
            if call.ty(0).is_integer() {
                call.cast(0, &HiveType::BigInt)?;
                return call.bind_bytes(HiveType::String, |row, out| write!(out, "{:X}", row.long(0)).ok());
            }
            convert_to_text_or_binary(&mut call, 0)?;
            call.bind_bytes(HiveType::String, |row, out| append_bytes(out, hex::encode_upper(row.bytes(0))))
        },
    ),
    F::scalar(
        "unhex(string digits)",
        "The bytes that hexadecimal digits stand for.",
        "string(unhex('6162')) => ab",
        |call| {
            call.bind_bytes(HiveType::Binary, |row, out| {
                append_bytes(out, hex::decode([&b"0"[..row.bytes(0).len() % 2], row.bytes(0)].concat()).ok()?)
            })
        },
    ),
    F::scalar(
        "conv(string number, int from_base, int to_base)",
        "A 64-bit number in another base, 2 to 36. It is unsigned unless `to_base` is negative.",
        "conv('ff', 16, 2), conv(-1, 10, 16) => 11111111, FFFFFFFFFFFFFFFF",
        |call| call.bind_bytes(HiveType::String, |row, out| convert_base(row.str(0), row.int(1), row.int(2), out)),
    ),
    F::scalar("base64(binary bytes)", "Bytes in Base64.", "base64(binary('ab')) => YWI=", |call| {
        call.bind_bytes(HiveType::String, |row, out| append_bytes(out, STANDARD.encode(row.bytes(0))))
    }),
    F::scalar(
        "unbase64(string text)",
        "Decodes Base64, of either alphabet, skipping other characters.",
        "string(unbase64('YWI=')) => ab",
        |call| call.bind_bytes(HiveType::Binary, |row, out| from_base64(row.bytes(0), out)),
    ),
    F::scalar(
        "encode(string text, string charset)",
        "A string's bytes in a character set.",
        "hex(encode('é', 'ISO-8859-1')) => E9",
        |call| bind_transcode(call, HiveType::Binary, Charset::encode),
    ),
    F::scalar(
        "decode(binary bytes, string charset)",
        "The string that bytes stand for.",
        "decode(unhex('00E9'), 'UTF-16BE') => é",
        |call| bind_transcode(call, HiveType::String, Charset::decode),
    ),
];

/// Reading stops at the first character that is not a digit, and a number too large becomes the largest.
fn convert_base(number: &str, from: i32, to: i32, out: &mut Vec<u8>) -> Option<()> {
    let base = |base: u32| (2..=36).contains(&base).then_some(base);
    let (from, radix) = (base(from as u32)?, u64::from(base(to.unsigned_abs())?));
    let (negative, digits) = (number.as_bytes().first()? == &b'-', number.strip_prefix('-').unwrap_or(number));
    let read = |value: u64, digit: u32| value.saturating_mul(from.into()).saturating_add(digit.into());
    let value = digits.chars().map_while(|digit| digit.to_digit(from)).fold(0, read) as i64;
    let mut rest = match (to < 0, negative) {
        (true, _) => value.unsigned_abs(),
        (false, true) => (if value < 0 { -1 } else { -value }) as u64,
        (false, false) => value as u64,
    };
    out.extend((to < 0 && (negative || value < 0)).then_some(b'-'));
    let start = out.len();
    while rest > 0 || out.len() == start {
        out.push(char::from_digit((rest % radix) as u32, 36)?.to_ascii_uppercase() as u8);
        rest /= radix;
    }
    out[start..].reverse();
    Some(())
}

fn from_base64(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
    let standard = |symbol: &u8| match symbol {
        b'-' | b'+' => Some(b'+'),
        b'_' | b'/' => Some(b'/'),
        _ => symbol.is_ascii_alphanumeric().then_some(*symbol),
    };
    let mut symbols: Vec<_> = text.iter().take_while(|symbol| **symbol != b'=').filter_map(standard).collect();
    symbols.truncate(symbols.len() - usize::from(symbols.len() % 4 == 1));
    LENIENT.decode_vec(symbols, out).ok()
}

#[derive(Clone, Copy)]
enum Charset {
    /// Each byte is the character of that number, up to the one given.
    Direct(char),
    /// Java writes a byte order mark, and reads big-endian without one.
    Utf16,
    Other(&'static Encoding),
}

impl Charset {
    fn find(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().as_str() {
            "US-ASCII" | "ASCII" => Self::Direct('\x7f'),
            "ISO-8859-1" | "ISO8859-1" | "ISO8859_1" | "LATIN1" => Self::Direct('\u{ff}'),
            "UTF-16" | "UTF16" => Self::Utf16,
            _ => Self::Other(
                Encoding::for_label_no_replacement(name.as_bytes())
                    .ok_or_else(|| Error::unsupported(format!("The character set {name}")))?,
            ),
        })
    }

    fn encode(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let text = std::str::from_utf8(text).ok()?;
        match self {
            Self::Direct(last) => {
                text.chars().try_for_each(|character| (character <= last).then(|| out.push(character as u8)))
            }
            Self::Utf16 => {
                append_bytes(out, if text.is_empty() { &b""[..] } else { b"\xfe\xff" });
                Self::Other(encoding_rs::UTF_16BE).encode(text.as_bytes(), out)
            }
            Self::Other(utf) if utf == encoding_rs::UTF_16BE => {
                text.encode_utf16().try_for_each(|unit| append_bytes(out, unit.to_be_bytes()))
            }
            Self::Other(utf) if utf == encoding_rs::UTF_16LE => {
                text.encode_utf16().try_for_each(|unit| append_bytes(out, unit.to_le_bytes()))
            }
            Self::Other(encoding) => match encoding.encode(text) {
                (bytes, _, false) => append_bytes(out, bytes),
                _ => None,
            },
        }
    }

    fn decode(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match (self, bytes) {
            (Self::Direct(last), _) => bytes
                .iter()
                .map(|byte| char::from(*byte))
                .try_for_each(|c| super::string::append_char(out, Some(c).filter(|c| *c <= last)?)),
            (Self::Utf16, [0xff, 0xfe, rest @ ..]) => Self::Other(encoding_rs::UTF_16LE).decode(rest, out),
            (Self::Utf16, [0xfe, 0xff, rest @ ..] | rest) => Self::Other(encoding_rs::UTF_16BE).decode(rest, out),
            (Self::Other(encoding), _) => {
                append_bytes(out, encoding.decode_without_bom_handling_and_without_replacement(bytes)?.as_bytes())
            }
        }
    }
}

fn bind_transcode(
    call: Call,
    ty: HiveType,
    convert: fn(Charset, &[u8], &mut Vec<u8>) -> Option<()>,
) -> Result<TypedExpr> {
    let charset = Compiled::new(&call, 1, Charset::find)?;
    call.bind_kernel(ty, move |batch| {
        let mut charset = charset.clone();
        batch.map_bytes(|row, out| {
            convert(*charset.get(row)?, row.bytes(0), out).or_else(|| {
                row.fail(Error::execution(format!("A value has characters or bytes that {} lacks", row.str(1))))
            })
        })
    })
}
