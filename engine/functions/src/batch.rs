//! What a kernel works on: its argument columns, any of which may be one constant, and the builders of its result.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, BooleanBufferBuilder, Datum, ListArray,
    NullBufferBuilder, StringViewArray, UInt32Array, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{
    ArrowNativeType, DataType, Date32Type, Decimal128Type, Field, Float64Type, Int32Type, Int64Type,
};
use skep_types::{Error, HiveType, Result, ViewBuilder};

pub struct Batch<'a> {
    pub rows: usize,
    /// The type of the result.
    pub ty: &'a HiveType,
    inputs: Vec<Input<'a>>,
    /// The rows to compute; the others are NULL.
    selected_rows: Option<NullBuffer>,
    failure: Cell<Option<Error>>,
    reserved_bytes: Cell<usize>,
}

pub struct Input<'a> {
    /// Of length one if the argument is constant.
    pub array: &'a ArrayRef,
    values: Values<'a>,
    nulls: Option<NullBuffer>,
    /// Maps a row to its index in the array: all ones for a column, and zero for a constant.
    mask: usize,
}

enum Values<'a> {
    Text(&'a StringViewArray),
    Binary(&'a BinaryViewArray),
    Int(&'a [i32]),
    Long(&'a [i64]),
    Double(&'a [f64]),
    Wide(&'a [i128]),
    List(&'a [i32]),
    Other,
}

impl Input<'_> {
    pub fn is_constant(&self) -> bool {
        self.mask == 0
    }
}

impl Datum for Input<'_> {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.is_constant())
    }
}

impl<'a> Batch<'a> {
    /// Each argument is an array, and whether it is a constant.
    pub fn new(args: &'a [(ArrayRef, bool)], rows: usize, ty: &'a HiveType, sees_nulls: bool) -> Self {
        let input = |(array, is_constant): &'a (ArrayRef, bool)| {
            let values = match array.data_type() {
                DataType::Utf8View => Values::Text(array.as_string_view()),
                DataType::BinaryView => Values::Binary(array.as_binary_view()),
                DataType::Int32 => Values::Int(array.as_primitive::<Int32Type>().values()),
                DataType::Date32 => Values::Int(array.as_primitive::<Date32Type>().values()),
                DataType::Int64 => Values::Long(array.as_primitive::<Int64Type>().values()),
                DataType::Float64 => Values::Double(array.as_primitive::<Float64Type>().values()),
                DataType::Decimal128(..) => Values::Wide(array.as_primitive::<Decimal128Type>().values()),
                DataType::List(_) => Values::List(array.as_list::<i32>().value_offsets()),
                _ => Values::Other,
            };
            let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            Input { array, values, nulls, mask: if *is_constant { 0 } else { usize::MAX } }
        };
        let mut batch = Self {
            rows,
            ty,
            inputs: args.iter().map(input).collect(),
            selected_rows: None,
            failure: Cell::new(None),
            reserved_bytes: Cell::new(0),
        };
        if !sees_nulls {
            batch.selected_rows =
                (0..args.len()).fold(None, |all, index| NullBuffer::union(all.as_ref(), batch.nulls(index).as_ref()));
        }
        batch
    }

    pub fn width(&self) -> usize {
        self.inputs.len()
    }

    pub fn input(&self, index: usize) -> &Input<'a> {
        &self.inputs[index]
    }

    /// An argument with a value for every row.
    pub fn column(&self, index: usize) -> Result<ArrayRef> {
        let input = &self.inputs[index];
        if !input.is_constant() || self.rows == 1 {
            return Ok(input.array.clone());
        }
        Ok(take(input.array, &UInt32Array::from(vec![0; self.rows]), None)?)
    }

    pub fn columns(&self) -> Result<Vec<ArrayRef>> {
        (0..self.width()).map(|index| self.column(index)).collect()
    }

    /// The elements of a list argument, into which [`Row::list`] points.
    pub fn elements(&self, index: usize) -> &'a ArrayRef {
        self.inputs[index].array.as_list::<i32>().values()
    }

    pub fn nulls(&self, index: usize) -> Option<NullBuffer> {
        let input = &self.inputs[index];
        input.nulls.clone().map(|nulls| if input.is_constant() { NullBuffer::new_null(self.rows) } else { nulls })
    }

    /// Marks as NULL the rows in which any argument is.
    pub fn get_selected_rows(&self) -> Option<NullBuffer> {
        self.selected_rows.clone()
    }

    /// Every row, or `None` for one whose result is NULL because an argument is.
    #[inline]
    pub fn iter_rows(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        (0..self.rows).map(|index| {
            self.selected_rows.as_ref().is_none_or(|w| w.is_valid(index)).then_some(Row { batch: self, index })
        })
    }

    pub fn map_numbers<T: ArrowNativeType>(&self, mut value: impl FnMut(Row) -> Option<T>) -> Result<ArrayRef> {
        let mut nulls = NullBufferBuilder::new(self.rows);
        let values = self.iter_rows().map(|row| {
            let value = row.and_then(&mut value);
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        let values = Buffer::from_vec(values.collect::<Vec<T>>());
        self.build_primitive_array(values, nulls.finish())
    }

    /// The result, from native values of its type.
    pub fn build_primitive_array(&self, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.ty.arrow_type()).len(self.rows).add_buffer(values).nulls(nulls);
        self.finish(make_array(data.build()?))
    }

    pub fn map_booleans(&self, mut value: impl FnMut(Row) -> Option<bool>) -> Result<ArrayRef> {
        let (mut values, mut nulls) = (BooleanBufferBuilder::new(self.rows), NullBufferBuilder::new(self.rows));
        for row in self.iter_rows() {
            let value = row.and_then(&mut value);
            nulls.append(value.is_some());
            values.append(value == Some(true));
        }
        self.finish(Arc::new(BooleanArray::new(values.finish(), nulls.finish())))
    }

    pub fn map_bytes(&self, mut write: impl FnMut(Row, &mut Vec<u8>) -> Option<()>) -> Result<ArrayRef> {
        let mut values = if self.ty.is_text() { ViewBuilder::text(self.rows) } else { ViewBuilder::binary(self.rows) };
        self.iter_rows().for_each(|row| values.push_with(|out| write(row?, out)));
        self.finish(values.finish())
    }

    pub fn map_substrings(&self, mut part: impl for<'r> FnMut(Row<'r>) -> Option<&'r str>) -> Result<ArrayRef> {
        let mut values = ViewBuilder::text(self.rows);
        self.iter_rows().for_each(|row| values.push_option(row.and_then(&mut part)));
        self.finish(values.finish())
    }

    /// The offsets and NULLs of a list result. `fill` adds a row's elements, and returns the new total count.
    pub fn build_list_offsets(&self, mut fill: impl FnMut(Row) -> Option<usize>) -> Result<ListOffsets> {
        let (mut offsets, mut nulls, mut end) = (vec![0], NullBufferBuilder::new(self.rows), 0);
        for row in self.iter_rows() {
            let filled = row.and_then(&mut fill);
            nulls.append(filled.is_some());
            end = filled.map_or(Ok(end), list_offset)?;
            offsets.push(end);
        }
        self.failure.take().map_or(Ok(ListOffsets(OffsetBuffer::new(offsets.into()), nulls.finish())), Err)
    }

    /// The result, unless a row has failed.
    pub fn finish(&self, result: ArrayRef) -> Result<ArrayRef> {
        self.failure.take().map_or(Ok(result), Err)
    }
}

/// Appends to a value that is being [written](Batch::written).
#[inline]
pub fn append_bytes(out: &mut Vec<u8>, value: impl AsRef<[u8]>) -> Option<()> {
    out.extend_from_slice(value.as_ref());
    Some(())
}

pub fn list_offset(elements: usize) -> Result<i32> {
    elements.try_into().map_err(|_| Error::execution("The arrays of one batch of rows exceed 2147483647 elements"))
}

/// A list column without its elements.
pub struct ListOffsets(pub OffsetBuffer<i32>, pub Option<NullBuffer>);

impl ListOffsets {
    pub fn of(list: &ListArray) -> Self {
        Self(list.offsets().clone(), list.nulls().cloned())
    }

    pub fn with(self, elements: ArrayRef) -> Result<ArrayRef> {
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, self.0, elements, self.1)?))
    }
}

/// A slice of a list column still holds all the elements of the whole. This drops those, so that kernels can work
/// on the elements as one column.
pub fn trim_list_values(array: &ArrayRef) -> ArrayRef {
    let Some(list) = array.as_list_opt::<i32>() else { return array.clone() };
    let (first, last) = (list.value_offsets()[0], list.value_offsets()[list.len()]);
    if (last - first) as usize == list.values().len() {
        return array.clone();
    }
    let (field, offsets, elements, nulls) = list.clone().into_parts();
    let offsets = OffsetBuffer::new(offsets.iter().map(|offset| offset - first).collect());
    Arc::new(ListArray::new(field, offsets, elements.slice(first as usize, (last - first) as usize), nulls))
}

/// One row of the arguments. The binder has converted each to the type that the kernel asks for.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch<'a>,
    pub index: usize,
}

macro_rules! accessor {
    ($(#[$doc:meta])* $name:ident -> $value:ty, $($variant:ident($values:ident, $index:ident) => $read:expr),+) => {
        $(#[$doc])*
        #[inline]
        pub fn $name(self, argument: usize) -> $value {
            let input = &self.batch.inputs[argument];
            match input.values {
                $(Values::$variant($values) => {
                    let $index = self.index & input.mask;
                    $read
                })+
                _ => unreachable!("an argument was not converted to the type of its kernel"),
            }
        }
    };
}

impl<'a> Row<'a> {
    accessor!(str -> &'a str, Text(values, index) => values.value(index));
    accessor!(bytes -> &'a [u8], Text(values, index) => values.value(index).as_bytes(), Binary(values, index) => values.value(index));
    accessor!(
        /// An INT, a DATE or a count of months.
        int -> i32, Int(values, index) => values[index]
    );
    accessor!(long -> i64, Long(values, index) => values[index]);
    accessor!(double -> f64, Double(values, index) => values[index]);
    accessor!(
        /// An unscaled DECIMAL, or nanoseconds.
        wide -> i128, Wide(values, index) => values[index]
    );
    accessor!(list -> Range<usize>, List(offsets, index) => offsets[index] as usize..offsets[index + 1] as usize);

    pub fn width(self) -> usize {
        self.batch.width()
    }

    /// Where this row's value is in the argument's array.
    #[inline]
    pub fn argument_index(self, argument: usize) -> usize {
        self.index & self.batch.inputs[argument].mask
    }

    /// This row, if the argument is given and is not NULL in it.
    #[inline]
    pub fn if_not_null(self, argument: usize) -> Option<Self> {
        let input = self.batch.inputs.get(argument)?;
        input.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(self.index & input.mask)).then_some(self)
    }

    /// Announces a value whose size an argument chooses, and fails the query rather than exhaust the memory.
    pub fn reserve(self, bytes: usize) -> Option<()> {
        const MAX_BYTES: usize = 1 << 29;
        let total = self.batch.reserved_bytes.get().saturating_add(bytes);
        self.batch.reserved_bytes.set(total);
        if total > MAX_BYTES {
            return self.fail(Error::execution("A function's values for one batch of rows would exceed 512 MiB"));
        }
        Some(())
    }

    /// The value, or else [fails](Self::fail).
    #[inline]
    pub fn check<T>(self, result: Result<T>) -> Option<T> {
        result.map_or_else(|error| self.fail(error), Some)
    }

    /// Fails the query once the batch is done.
    #[cold]
    pub fn fail<T>(self, error: Error) -> Option<T> {
        self.batch.failure.set(self.batch.failure.take().or(Some(error)));
        None
    }
}

/// A pattern, path or format in a string argument, compiled at once if it is a constant.
#[derive(Clone)]
pub struct Compiled<T> {
    argument: usize,
    compile: fn(&str) -> Result<T>,
    is_constant: bool,
    last: Option<(String, T)>,
}

impl<T: Clone> Compiled<T> {
    pub fn new(call: &crate::call::Call, argument: usize, compile: fn(&str) -> Result<T>) -> Result<Self> {
        let constant = call.as_constant_str(argument).map(compile).transpose();
        let last = constant
            .map_err(|error| call.wrong_arguments_error(error.message))?
            .map(|compiled| (String::new(), compiled));
        Ok(Self { argument, compile, is_constant: last.is_some(), last })
    }

    /// The row's pattern. A kernel calls this on a clone of its own, which compiles again when the text changes.
    #[inline]
    pub fn get(&mut self, row: Row) -> Option<&mut T> {
        if !self.is_constant {
            let text = row.str(self.argument);
            if self.last.as_ref().is_none_or(|(last, _)| last != text) {
                self.last = Some((text.into(), row.check((self.compile)(text))?));
            }
        }
        self.last.as_mut().map(|(_, compiled)| compiled)
    }
}
