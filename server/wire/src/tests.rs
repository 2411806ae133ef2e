use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::messages::*;
use super::*;

fn create_call() -> MessageHeader {
    MessageHeader::new_call("FetchResults", 7)
}

fn create_response() -> FetchResponse {
    let columns = vec![
        Column { longs: Some(LongColumn::new(vec![-1, 0], vec![2])), ..Column::default() },
        Column { bools: Some(BoolColumn::new(vec![true, false], vec![])), ..Column::default() },
        Column { strings: Some(BinaryColumn::new(vec![vec![], "北京".into()], vec![1])), ..Column::default() },
    ];
    FetchResponse::new(Status::new(StatusCode::SUCCESS, None, None, None), false, RowSet::new(3, vec![], columns))
}

fn decode_message<T: TSerializable>(mut message: &[u8]) -> std::io::Result<T> {
    MessageHeader::read(&mut message)?.decode_body(message)
}

#[test]
fn call_matches_the_binary_protocol_specification() {
    let expected = b"\0\0\0\x1a\x80\x01\0\x01\0\0\0\x01m\0\0\0\x02\x0c\0\x01\x0b\0\x01\0\0\0\x01x\0\0";
    let call = MessageHeader::new_call("m", 2);
    assert_eq!(call.encode(&QueryIdResponse { id: "x".into() }, Framing::Framed).unwrap(), expected);
}

#[test]
fn row_set_encoder_matches_the_generated_encoder() {
    for framing in [Framing::Framed, Framing::Unframed] {
        let mut encoder = RowSetEncoder::new(&create_call(), framing, 3, 3).unwrap();
        let longs = [-1, 0].map(i64::to_be_bytes).concat();
        encoder.write_column(ColumnKind::Long, 2, &[2], |output| output.extend(longs)).unwrap();
        encoder.write_column(ColumnKind::Bool, 2, &[], |output| output.extend([1, 0])).unwrap();
        let write_strings = |output: &mut Vec<u8>| {
            write_binary(b"", output);
            write_binary_with(output, |output| output.extend("北京".as_bytes()));
        };
        encoder.write_column(ColumnKind::String, 2, &[1], write_strings).unwrap();
        assert_eq!(encoder.finish().unwrap(), create_call().encode_reply(&create_response(), framing).unwrap());
    }
}

#[test]
fn exception_is_decoded_as_an_error() {
    let message = create_call().encode_exception(ApplicationErrorKind::UnknownMethod, "no".into(), Framing::Unframed);
    assert_eq!(decode_message::<FetchResponse>(&message.unwrap()).unwrap_err().to_string(), "no");
}

#[test]
fn decoder_output_is_independent_of_chunking() {
    let mut rng = StdRng::seed_from_u64(1);
    for framing in [Framing::Framed, Framing::Unframed] {
        let bytes = create_call().encode_reply(&create_response(), framing).unwrap();
        let (mut decoder, mut message_count) = (MessageDecoder::new(framing, 1000), 0);
        let mut stream = &bytes.repeat(50)[..];
        while let Some(chunk) = stream.split_off(..rng.random_range(1..40).min(stream.len().max(1))) {
            decoder.push(chunk);
            while let Some(message) = decoder.pop().unwrap() {
                assert_eq!(decode_message::<FetchResponse>(&message).unwrap(), create_response());
                message_count += 1;
            }
        }
        assert_eq!(message_count, 50);
    }
}

#[test]
fn corrupt_messages_do_not_panic_and_truncated_ones_are_rejected() {
    let mut rng = StdRng::seed_from_u64(2);
    let original = create_call().encode_reply(&create_response(), Framing::Unframed).unwrap();
    for length in 0..original.len() {
        assert!(decode_message::<FetchResponse>(&original[..length]).is_err());
    }
    for _ in 0..20_000 {
        let mut bytes = original.clone();
        for _ in 0..rng.random_range(1..4) {
            let index = rng.random_range(0..bytes.len());
            bytes[index] = if rng.random() { rng.random() } else { rng.random_range(0..16) };
        }
        let mut decoder = MessageDecoder::new(Framing::Unframed, 1000);
        decoder.push(&bytes);
        if let Ok(Some(message)) = decoder.pop() {
            assert!(bytes.starts_with(&message));
        }
        let _ = decode_message::<FetchResponse>(&bytes);
    }
}

#[test]
fn decoder_rejects_large_and_deep_messages_before_they_are_complete() {
    let get_error = |framing, bytes: &[u8]| {
        let mut decoder = MessageDecoder::new(framing, 1000);
        decoder.push(bytes);
        decoder.pop().unwrap_err().to_string()
    };
    assert!(get_error(Framing::Framed, b"\x7f\xff\xff\xff").contains("limit"));
    assert!(get_error(Framing::Unframed, b"\x80\x01\0\x01\x7f\xff\xff\xff").contains("limit"));
    let nested = [&b"\x80\x01\0\x01\0\0\0\0\0\0\0\0"[..], &b"\x0c\0\x01".repeat(200)].concat();
    assert!(get_error(Framing::Unframed, &nested).contains("64 levels"));
}

/// A message that arrives over HTTP does not pass through [`MessageDecoder`].
#[test]
fn declared_lengths_and_depth_are_limited_without_the_decoder() {
    let get_error = |fields: &[u8]| {
        let message = [b"\x80\x01\0\x01\0\0\0\0\0\0\0\0\x0c\0\x01", fields].concat();
        decode_message::<MetadataRequest>(&message).unwrap_err().to_string()
    };
    assert!(get_error(b"\x0b\0\x03\0\x10\0\0").contains("size 1048576 exceeds"));
    assert!(get_error(&[&b"\x0f\0\x05\x02\0\0\0\x64"[..], &[0; 102]].concat()).contains("size 100 exceeds"));
    for nesting in [&b"\x0c\0\x09"[..], b"\x0f\0\0\0\x01"] {
        let error = get_error(&[&[nesting[0], 0, 9][..], &nesting.repeat(100_000)].concat());
        assert!(error.contains("depth") || error.contains("cannot parse past"), "{error}");
    }
}
