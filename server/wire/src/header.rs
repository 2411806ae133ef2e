//! Encoding and decoding of one call or reply. Every method of TCLIService accepts one struct and returns one.

use std::io::{Error, Result};

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol, TSerializable, TType,
};
use thrift::{ApplicationError, ApplicationErrorKind, TConfiguration};

use crate::malformed_message_error;

const FRAME_HEADER_BYTES: usize = 4;

/// The elements of a request's containers are strings, which occupy at least their length prefix.
const MIN_REQUEST_ELEMENT_BYTES: usize = 4;

/// Whether each message is preceded by its length, as it is after a SASL handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Framed,
    Unframed,
}

/// The type, method name and sequence number of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MessageHeader(TMessageIdentifier);

impl MessageHeader {
    pub fn new_call(method: &str, sequence_number: i32) -> Self {
        Self(TMessageIdentifier::new(method, TMessageType::Call, sequence_number))
    }

    /// Reads the header at the start of `input`, and leaves the message's body in `input`.
    pub fn read(input: &mut &[u8]) -> Result<Self> {
        decode_slice(input, 1, |protocol| protocol.read_message_begin()).map(Self)
    }

    pub fn method(&self) -> &str {
        &self.0.name
    }

    /// Decodes the request in a call's `body`, or the response in a reply's. An exception is returned as an error.
    pub fn decode_body<T: TSerializable>(&self, mut body: &[u8]) -> Result<T> {
        let min_element_bytes = match self.0.message_type {
            TMessageType::Call | TMessageType::OneWay => MIN_REQUEST_ELEMENT_BYTES,
            TMessageType::Reply => 1,
            TMessageType::Exception => {
                let exception = decode_slice(&mut body, 1, thrift::Error::read_application_error_from_in_protocol)?;
                return Err(Error::other(exception.message));
            }
        };
        let value = decode_slice(&mut body, min_element_bytes, |protocol| {
            let mut value = None;
            loop {
                let field = protocol.read_field_begin()?;
                match field.field_type {
                    TType::Stop => return Ok(value),
                    TType::Struct if field.id == Some(self.body_field_id()) => {
                        value = Some(T::read_from_in_protocol(protocol)?);
                    }
                    other => protocol.skip(other)?,
                }
            }
        })?;
        value.ok_or_else(|| malformed_message_error(format!("{} has no argument or result field", self.method())))
    }

    /// Encodes a message with this header.
    pub fn encode(&self, body: &impl TSerializable, framing: Framing) -> Result<Vec<u8>> {
        let mut output = self.begin_message(framing)?;
        append_encoded(&mut output, |protocol| {
            body.write_to_out_protocol(protocol)?;
            protocol.write_field_stop()
        })?;
        finish_message(output, framing)
    }

    /// Encodes the reply to this call.
    pub fn encode_reply(&self, response: &impl TSerializable, framing: Framing) -> Result<Vec<u8>> {
        self.with_type(TMessageType::Reply).encode(response, framing)
    }

    /// Encodes a TApplicationException as the reply to this call.
    pub fn encode_exception(&self, kind: ApplicationErrorKind, message: String, framing: Framing) -> Result<Vec<u8>> {
        let mut output = self.with_type(TMessageType::Exception).begin_message(framing)?;
        let exception = ApplicationError::new(kind, message);
        append_encoded(&mut output, |protocol| {
            thrift::Error::write_application_error_to_out_protocol(&exception, protocol)
        })?;
        finish_message(output, framing)
    }

    pub(crate) fn with_type(&self, message_type: TMessageType) -> Self {
        Self(TMessageIdentifier { message_type, ..self.0.clone() })
    }

    /// Encodes everything that precedes the request, response or exception struct.
    pub(crate) fn begin_message(&self, framing: Framing) -> Result<Vec<u8>> {
        let mut output = Vec::with_capacity(256);
        if framing == Framing::Framed {
            output.extend([0; FRAME_HEADER_BYTES]);
        }
        append_encoded(&mut output, |protocol| {
            protocol.write_message_begin(&self.0)?;
            match self.0.message_type {
                TMessageType::Exception => Ok(()),
                _ => write_field_header(protocol, TType::Struct, self.body_field_id()),
            }
        })?;
        Ok(output)
    }

    /// A method's argument is field 1, and its result is field 0.
    fn body_field_id(&self) -> i16 {
        i16::from(self.0.message_type != TMessageType::Reply)
    }
}

/// Sets the frame length that [`MessageHeader::begin_message`] reserved.
pub(crate) fn finish_message(mut output: Vec<u8>, framing: Framing) -> Result<Vec<u8>> {
    if framing == Framing::Framed {
        let length = output.len() - FRAME_HEADER_BYTES;
        let too_large = |_| Error::other(format!("A Thrift frame of {length} bytes exceeds the protocol's limit"));
        output[..FRAME_HEADER_BYTES].copy_from_slice(&i32::try_from(length).map_err(too_large)?.to_be_bytes());
    }
    Ok(output)
}

pub(crate) fn write_field_header(protocol: &mut dyn TOutputProtocol, field_type: TType, id: i16) -> thrift::Result<()> {
    protocol.write_field_begin(&TFieldIdentifier { name: None, field_type, id: Some(id) })
}

pub(crate) fn append_encoded(
    output: &mut Vec<u8>,
    encode: impl FnOnce(&mut dyn TOutputProtocol) -> thrift::Result<()>,
) -> Result<()> {
    encode(&mut TBinaryOutputProtocol::with_config(output, true, TConfiguration::no_limits())).map_err(Error::other)
}

/// Runs `decode` on `input`. The generated decoders allocate strings and lists at their declared lengths, so those
/// are limited to what `input` can contain.
fn decode_slice<T>(
    input: &mut &[u8],
    min_element_bytes: usize,
    decode: impl FnOnce(&mut dyn TInputProtocol) -> thrift::Result<T>,
) -> Result<T> {
    let byte_count = input.len();
    let configuration = TConfiguration::builder()
        .max_message_size(Some(byte_count))
        .max_frame_size(None)
        .max_string_size(Some(byte_count))
        .max_container_size(Some(byte_count / min_element_bytes))
        .build();
    let result = configuration
        .and_then(|configuration| decode(&mut TBinaryInputProtocol::with_config(input, true, configuration)));
    result.map_err(|error| match error {
        thrift::Error::Protocol(error) => malformed_message_error(error.message),
        thrift::Error::Transport(_) => malformed_message_error(format!("truncated after {byte_count} bytes")),
        other => malformed_message_error(other),
    })
}
