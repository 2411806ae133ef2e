//! Splits the byte stream of a connection into complete messages.

use std::io::{Error, ErrorKind, Result};

use crate::Framing;
use crate::scanner::Scanner;

#[derive(Debug)]
pub struct MessageDecoder {
    framing: Framing,
    limit: usize,
    /// The bytes received so far of the next frame's length prefix.
    frame_header: Vec<u8>,
    remaining_frame_bytes: usize,
    bytes: Vec<u8>,
    scanner: Scanner,
}

impl MessageDecoder {
    /// `limit` is the maximum size of a message in bytes.
    pub fn new(framing: Framing, limit: usize) -> Self {
        Self {
            framing,
            limit,
            frame_header: Vec::new(),
            remaining_frame_bytes: 0,
            bytes: Vec::new(),
            scanner: Scanner::new(),
        }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        if self.framing == Framing::Unframed {
            return self.bytes.extend_from_slice(bytes);
        }
        while let Some((&first, rest)) = bytes.split_first() {
            if self.remaining_frame_bytes > 0 {
                let (payload, rest) = bytes.split_at(self.remaining_frame_bytes.min(bytes.len()));
                self.bytes.extend_from_slice(payload);
                self.remaining_frame_bytes -= payload.len();
                bytes = rest;
                continue;
            }
            self.frame_header.push(first);
            bytes = rest;
            if let Ok(length) = self.frame_header.as_slice().try_into() {
                self.remaining_frame_bytes = u32::from_be_bytes(length) as usize;
                self.frame_header.clear();
            }
        }
    }

    /// Returns the next message if it is complete. A declared length above the limit is rejected before the data arrives.
    /// After an error the offset of the next message is unknown, so the connection must close.
    pub fn pop(&mut self) -> Result<Option<Vec<u8>>> {
        let end = self.scanner.scan(&self.bytes)?;
        if end.unwrap_or(self.scanner.position().max(self.bytes.len() + self.remaining_frame_bytes)) > self.limit {
            let message = format!("The message is larger than the limit of {} bytes", self.limit);
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        Ok(end.map(|end| {
            self.scanner = Scanner::new();
            let rest = self.bytes.split_off(end);
            std::mem::replace(&mut self.bytes, rest)
        }))
    }

    /// The bytes received so far of the next message.
    pub fn buffered_bytes(&self) -> &[u8] {
        &self.bytes
    }
}
