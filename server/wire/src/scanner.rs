//! Finds the end of a Thrift message incrementally. Unframed messages have no length prefix.

use std::io::Result;

use crate::malformed_message_error;

/// The binary protocol's type codes, which the `thrift` crate does not export.
mod code {
    pub const STOP: u8 = 0;
    pub const BOOL: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const DOUBLE: u8 = 4;
    pub const I16: u8 = 6;
    pub const I32: u8 = 8;
    pub const I64: u8 = 10;
    pub const STRING: u8 = 11;
    pub const STRUCT: u8 = 12;
    pub const MAP: u8 = 13;
    pub const SET: u8 = 14;
    pub const LIST: u8 = 15;
}

const MAX_DEPTH: usize = 64;

/// An item that remains to be skipped.
#[derive(Debug, Clone, Copy)]
enum Pending {
    Value(u8),
    Fields,
    /// A number of values whose types alternate between the two codes.
    Elements([u8; 2], usize),
}

/// Each scan resumes where the previous one stopped, so the cost is linear however the input is chunked.
#[derive(Debug)]
pub(crate) struct Scanner {
    position: usize,
    pending: Vec<Pending>,
}

impl Scanner {
    /// A message consists of a version, a method name, a sequence number and a struct.
    pub fn new() -> Self {
        Self { position: 0, pending: [code::STRUCT, code::I32, code::STRING, code::I32].map(Pending::Value).into() }
    }

    /// A lower bound on the message's length.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns the length of the message at the start of `bytes`, or `None` if it is incomplete.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        while let Some(next) = self.pending.pop() {
            if self.pending.len() > MAX_DEPTH {
                return Err(malformed_message_error(format!("nested more than {MAX_DEPTH} levels")));
            }
            if !self.skip_item(next, bytes.get(self.position..).unwrap_or_default())? {
                self.pending.push(next);
                return Ok(None);
            }
        }
        Ok(Some(self.position).filter(|end| *end <= bytes.len()))
    }

    /// Skips one item. Returns false without changing state if `rest` does not contain its complete header.
    fn skip_item(&mut self, next: Pending, rest: &[u8]) -> Result<bool> {
        let length =
            |bytes| usize::try_from(i32::from_be_bytes(bytes)).map_err(|_| malformed_message_error("negative length"));
        self.position += match (next, rest) {
            (Pending::Value(code::BOOL | code::BYTE), _) => 1,
            (Pending::Value(code::I16), _) => 2,
            (Pending::Value(code::I32), _) => 4,
            (Pending::Value(code::I64 | code::DOUBLE), _) => 8,
            (Pending::Value(code::STRING), &[a, b, c, d, ..]) => 4 + length([a, b, c, d])?,
            (Pending::Value(code::LIST | code::SET), &[element, a, b, c, d, ..]) => {
                self.pending.push(Pending::Elements([element; 2], length([a, b, c, d])?));
                5
            }
            (Pending::Value(code::MAP), &[key, value, a, b, c, d, ..]) => {
                self.pending.push(Pending::Elements([key, value], 2 * length([a, b, c, d])?));
                6
            }
            (Pending::Value(code::STRUCT) | Pending::Fields, &[code::STOP, ..]) => 1,
            (Pending::Value(code::STRUCT) | Pending::Fields, &[field, ..]) => {
                self.pending.extend([Pending::Fields, Pending::Value(field)]);
                3
            }
            (Pending::Elements(_, 0), _) => 0,
            (Pending::Elements([first, second], count), [_, ..]) => {
                self.pending.extend([Pending::Elements([second, first], count - 1), Pending::Value(first)]);
                0
            }
            (Pending::Value(code::STRING..=code::LIST) | Pending::Fields | Pending::Elements(..), _) => {
                return Ok(false);
            }
            (Pending::Value(other), _) => return Err(malformed_message_error(format!("unknown type {other}"))),
        };
        Ok(true)
    }
}
