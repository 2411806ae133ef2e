//! Writes one column of a stripe: a tree of writers, one for each ORC column in its type.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, GenericByteViewArray, UInt32Array};
use arrow::compute::{filter, take};
use arrow::datatypes::{
    ByteViewType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use skep_types::calendar::split_nanos;
use skep_types::{Error, HiveType, Result, TimeZone, ViewBuilder, text};

use super::WriteOptions;
use super::stream::{self, BitStream, ByteStream, Encoded, IntegerStream, Stream};
use super::strings::StringWriter;
use crate::encoding::integer_encode::find_min_max;
use crate::proto::{self, encoding_kind, stream_kind as kind};
use crate::statistics::{StatisticsBuilder, format_decimal};
use crate::{BASE_SECOND, BloomFilter, Value, schema};

pub struct ColumnWriter {
    ty: HiveType,
    present: BitStream,
    values: Values,
    pub children: Vec<ColumnWriter>,
    /// The current row group's statistics, and those of the groups before it.
    statistics_builder: StatisticsBuilder,
    groups: Vec<StatisticsBuilder>,
    bloom: Option<BloomFilter>,
    blooms: Vec<proto::BloomFilter>,
}

enum Values {
    Booleans(BitStream),
    /// TINYINT, or a union's tags.
    Bytes(ByteStream),
    Integers(IntegerStream),
    Floats(Stream),
    Decimals {
        digits: Stream,
        scales: IntegerStream,
    },
    Timestamps {
        seconds: IntegerStream,
        nanos: IntegerStream,
    },
    Strings(Box<StringWriter>),
    Lengths(IntegerStream),
    Struct,
}

/// One ORC column of a stripe.
pub struct EncodedColumn {
    pub encoding: proto::ColumnEncoding,
    pub index: Vec<Encoded>,
    pub data: Vec<Encoded>,
    pub statistics_builder: StatisticsBuilder,
}

impl ColumnWriter {
    pub fn new(ty: &HiveType, options: &WriteOptions, has_bloom: bool) -> Self {
        let (signed, unsigned) = (|| IntegerStream::new(options, true), || IntegerStream::new(options, false));
        let values = match ty {
            HiveType::Boolean => Values::Booleans(BitStream::new()),
            HiveType::TinyInt | HiveType::Union(_) => {
                Values::Bytes(ByteStream { stream: Stream::new(options), values: Vec::new() })
            }
            HiveType::SmallInt | HiveType::Int | HiveType::BigInt | HiveType::Date => Values::Integers(signed()),
            HiveType::Float | HiveType::Double => Values::Floats(Stream::new(options)),
            HiveType::Decimal(..) => Values::Decimals { digits: Stream::new(options), scales: signed() },
            HiveType::Timestamp | HiveType::TimestampLocalTz => {
                Values::Timestamps { seconds: signed(), nanos: unsigned() }
            }
            HiveType::Array(_) | HiveType::Map(..) => Values::Lengths(unsigned()),
            HiveType::Struct(_) => Values::Struct,
            _ => Values::Strings(Box::new(StringWriter::new(options, ty.is_text()))),
        };
        let has_filter = has_bloom && options.stride > 0 && !ty.is_nested() && *ty != HiveType::Boolean;
        Self {
            ty: ty.clone(),
            present: BitStream::new(),
            values,
            children: schema::get_child_types(ty)
                .into_iter()
                .map(|child| Self::new(child, options, has_bloom))
                .collect(),
            statistics_builder: StatisticsBuilder::default(),
            groups: Vec::new(),
            bloom: has_filter.then(|| BloomFilter::new(options.stride, options.bloom_false_positives)),
            blooms: Vec::new(),
        }
    }

    pub fn size(&self) -> usize {
        let values = match &self.values {
            Values::Booleans(values) => values.size(),
            Values::Bytes(values) => values.stream.size() + values.values.len(),
            Values::Integers(values) | Values::Lengths(values) => values.size(),
            Values::Floats(values) => values.size(),
            Values::Decimals { digits, scales } => digits.size() + scales.size(),
            Values::Timestamps { seconds, nanos } => seconds.size() + nanos.size(),
            Values::Strings(values) => values.size(),
            Values::Struct => 0,
        };
        self.present.size() + values + self.children.iter().map(Self::size).sum::<usize>()
    }

    /// `zone_offset` is that of the stripe's writer zone, in seconds.
    pub fn write(&mut self, array: &ArrayRef, zone_offset: i64) -> Result<()> {
        let array = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                self.present.append(nulls.inner());
                self.statistics_builder.has_null = true;
                filter(array, &BooleanArray::new(nulls.inner().clone(), None))?
            }
            None => {
                self.present.append_ones(array.len());
                array.clone()
            }
        };
        self.statistics_builder.values += array.len() as u64;
        if array.is_empty() {
            return Ok(());
        }
        if self.ty.is_nested() {
            self.write_nested(&array, zone_offset)
        } else {
            self.write_primitive(&array, zone_offset)
        }
    }

    fn write_nested(&mut self, array: &ArrayRef, zone_offset: i64) -> Result<()> {
        let members = match &mut self.values {
            Values::Lengths(lengths) => {
                let (list, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().value_offsets());
                lengths.values.extend(offsets.windows(2).map(|pair| i64::from(pair[1] - pair[0])));
                let elements = list.values().slice(offsets[0] as usize, (offsets[list.len()] - offsets[0]) as usize);
                if matches!(self.ty, HiveType::Map(..)) {
                    elements.as_struct().columns().to_vec()
                } else {
                    vec![elements]
                }
            }
            Values::Bytes(written) => {
                let fields = array.as_struct().columns();
                let tags = fields[0].as_primitive::<Int8Type>().values();
                if let Some(tag) = tags.iter().find(|tag| **tag as usize >= self.children.len()) {
                    return Err(Error::execution(format!("A union has no alternative {tag}")));
                }
                written.values.extend(tags.iter().map(|tag| *tag as u8));
                let rows =
                    |tag| UInt32Array::from_iter_values((0..).zip(tags).filter(|row| *row.1 == tag).map(|row| row.0));
                fields[1..]
                    .iter()
                    .zip(0..=i8::MAX)
                    .map(|(field, tag)| take(field, &rows(tag), None))
                    .collect::<Result<_, _>>()?
            }
            _ => array.as_struct().columns().to_vec(),
        };
        self.children.iter_mut().zip(&members).try_for_each(|(child, member)| child.write(member, zone_offset))
    }

    fn write_primitive(&mut self, array: &ArrayRef, zone_offset: i64) -> Result<()> {
        let (statistics, bloom) = (&mut self.statistics_builder, &mut self.bloom);
        match (&mut self.values, &self.ty) {
            (Values::Booleans(written), _) => {
                written.append(array.as_boolean().values());
                statistics.add(array.as_boolean().true_count() as i128);
            }
            (Values::Bytes(written), _) => {
                let values: Vec<_> = array.as_primitive::<Int8Type>().values().iter().map(|v| i64::from(*v)).collect();
                written.values.extend(values.iter().map(|value| *value as u8));
                record_integer_statistics(&values, statistics, bloom);
            }
            (Values::Integers(IntegerStream { values, .. }), ty) => {
                let start = values.len();
                match ty {
                    HiveType::SmallInt => values.extend(widen_integers::<Int16Type>(array)),
                    HiveType::Int => values.extend(widen_integers::<Int32Type>(array)),
                    HiveType::Date => values.extend(widen_integers::<Date32Type>(array)),
                    _ => values.extend(widen_integers::<Int64Type>(array)),
                }
                record_integer_statistics(&values[start..], statistics, bloom);
            }
            (Values::Floats(written), HiveType::Float) => {
                let values = array.as_primitive::<Float32Type>().values();
                written.uncompressed.extend(values.iter().flat_map(|value| value.to_le_bytes()));
                record_float_statistics(values.iter().map(|value| f64::from(*value)), statistics, bloom);
            }
            (Values::Floats(written), _) => {
                let values = array.as_primitive::<Float64Type>().values();
                written.uncompressed.extend(values.iter().flat_map(|value| value.to_le_bytes()));
                record_float_statistics(values.iter().copied(), statistics, bloom);
            }
            (Values::Decimals { digits, scales }, &HiveType::Decimal(_, scale)) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                write_decimals(values, scale, &mut digits.uncompressed, &mut scales.values);
                record_bounds(values, statistics);
                values.iter().for_each(|value| statistics.add(*value));
                if let Some(bloom) = bloom {
                    values.iter().for_each(|value| bloom.add_bytes(format_decimal(*value, scale).as_bytes()));
                }
            }
            (Values::Timestamps { seconds, nanos }, ty) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                let zone_offset = if *ty == HiveType::Timestamp { zone_offset } else { 0 };
                for (second, fraction) in values.iter().map(|value| split_nanos(*value)) {
                    // Readers take a second off such a value, as Hive's writer rounds it towards zero.
                    seconds.values.push(second + i64::from(second < zone_offset && fraction > 999_999) - BASE_SECOND);
                    nanos.values.push(encode_nanos(fraction));
                }
                record_bounds(values, statistics);
                if let Some(bloom) = bloom {
                    values.iter().for_each(|value| bloom.add_integer(value.div_euclid(1_000_000) as i64));
                }
            }
            (Values::Strings(written), HiveType::Binary) => {
                record_string_statistics(array.as_binary_view(), statistics, bloom);
                array.as_binary_view().bytes_iter().try_for_each(|value| written.push_direct(value))?;
            }
            (Values::Strings(written), ty) => {
                let values = if let HiveType::Char(_) = ty { &pad_chars(array, ty) } else { array };
                record_string_statistics(values.as_string_view(), statistics, bloom);
                written.extend(values.as_string_view())?;
            }
            (_, ty) => return Err(Error::internal(format!("No ORC encoder for {ty}"))),
        }
        Ok(())
    }

    pub fn start_group(&mut self) -> Result<()> {
        match &mut self.values {
            Values::Floats(stream) | Values::Decimals { digits: stream, .. } => stream.record_position(&[])?,
            Values::Strings(values) => values.start_group()?,
            _ => {}
        }
        self.children.iter_mut().try_for_each(Self::start_group)
    }

    pub fn end_group(&mut self) -> Result<()> {
        self.present.end_group();
        match &mut self.values {
            Values::Booleans(values) => values.end_group(),
            Values::Bytes(values) => values.end_group()?,
            Values::Integers(values) | Values::Lengths(values) | Values::Decimals { scales: values, .. } => {
                values.end_group()?;
            }
            Values::Timestamps { seconds, nanos } => {
                seconds.end_group()?;
                nanos.end_group()?;
            }
            Values::Strings(values) => values.end_group(&mut self.statistics_builder)?,
            Values::Floats(_) | Values::Struct => {}
        }
        self.groups.push(std::mem::take(&mut self.statistics_builder));
        self.blooms.extend(self.bloom.as_mut().map(BloomFilter::take_proto));
        self.children.iter_mut().try_for_each(Self::end_group)
    }

    /// This column and its descendants, in the order of their numbers.
    pub fn finish(mut self, options: &WriteOptions) -> Result<Vec<EncodedColumn>> {
        let mut encoding = proto::ColumnEncoding { kind: Some(encoding_kind::DIRECT_V2), ..Default::default() };
        if matches!(self.values, Values::Booleans(_) | Values::Bytes(_) | Values::Floats(_) | Values::Struct) {
            encoding.kind = Some(encoding_kind::DIRECT);
        }
        let mut data = match self.values {
            Values::Booleans(values) => vec![values.finish(kind::DATA, options)?],
            Values::Bytes(values) => vec![values.stream.finish(kind::DATA)?],
            Values::Integers(values) => vec![values.finish(kind::DATA)?],
            Values::Floats(values) => vec![values.finish(kind::DATA)?],
            Values::Decimals { digits, scales } => vec![digits.finish(kind::DATA)?, scales.finish(kind::SECONDARY)?],
            Values::Timestamps { seconds, nanos } => vec![seconds.finish(kind::DATA)?, nanos.finish(kind::SECONDARY)?],
            Values::Strings(values) => {
                let (streams, dictionary_size) = values.finish(&mut self.groups, options)?;
                if dictionary_size.is_some() {
                    (encoding.kind, encoding.dictionary_size) = (Some(encoding_kind::DICTIONARY_V2), dictionary_size);
                }
                streams
            }
            Values::Lengths(values) => vec![values.finish(kind::LENGTH)?],
            Values::Struct => Vec::new(),
        };
        let mut statistics_builder = StatisticsBuilder::default();
        self.groups.iter().for_each(|group| statistics_builder.merge(group));
        if statistics_builder.has_null {
            data.insert(0, self.present.finish(kind::PRESENT, options)?);
        }

        let mut index = Vec::new();
        let mut add_index = |kind, bytes| index.push(Encoded { kind, bytes, positions: Vec::new() });
        if options.stride > 0 {
            let entry = |(group, statistics_builder): (usize, &StatisticsBuilder)| proto::RowIndexEntry {
                positions: data.iter().filter_map(|stream| stream.positions.get(group)).flatten().copied().collect(),
                statistics: Some(statistics_builder.to_proto(&self.ty)),
            };
            let entries = self.groups.iter().enumerate().map(entry).collect();
            add_index(kind::ROW_INDEX, stream::encode_message(&proto::RowIndex { entries }, options)?);
        }
        if self.bloom.is_some() {
            // Says that timestamps were hashed in UTC.
            encoding.bloom_encoding = Some(1);
            let filters = proto::BloomFilterIndex { filters: self.blooms };
            add_index(kind::BLOOM_FILTER_UTF8, stream::encode_message(&filters, options)?);
        }
        let mut columns = vec![EncodedColumn { encoding, index, data, statistics_builder }];
        for child in self.children {
            columns.append(&mut child.finish(options)?);
        }
        Ok(columns)
    }

    /// Counts rows of the root struct, whose fields the caller writes itself.
    pub fn add_rows(&mut self, rows: usize) {
        self.statistics_builder.values += rows as u64;
    }
}

fn widen_integers<T: arrow::array::ArrowPrimitiveType<Native: Into<i64>>>(
    array: &ArrayRef,
) -> impl Iterator<Item = i64> {
    array.as_primitive::<T>().values().iter().map(|value| (*value).into())
}

fn record_integer_statistics(values: &[i64], statistics: &mut StatisticsBuilder, bloom: &mut Option<BloomFilter>) {
    let (min, max) = find_min_max(values.iter().copied());
    statistics.update_bounds(Value::Integer(min.into()), Value::Integer(max.into()));
    statistics.add(values.iter().map(|value| i128::from(*value)).sum());
    if let Some(bloom) = bloom {
        values.iter().for_each(|value| bloom.add_integer(*value));
    }
}

fn record_float_statistics(
    values: impl Iterator<Item = f64> + Clone,
    statistics: &mut StatisticsBuilder,
    bloom: &mut Option<BloomFilter>,
) {
    let (min, max, sum) = values.clone().fold((f64::INFINITY, f64::NEG_INFINITY, 0.0), |(min, max, sum), value| {
        (min.min(value), max.max(value), sum + value)
    });
    statistics.update_bounds(Value::Float(min), Value::Float(max));
    statistics.float_sum += sum;
    if let Some(bloom) = bloom {
        values.for_each(|value| bloom.add_integer(value.to_bits() as i64));
    }
}

fn record_string_statistics<T: ByteViewType>(
    values: &GenericByteViewArray<T>,
    statistics: &mut StatisticsBuilder,
    bloom: &mut Option<BloomFilter>,
) {
    statistics.add(values.lengths().map(u64::from).sum::<u64>().into());
    if let Some(bloom) = bloom {
        values.bytes_iter().for_each(|value| bloom.add_bytes(value));
    }
}

/// CHAR values with their trailing spaces, as ORC stores them.
fn pad_chars(array: &ArrayRef, ty: &HiveType) -> ArrayRef {
    let (write, mut padded) = (text::create_writer(array, ty, TimeZone::UTC), ViewBuilder::text(array.len()));
    for row in 0..array.len() {
        padded.push_with(|output| {
            write(row, output);
            Some(())
        });
    }
    padded.finish()
}

fn record_bounds(values: &[i128], statistics: &mut StatisticsBuilder) {
    let (min, max) = values.iter().fold((i128::MAX, i128::MIN), |(min, max), value| (min.min(*value), max.max(*value)));
    statistics.update_bounds(Value::Integer(min), Value::Integer(max));
}

/// Drops the trailing zeros that all of these values have. Hive drops each value's own, which makes the scales
/// costlier to store than the zeros were.
fn write_decimals(values: &[i128], scale: u8, digits: &mut Vec<u8>, scales: &mut Vec<i64>) {
    let remainder = |value: i128, divisor: i64| match i64::try_from(value) {
        Ok(value) => value % divisor,
        Err(_) => (value % i128::from(divisor)) as i64,
    };
    let mut zeros = u32::from(scale.min(18));
    for value in values {
        while zeros > 0 && remainder(*value, 10i64.pow(zeros)) != 0 {
            zeros -= 1;
        }
    }
    let divisor = 10i128.pow(zeros);
    for value in values {
        let value = if zeros == 0 { *value } else { value / divisor };
        let mut rest = (value << 1 ^ value >> 127) as u128;
        while rest >= 0x80 {
            digits.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        digits.push(rest as u8);
    }
    scales.resize(scales.len() + values.len(), i64::from(scale) - i64::from(zeros));
}

/// The low three bits count the trailing zeros that were dropped, less one.
fn encode_nanos(nanos: u32) -> i64 {
    if nanos == 0 || !nanos.is_multiple_of(100) {
        return i64::from(nanos) << 3;
    }
    let (mut digits, mut code) = (nanos / 100, 1);
    while code < 7 && digits.is_multiple_of(10) {
        (digits, code) = (digits / 10, code + 1);
    }
    i64::from(digits) << 3 | code
}
