//! Reads one column of a stripe into Arrow: a tree of nodes, one for each ORC column in its type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int8Array, ListArray, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{Field, Fields, Int32Type};
use skep_types::{HiveType, Result, TimeZone};

use super::numbers::{self, Decimals, Timestamps, scatter_by_validity};
use super::runs::{Booleans, ByteRuns, Integers};
use super::stream::{Positions, Stream};
use super::{Input, Stripe, strings};
use crate::proto::{encoding_kind, stream_kind as kind};
use crate::{corrupt_data_error, schema};

/// How many rows are decoded at a time in order to skip them.
const SKIP_ROWS: u64 = 8192;
/// The most elements that the lists of one batch may hold.
const MAX_ELEMENTS: usize = 1 << 28;

pub struct ColumnReader {
    stripe: Arc<Stripe>,
    input: Arc<dyn Input>,
    root: Node,
    /// The row of the stripe that the streams are at.
    row: u64,
}

impl ColumnReader {
    /// `zone` replaces the writer's in files that do not name it.
    pub fn new(stripe: Arc<Stripe>, input: Arc<dyn Input>, column: usize, zone: TimeZone) -> Result<Self> {
        let file = &stripe.file;
        let root = Node::new(&stripe, &input, file.ids[column], &file.columns[column].ty, zone)?;
        Ok(Self { stripe, input, root, row: 0 })
    }

    /// Reads rows of the stripe, none of them before those last read. The array has the Arrow type of the file's
    /// column, except that dictionary-encoded strings stay a dictionary with 32-bit keys.
    pub fn read(&mut self, rows: Range<u64>) -> Result<ArrayRef> {
        if let Some(stride) = self.stripe.file.stride() {
            let group = rows.start / stride;
            if group * stride > self.row && self.root.is_indexed(&self.stripe) {
                self.root.seek(&self.stripe, &self.input, group as usize)?;
                self.row = group * stride;
            }
        }
        while self.row < rows.start {
            let skipped = SKIP_ROWS.min(rows.start - self.row);
            self.root.read(skipped as usize, None)?;
            self.row += skipped;
        }
        self.row = rows.end;
        self.root.read((rows.end - rows.start) as usize, None)
    }
}

struct Node {
    id: usize,
    ty: HiveType,
    present: Option<Booleans>,
    values: Values,
    children: Vec<Node>,
}

enum Values {
    Booleans(Booleans),
    /// TINYINT, or a union's tags.
    Bytes(ByteRuns),
    Integers(Integers),
    Dates {
        days: Integers,
        is_hybrid: bool,
    },
    Floats(Stream),
    Decimals(Decimals),
    Timestamps(Timestamps),
    Strings {
        bytes: Stream,
        lengths: Integers,
    },
    Dictionary {
        keys: Integers,
        entries: ArrayRef,
    },
    Lengths(Integers),
    Struct,
}

impl Node {
    fn new(stripe: &Stripe, input: &Arc<dyn Input>, id: usize, ty: &HiveType, zone: TimeZone) -> Result<Self> {
        let encoding = stripe.encoding(id)?;
        let is_v2 = matches!(encoding.kind(), encoding_kind::DIRECT_V2 | encoding_kind::DICTIONARY_V2);
        let is_dictionary = matches!(encoding.kind(), encoding_kind::DICTIONARY | encoding_kind::DICTIONARY_V2);
        let stream = |kind| stripe.open_stream(input, id, kind);
        let signed = |kind| Integers::new(stream(kind), true, is_v2);
        let unsigned = |kind| Integers::new(stream(kind), false, is_v2);
        let is_hybrid = stripe.file.layout.is_hybrid;
        let values = match ty {
            HiveType::Boolean => Values::Booleans(Booleans::new(stream(kind::DATA))),
            HiveType::TinyInt | HiveType::Union(_) => Values::Bytes(ByteRuns::new(stream(kind::DATA))),
            HiveType::SmallInt | HiveType::Int | HiveType::BigInt => Values::Integers(signed(kind::DATA)),
            HiveType::Date => Values::Dates { days: signed(kind::DATA), is_hybrid },
            HiveType::Float | HiveType::Double => Values::Floats(stream(kind::DATA)),
            &HiveType::Decimal(precision, scale) => Values::Decimals(Decimals {
                digits: stream(kind::DATA),
                scales: signed(kind::SECONDARY),
                precision,
                scale,
            }),
            HiveType::Timestamp | HiveType::TimestampLocalTz => {
                let zone = match &stripe.writer_zone {
                    _ if *ty == HiveType::TimestampLocalTz => TimeZone::UTC,
                    Some(name) => {
                        TimeZone::find(name).ok_or_else(|| corrupt_data_error(format!("unknown time zone '{name}'")))?
                    }
                    None => zone,
                };
                let (seconds, nanos) = (signed(kind::DATA), unsigned(kind::SECONDARY));
                Values::Timestamps(Timestamps { seconds, nanos, zone, is_hybrid })
            }
            HiveType::Array(_) | HiveType::Map(..) => Values::Lengths(unsigned(kind::LENGTH)),
            HiveType::Struct(_) => Values::Struct,
            _ if is_dictionary => {
                let (size, mut lengths) = (encoding.dictionary_size() as usize, unsigned(kind::LENGTH));
                let decode = || strings::read_strings(&mut stream(kind::DICTIONARY_DATA), &mut lengths, size, None, ty);
                Values::Dictionary { keys: unsigned(kind::DATA), entries: stripe.load_dictionary(id, decode)? }
            }
            _ => Values::Strings { bytes: stream(kind::DATA), lengths: unsigned(kind::LENGTH) },
        };
        let (mut children, mut child_id) = (Vec::new(), id + 1);
        for child in schema::get_child_types(ty) {
            children.push(Self::new(stripe, input, child_id, child, zone)?);
            child_id += schema::count_columns(child);
        }
        let present = stripe.has_stream(id, kind::PRESENT).then(|| Booleans::new(stream(kind::PRESENT)));
        Ok(Self { id, ty: ty.clone(), present, values, children })
    }

    fn is_indexed(&self, stripe: &Stripe) -> bool {
        stripe.has_stream(self.id, kind::ROW_INDEX) && self.children.iter().all(|child| child.is_indexed(stripe))
    }

    fn seek(&mut self, stripe: &Stripe, input: &Arc<dyn Input>, group: usize) -> Result<()> {
        let entry = stripe
            .load_row_index(input, self.id)?
            .entries
            .get(group)
            .ok_or_else(|| corrupt_data_error("an index is too short"))?;
        let positions = &mut Positions(&entry.positions);
        if let Some(present) = &mut self.present {
            present.seek(positions)?;
        }
        match &mut self.values {
            Values::Booleans(values) => values.seek(positions)?,
            Values::Bytes(values) => values.seek(positions)?,
            Values::Integers(values)
            | Values::Dates { days: values, .. }
            | Values::Dictionary { keys: values, .. }
            | Values::Lengths(values) => values.seek(positions)?,
            Values::Floats(values) => values.seek(positions)?,
            Values::Decimals(Decimals { digits: first, scales: second, .. })
            | Values::Strings { bytes: first, lengths: second } => {
                first.seek(positions)?;
                second.seek(positions)?;
            }
            Values::Timestamps(values) => {
                values.seconds.seek(positions)?;
                values.nanos.seek(positions)?;
            }
            Values::Struct => {}
        }
        self.children.iter_mut().try_for_each(|child| child.seek(stripe, input, group))
    }

    /// Reads `rows` rows, of which the file holds only those that are valid in `parent`.
    fn read(&mut self, rows: usize, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
        let nulls = match &mut self.present {
            Some(present) => {
                let valid = present.take(rows - parent.map_or(0, NullBuffer::null_count))?;
                Some(NullBuffer::new(scatter_bits_by_validity(valid, parent)))
            }
            None => parent.cloned(),
        };
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        Ok(match &mut self.values {
            Values::Booleans(values) => {
                Arc::new(BooleanArray::new(scatter_bits_by_validity(values.take(count)?, nulls.as_ref()), nulls))
            }
            Values::Bytes(values) => {
                let bytes = values.take(count)?.iter().map(|byte| *byte as i8).collect();
                let bytes = Int8Array::new(scatter_by_validity(bytes, nulls.as_ref()).into(), nulls);
                if self.ty == HiveType::TinyInt { Arc::new(bytes) } else { self.read_union(bytes)? }
            }
            Values::Integers(values) => numbers::convert_integers(values.take(count)?, nulls, &self.ty),
            Values::Dates { days, is_hybrid } => numbers::convert_dates(days.take(count)?, nulls, *is_hybrid),
            Values::Floats(values) => numbers::read_floats(values, count, nulls, &self.ty)?,
            Values::Decimals(values) => values.read(count, nulls)?,
            Values::Timestamps(values) => values.read(count, nulls)?,
            Values::Strings { bytes, lengths } => strings::read_strings(bytes, lengths, count, nulls, &self.ty)?,
            Values::Dictionary { keys, entries } => strings::build_dictionary_array(keys.take(count)?, nulls, entries)?,
            Values::Lengths(lengths) => {
                let lengths = lengths.take(count)?;
                let total = lengths.iter().fold(0usize, |total, length| total.saturating_add(*length as usize));
                if total > MAX_ELEMENTS {
                    return Err(corrupt_data_error("its lists are too long"));
                }
                let lengths = scatter_by_validity(lengths.to_vec(), nulls.as_ref());
                let offsets = OffsetBuffer::from_lengths(lengths.into_iter().map(|length| length as usize));
                let mut members = self.read_children(total, None)?;
                let elements = match &self.ty {
                    HiveType::Map(key, value) => {
                        assemble_nested(&HiveType::map_entry(key, value), members, None, total)?
                    }
                    _ => members.swap_remove(0),
                };
                let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
                Arc::new(ListArray::try_new(field, offsets, elements, nulls)?)
            }
            Values::Struct => {
                let fields = self.read_children(rows, nulls.as_ref())?;
                assemble_nested(&self.ty, fields, nulls, rows)?
            }
        })
    }

    fn read_children(&mut self, rows: usize, nulls: Option<&NullBuffer>) -> Result<Vec<ArrayRef>> {
        self.children.iter_mut().map(|child| child.read_nested(rows, nulls)).collect()
    }

    fn read_nested(&mut self, rows: usize, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
        let array = self.read(rows, parent)?;
        match array.as_dictionary_opt::<Int32Type>() {
            Some(dictionary) => Ok(arrow::compute::take(dictionary.values(), dictionary.keys(), None)?),
            None => Ok(array),
        }
    }

    fn read_union(&mut self, tags: Int8Array) -> Result<ArrayRef> {
        if tags.iter().flatten().any(|tag| tag as usize >= self.children.len()) {
            return Err(corrupt_data_error("a union has an unknown tag"));
        }
        let (rows, nulls) = (tags.len(), tags.nulls().cloned());
        let mut fields: Vec<ArrayRef> = vec![Arc::new(tags.clone())];
        for (tag, child) in self.children.iter_mut().enumerate() {
            let chosen: NullBuffer = tags.iter().map(|row| row == Some(tag as i8)).collect();
            fields.push(child.read_nested(rows, Some(&chosen))?);
        }
        assemble_nested(&self.ty, fields, nulls, rows)
    }
}

fn assemble_nested(ty: &HiveType, columns: Vec<ArrayRef>, nulls: Option<NullBuffer>, rows: usize) -> Result<ArrayRef> {
    let fields = match ty.arrow_type() {
        arrow::datatypes::DataType::Struct(fields) => fields,
        _ => Fields::empty(),
    };
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows)?))
}

/// Puts each bit at the next valid row, and false at the others.
fn scatter_bits_by_validity(bits: BooleanBuffer, nulls: Option<&NullBuffer>) -> BooleanBuffer {
    let Some(nulls) = nulls else { return bits };
    let mut spread = BooleanBufferBuilder::new(nulls.len());
    spread.append_n(nulls.len(), false);
    nulls.valid_indices().zip(&bits).for_each(|(row, bit)| spread.set_bit(row, bit));
    spread.finish()
}
