//! Standard JSON, as Hive's JsonSerDe accepts it.

use ::serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::SyntaxError;

struct MemberVisitor<F>(F);

impl<'a, F: FnMut(&'a [u8], &'a [u8])> Visitor<'a> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<(), A::Error> {
        while let Some((key, value)) = object.next_entry::<&RawValue, &RawValue>()? {
            self.0(key.get().as_bytes(), value.get().as_bytes());
        }
        Ok(())
    }
}

/// Calls `visit` with the JSON text of each key and value of the object that starts `text`. Returns what follows it.
pub fn visit_members<'a>(text: &'a [u8], visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<&'a [u8], SyntaxError> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    parser.deserialize_map(MemberVisitor(visit)).map_err(to_syntax_error)?;
    Ok(&text[parser.into_iter::<IgnoredAny>().byte_offset()..])
}

/// Calls `visit` with the JSON text of each element of `array`.
pub fn visit_elements<'a>(array: &'a [u8], visit: impl FnMut(&'a [u8])) -> Result<(), SyntaxError> {
    let elements: Vec<&RawValue> = serde_json::from_slice(array).map_err(to_syntax_error)?;
    elements.into_iter().map(|element| element.get().as_bytes()).for_each(visit);
    Ok(())
}

/// The parser sees one line at a time, so its line number would mislead.
fn to_syntax_error(error: serde_json::Error) -> SyntaxError {
    error.to_string().replace(" at line 1 column ", " at byte ").into()
}
