//! Removes optional fields from a serialized footer that the library rejects and other readers tolerate.
//!
//! Examples are a null count of -1, a vendor's field under an identifier that the format has since assigned, and an
//! annotation that does not apply to its type. The footer is in Thrift's compact protocol.

use crate::varint;

const MAX_DEPTH: usize = 16;

// The field identifiers that lead from `FileMetaData` to a struct.
const SCHEMA_ELEMENT: &[i64] = &[2];
const COLUMN_METADATA: &[i64] = &[4, 1, 3];
const LOGICAL_TYPE_FIELD: i64 = 10;
/// The first of the statistics, encoding statistics, bloom filter and size statistics.
const STATISTICS_FIELD: i64 = 12;
/// DECIMAL, DATE, TIMESTAMP, INTEGER, UNKNOWN and FLOAT16. Values are read alike with and without any other.
const INTERPRETED_LOGICAL_TYPES: [u8; 6] = [5, 6, 8, 10, 11, 15];

/// Returns `None` if `footer` is not valid Thrift.
pub fn strip_optional_fields(mut footer: &[u8]) -> Option<Vec<u8>> {
    let mut output = Vec::with_capacity(footer.len());
    copy_struct(&mut footer, &mut Vec::new(), &mut output).map(|()| output)
}

fn copy_struct(input: &mut &[u8], path: &mut Vec<i64>, output: &mut Vec<u8>) -> Option<()> {
    let mut field_id = 0i64;
    loop {
        let header = *input.split_off_first()?;
        if header == 0 {
            output.push(0);
            return Some(());
        }
        let (delta, type_id) = (i64::from(header >> 4), header & 0x0f);
        field_id = if delta == 0 { varint::read_signed(input)? } else { field_id.checked_add(delta)? };
        let is_dropped = match &path[..] {
            COLUMN_METADATA => field_id >= STATISTICS_FIELD,
            SCHEMA_ELEMENT => {
                field_id == LOGICAL_TYPE_FIELD && !INTERPRETED_LOGICAL_TYPES.contains(&(input.first()? >> 4))
            }
            _ => false,
        };
        let start = output.len();
        // The long form of a header does not depend on the preceding field.
        output.push(type_id);
        varint::write_signed(field_id, output);
        // A boolean field has its value in the header.
        if type_id > 2 {
            path.push(field_id);
            copy_value(type_id, input, path, output)?;
            path.pop();
        }
        if is_dropped {
            output.truncate(start);
        }
    }
}

fn copy_value(type_id: u8, input: &mut &[u8], path: &mut Vec<i64>, output: &mut Vec<u8>) -> Option<()> {
    const LIST: u8 = 9;
    let start = *input;
    match type_id {
        _ if path.len() > MAX_DEPTH => return None,
        // Boolean or byte; integer; double; binary.
        1..=3 => input.split_off(..1).map(drop)?,
        4..=6 => varint::read(input).map(drop)?,
        7 => input.split_off(..8).map(drop)?,
        8 => varint::read(input).and_then(|length| input.split_off(..length as usize)).map(drop)?,
        LIST => {
            let header = *input.split_off_first()?;
            let count = if header >> 4 == 0x0f { varint::read(input)? } else { (header >> 4).into() };
            output.extend_from_slice(&start[..start.len() - input.len()]);
            // The format has no list of lists, whose depth `path` would not bound.
            let element_type = Some(header & 0x0f).filter(|element_type| *element_type != LIST)?;
            return (0..count).try_for_each(|_| copy_value(element_type, input, path, output));
        }
        12 => return copy_struct(input, path, output),
        _ => return None,
    }
    output.extend_from_slice(&start[..start.len() - input.len()]);
    Some(())
}
