//! Finds the boundaries of values in Avro's binary encoding, without decoding them.

use skep_types::Error;

use super::schema::{Field, Schema};
use crate::serde::FieldSpan;
use crate::varint::read_signed;

/// How many items that take no bytes, such as nulls, one block of an array may have.
const MAX_EMPTY_ITEMS: usize = 1 << 10;

pub fn corrupt_value_error() -> Error {
    Error::execution("the Avro file is damaged (a value does not match its schema)")
}

pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(read_signed(input)?).ok()?;
    input.split_off(..length)
}

/// Calls `item` for each item of an array or map, which come in counted blocks.
pub fn for_each_item<'a>(input: &mut &'a [u8], item: &mut dyn FnMut(&mut &'a [u8]) -> Option<()>) -> Option<()> {
    loop {
        let count = read_signed(input)?;
        if count == 0 {
            return Some(());
        }
        // A negative count is followed by the block's size.
        if (count < 0 && read_signed(input).is_none()) || count.unsigned_abs() as usize > input.len() + MAX_EMPTY_ITEMS
        {
            return None;
        }
        (0..count.unsigned_abs()).try_for_each(|_| item(input))?;
    }
}

/// Consumes one value from `input`.
pub fn take_value<'a>(input: &mut &'a [u8], schema: &Schema) -> Option<&'a [u8]> {
    let start = *input;
    match schema {
        Schema::Null => {}
        Schema::Boolean => drop(input.split_off(..1)?),
        Schema::Int(_) | Schema::Long(_) | Schema::Enum(_) => drop(read_signed(input)?),
        Schema::Float => drop(input.split_off(..4)?),
        Schema::Double => drop(input.split_off(..8)?),
        Schema::Bytes(_, Some(fixed)) => drop(input.split_off(..fixed.size)?),
        Schema::Bytes(_, None) => drop(read_bytes(input)?),
        Schema::Array(items) => for_each_item(input, &mut |input| take_value(input, items).map(drop))?,
        Schema::Map(values) => {
            for_each_item(input, &mut |input| read_bytes(input).and(take_value(input, values)).map(drop))?
        }
        Schema::Record(_, fields) => fields.iter().try_for_each(|field| take_value(input, &field.schema).map(drop))?,
        Schema::Union(branches) => {
            let branch = branches.get(read_signed(input)? as usize)?;
            take_value(input, branch)?;
        }
    }
    Some(&start[..start.len() - input.len()])
}

/// Consumes one record from `input`, which is part of `bytes`, and adds a span to each column.
pub fn split_record(bytes: &[u8], input: &mut &[u8], fields: &[Field], columns: &mut [Vec<FieldSpan>]) -> Option<()> {
    for (field, column) in fields.iter().zip(columns) {
        column.push(FieldSpan::from_subslice(bytes, take_value(input, &field.schema)?));
    }
    Some(())
}
