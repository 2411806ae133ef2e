//! Reads a file's columns as a table's, when columns have been added, renamed or given another type since.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{Field, Int32Type};
use hashbrown::HashMap;
use skep_types::{Column, Error, HiveType, Result, TimeZone, can_cast, cast};

use crate::ColumnHistory;

/// For each of `target`, the one of `stored` that has its name, whatever the case.
pub(crate) fn match_by_name<'a>(
    stored: impl DoubleEndedIterator<Item = &'a str> + ExactSizeIterator,
    target: &[Column],
) -> Vec<Option<usize>> {
    let indexes: HashMap<_, _> = stored.enumerate().rev().map(|(index, name)| (name.to_lowercase(), index)).collect();
    target.iter().map(|column| indexes.get(&column.name.to_lowercase()).copied()).collect()
}

pub(crate) fn match_by_position(stored_count: usize, target_count: usize) -> Vec<Option<usize>> {
    (0..target_count).map(|index| (index < stored_count).then_some(index)).collect()
}

pub(crate) fn type_mismatch_error(stored: impl std::fmt::Display, target: &HiveType) -> Error {
    Error::execution(format!("its {stored} column cannot be read as {target}"))
}

/// Matches a file's columns or struct fields with `target`. See [`ColumnHistory::match_columns`].
pub(crate) fn match_fields(
    history: &ColumnHistory,
    stored: &[Column],
    target: &[Column],
    predates_history: bool,
) -> Vec<Option<usize>> {
    let names: Vec<_> = stored.iter().map(|column| column.name.as_str()).collect();
    let is_compatible = |from: usize, to: usize| can_cast(&stored[from].ty, &target[to].ty);
    history.match_columns(&names, target, predates_history.then_some(&is_compatible))
}

pub(crate) fn convert(array: &ArrayRef, from: &HiveType, to: &HiveType, zone: TimeZone) -> Result<ArrayRef> {
    convert_nested(array, from, to, zone, false)
}

/// With `predates_history`, a struct field that `from` lacks may be matched by position.
pub(crate) fn convert_nested(
    array: &ArrayRef,
    from: &HiveType,
    to: &HiveType,
    zone: TimeZone,
    predates_history: bool,
) -> Result<ArrayRef> {
    let convert =
        |array: &ArrayRef, from: &HiveType, to: &HiveType| convert_nested(array, from, to, zone, predates_history);
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (HiveType::Struct(stored), HiveType::Struct(target)) => {
            let convert_field = |(index, field): (Option<usize>, &Column)| match index {
                Some(index) => convert(array.as_struct().column(index), &stored[index].ty, &field.ty),
                None => Ok(new_null_array(&field.ty.arrow_type(), array.len())),
            };
            let indexes = match_fields(&ColumnHistory::default(), stored, target, predates_history);
            let fields = indexes.into_iter().zip(target).map(convert_field).collect::<Result<_>>()?;
            build_struct_array(to, fields, array.nulls().cloned(), array.len())
        }
        (HiveType::Map(..), HiveType::Map(..)) => convert(array, &from.storage_type(), &to.storage_type()),
        (HiveType::Array(from), HiveType::Array(to)) => {
            let list = array.as_list::<i32>();
            build_list_array(list.offsets().clone(), convert(list.values(), from, to)?, list.nulls().cloned())
        }
        // Unlike CAST, which wraps, Hive's readers return NULL for an integer that does not fit.
        _ if from.is_integer() && to.is_integer() => Ok(arrow::compute::cast(array, &to.arrow_type())?),
        _ if can_cast(from, to) => cast(array, from, to, zone),
        // pandas and Arrow cannot infer the type of a column that has only NULLs.
        _ if array.null_count() == array.len() => Ok(new_null_array(&to.arrow_type(), array.len())),
        _ => Err(type_mismatch_error(from, to)),
    }
}

/// Converts a dictionary's entries once, however many chunks share them.
#[derive(Default)]
pub(crate) struct DictionaryConverter(Option<(ArrayRef, ArrayRef)>);

impl DictionaryConverter {
    pub fn convert(
        &mut self,
        array: ArrayRef,
        convert: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let Some(dictionary) = array.as_dictionary_opt::<Int32Type>() else { return convert(&array) };
        let converted = match self.0.take().filter(|(stored, _)| Arc::ptr_eq(stored, dictionary.values())) {
            Some((_, converted)) => converted,
            None => convert(dictionary.values())?,
        };
        self.0 = Some((dictionary.values().clone(), converted.clone()));
        Ok(Arc::new(dictionary.with_values(converted)))
    }
}

pub(crate) fn build_list_array(
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, nulls)?))
}

/// The array of a struct or a union.
pub(crate) fn build_struct_array(
    ty: &HiveType,
    fields: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let arrow::datatypes::DataType::Struct(names) = ty.arrow_type() else {
        return Err(Error::internal(format!("{ty} is not a struct")));
    };
    Ok(Arc::new(StructArray::try_new_with_length(names, fields, nulls, rows)?))
}
