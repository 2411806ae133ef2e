//! Thrift's SASL handshake, with the PLAIN mechanism. Each message is a status, a length and a payload.

pub const START: u8 = 1;
pub const OK: u8 = 2;
pub const BAD: u8 = 3;
pub const COMPLETE: u8 = 5;

pub const HEADER_BYTES: usize = 5;
const MAX_PAYLOAD_BYTES: usize = 64 << 10;

pub fn encode_message(status: u8, payload: &[u8]) -> Vec<u8> {
    [&[status][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

/// Returns a message's status and payload length, or `None` if the length exceeds `MAX_PAYLOAD_BYTES`.
pub fn parse_header([status, length @ ..]: [u8; HEADER_BYTES]) -> Option<(u8, usize)> {
    Some((status, u32::from_be_bytes(length) as usize)).filter(|(_, length)| *length <= MAX_PAYLOAD_BYTES)
}

/// Encodes both messages of the client's side of the handshake.
pub fn encode_plain_login(user: &str, password: &str) -> Vec<u8> {
    [encode_message(START, b"PLAIN"), encode_message(COMPLETE, format!("\0{user}\0{password}").as_bytes())].concat()
}

/// Returns the user and password in a PLAIN payload. As in Hive, the authorization identity is optional and ignored.
pub fn parse_plain_credentials(payload: &[u8]) -> Option<(&str, &str)> {
    match std::str::from_utf8(payload).ok()?.split('\0').collect::<Vec<_>>()[..] {
        [_, user, password] | [user, password] if !user.is_empty() => Some((user, password)),
        _ => None,
    }
}
