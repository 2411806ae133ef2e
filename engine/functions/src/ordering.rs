//! Hive's order of nested values, where it differs from Arrow's.
//!
//! Hive compares two maps by size, and then by their entries in key order. Arrow would compare them as lists.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, Int32Array, ListArray, StructArray, UInt32Array, make_comparator,
    new_null_array,
};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::Field;
use arrow::row::{RowConverter, Rows, SortField};
use skep_types::{Column, HiveType, Result};

/// The type of [`to_comparable`]'s result, which is `ty` itself unless that contains a map.
pub fn get_comparable_type(ty: &HiveType) -> HiveType {
    match ty {
        HiveType::Array(element) => HiveType::array(get_comparable_type(element)),
        HiveType::Map(key, value) => {
            let entries = HiveType::array(get_comparable_type(&HiveType::map_entry(key, value)));
            HiveType::Struct(vec![Column::new("size", HiveType::Int), Column::new("entries", entries)])
        }
        HiveType::Struct(fields) => HiveType::Struct(
            fields.iter().map(|field| Column::new(&field.name, get_comparable_type(&field.ty))).collect(),
        ),
        HiveType::Union(alternatives) => HiveType::Union(alternatives.iter().map(get_comparable_type).collect()),
        _ => ty.clone(),
    }
}

/// Converts `values` to an array that Arrow orders as Hive orders `values`.
pub fn to_comparable(values: &ArrayRef, ty: &HiveType) -> Result<ArrayRef> {
    if get_comparable_type(ty) == *ty {
        return Ok(values.clone());
    }
    let with_elements = |elements: ArrayRef| -> Result<ArrayRef> {
        let (lists, field) = (values.as_list::<i32>(), Field::new_list_field(elements.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(Arc::new(field), lists.offsets().clone(), elements, lists.nulls().cloned())?))
    };
    let members = match ty {
        HiveType::Array(element) => return with_elements(to_comparable(values.as_list::<i32>().values(), element)?),
        HiveType::Union(alternatives) => return to_comparable(values, &HiveType::union_struct(alternatives)),
        HiveType::Map(key, value) => {
            let maps = values.as_list::<i32>();
            let entries = to_comparable(maps.values(), &HiveType::map_entry(key, value))?;
            let compare = make_comparator(&entries, &entries, SortOptions::default())?;
            let mut indices: Vec<_> = (0..entries.len() as u32).collect();
            for bounds in maps.offsets().windows(2) {
                indices[bounds[0] as usize..bounds[1] as usize].sort_by(|a, b| compare(*a as usize, *b as usize));
            }
            let sizes = Int32Array::from_iter_values(maps.offsets().lengths().map(|size| size as i32));
            vec![Arc::new(sizes), with_elements(take(&entries, &UInt32Array::from(indices), None)?)?]
        }
        HiveType::Struct(fields) => {
            let members = values.as_struct().columns().iter().zip(fields);
            members.map(|(member, field)| to_comparable(member, &field.ty)).collect::<Result<_>>()?
        }
        _ => return Ok(values.clone()),
    };
    let HiveType::Struct(fields) = get_comparable_type(ty) else { return Ok(values.clone()) };
    let fields = fields.iter().map(Column::arrow_field).collect();
    Ok(Arc::new(StructArray::try_new(fields, members, values.nulls().cloned())?))
}

/// Compares a row of `left` with a row of `right`, both of type `ty`. NULL is the smallest value.
pub fn create_comparator(left: &ArrayRef, right: &ArrayRef, ty: &HiveType, descending: bool) -> Result<DynComparator> {
    let options = SortOptions { descending, nulls_first: !descending };
    Ok(make_comparator(&to_comparable(left, ty)?, &to_comparable(right, ty)?, options)?)
}

/// A reversible encoding of nested values as bytes that have the values' order.
pub struct OrderedEncoding {
    ty: HiveType,
    /// Encodes the comparable form first if it differs from the value, and then the value.
    converter: RowConverter,
    has_comparable_form: bool,
}

impl OrderedEncoding {
    pub fn new(ty: &HiveType, nulls_first: bool) -> Result<Self> {
        let comparable_type = Some(get_comparable_type(ty)).filter(|comparable| comparable != ty);
        let options = SortOptions { descending: false, nulls_first };
        let fields = comparable_type.iter().chain([ty]).map(|ty| SortField::new_with_options(ty.arrow_type(), options));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self { ty: ty.clone(), converter, has_comparable_form: comparable_type.is_some() })
    }

    pub fn encode(&self, values: &ArrayRef) -> Result<Rows> {
        let comparable = self.has_comparable_form.then(|| to_comparable(values, &self.ty)).transpose()?;
        Ok(self.converter.convert_columns(&comparable.into_iter().chain([values.clone()]).collect::<Vec<_>>())?)
    }

    pub fn decode<'a>(&self, encoded: impl Iterator<Item = Option<&'a [u8]>>) -> Result<ArrayRef> {
        let (null, parser) = (self.encode(&new_null_array(&self.ty.arrow_type(), 1))?, self.converter.parser());
        let rows = encoded.map(|bytes| parser.parse(bytes.unwrap_or(null.row(0).data())));
        Ok(self.converter.convert_rows(rows)?.remove(usize::from(self.has_comparable_form)))
    }
}
