//! The bytes of a connection, as the server and the client decode them: SASL, frames and messages.
#![no_main]

use skep_fuzz as _;
use skep_wire::messages::*;
use skep_wire::{Framing, MessageDecoder, MessageHeader, sasl};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut rest, mut framing) = (data, Framing::Unframed);
    if data.first() == Some(&sasl::START) {
        framing = Framing::Framed;
        for _ in 0..2 {
            let Some((header, after)) = rest.split_first_chunk() else { return };
            let Some((_, length)) = sasl::parse_header(*header) else { return };
            let Some((payload, after)) = after.split_at_checked(length) else { return };
            sasl::parse_plain_credentials(payload);
            rest = after;
        }
    }
    // The messages must not depend on how the input is chunked.
    let expected = split_messages(rest, framing, usize::MAX, usize::MAX);
    assert_eq!(expected, split_messages(rest, framing, usize::MAX, 7));
    // A size limit can only truncate the sequence of messages.
    assert!(expected.starts_with(&split_messages(rest, framing, 200, 7)));
    // Over HTTP, a message arrives without passing through the decoder.
    expected.iter().map(Vec::as_slice).chain([data]).for_each(decode_message);
});

/// Returns the messages before the first error, at which a connection closes.
fn split_messages(data: &[u8], framing: Framing, limit: usize, chunk_bytes: usize) -> Vec<Vec<u8>> {
    let (mut decoder, mut messages) = (MessageDecoder::new(framing, limit), Vec::new());
    for chunk in data.chunks(chunk_bytes) {
        decoder.push(chunk);
        while let Some(next) = decoder.pop().transpose() {
            let Ok(message) = next else { return messages };
            messages.push(message);
        }
    }
    messages
}

fn decode_message(mut message: &[u8]) {
    let Ok(header) = MessageHeader::read(&mut message) else { return };
    macro_rules! decode_as {
        ($($body:ty),*) => { $(let _ = header.decode_body::<$body>(message);)* };
    }
    decode_as!(OpenSessionRequest, ExecuteRequest, MetadataRequest, ColumnsRequest, CrossReferenceRequest);
    decode_as!(FetchRequest, InfoRequest, OperationStatusRequest, OpenSessionResponse, OperationResponse);
    decode_as!(OperationStatusResponse, InfoResponse, SchemaResponse, FetchResponse);
}
