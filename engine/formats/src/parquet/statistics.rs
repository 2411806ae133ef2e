//! The statistics of column chunks, reduced to those that are safe to prune by.

use parquet::basic::{ColumnOrder, ConvertedType, SortOrder, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;
use skep_orc::{ColumnSummary, Value};
use skep_types::HiveType;

use super::convert::{is_unsigned, stored_type};
use super::footer::OpenFile;
use super::pages;
use crate::prune::{get_value, preserves_values};
use crate::{ColumnStatistics, FileStatistics};

impl OpenFile {
    /// The leaf index and chunk of table column `column`, if reading it changes no stored value.
    pub fn find_comparable_chunk(&self, group: usize, column: usize) -> Option<(usize, &ColumnChunkMetaData)> {
        let field = self.stored[column]?;
        let (leaf, ty) = (self.footer.leaves[field]?, &self.footer.fields()[field]);
        let is_comparable = !is_unsigned(ty)
            && ty.get_precision() <= 38
            && preserves_values(&stored_type(ty), &self.table.columns[column].ty);
        is_comparable.then(|| (leaf, self.footer.metadata.row_group(group).column(leaf)))
    }

    pub fn summarize_chunk(&self, group: usize, column: usize) -> ColumnSummary {
        if self.stored[column].is_none() {
            return ColumnSummary { bounds: None, values: Some(0) };
        }
        let Some((_, chunk)) = self.find_comparable_chunk(group, column) else { return ColumnSummary::default() };
        let Some(statistics) = chunk.statistics() else { return ColumnSummary::default() };
        // The deprecated `min` and `max` fields compare bytes as signed.
        let is_ordered = !statistics.is_min_max_deprecated()
            || !matches!(chunk.column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
        let encoded_bounds = statistics.min_bytes_opt().zip(statistics.max_bytes_opt());
        let row_count = self.footer.metadata.row_group(group).num_rows() as u64;
        let is_plausible = |null_count: &u64| {
            self.footer.writer.has_correct_null_counts()
                && (*null_count == 0 || chunk.column_descr().max_def_level() > 0)
                && (*null_count < row_count || encoded_bounds.is_none())
        };
        ColumnSummary {
            bounds: encoded_bounds.filter(|_| is_ordered).and_then(|(min, max)| self.decode_bounds(column, min, max)),
            values: statistics.null_count_opt().filter(is_plausible).and_then(|nulls| row_count.checked_sub(nulls)),
        }
    }

    /// Decodes the bounds of a chunk or a page of a [comparable](Self::find_comparable_chunk) column. Returns `None`
    /// if they may exclude a value.
    pub fn decode_bounds(&self, column: usize, min: &[u8], max: &[u8]) -> Option<(Value, Value)> {
        let (leaf, target_type) = (self.footer.leaves[self.stored[column]?]?, &self.table.columns[column].ty);
        let file = self.footer.metadata.file_metadata();
        let descriptor = file.schema_descr().column(leaf);
        let is_decimal = descriptor.converted_type() == ConvertedType::DECIMAL;
        let has_known_order = match (descriptor.physical_type(), file.column_order(leaf)) {
            (Physical::FIXED_LEN_BYTE_ARRAY, _)
                if is_decimal && [min.len(), max.len()] != [descriptor.type_length() as usize; 2] =>
            {
                false
            }
            (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, order) => {
                order
                    == ColumnOrder::TYPE_DEFINED_ORDER(if is_decimal { SortOrder::SIGNED } else { SortOrder::UNSIGNED })
            }
            (_, order) => {
                !matches!(order, ColumnOrder::UNKNOWN | ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::UNDEFINED))
            }
        };
        if !has_known_order
            || !self.footer.writer.has_correct_bounds(&descriptor)
            || matches!(target_type, HiveType::Timestamp | HiveType::TimestampLocalTz | HiveType::Char(_))
        {
            return None;
        }
        let decode_value = |bytes: &[u8]| {
            let values = pages::decode_single_value(bytes, descriptor.physical_type())?;
            let array = self.conversion.convert_leaf(values, descriptor.self_type(), target_type).ok()?;
            (array.null_count() == 0).then(|| get_value(&array, 0))?
        };
        // A NaN bound decodes as `None`. It invalidates the other one too, which was compared with it.
        match (decode_value(min)?, decode_value(max)?) {
            (lower, upper) if lower > upper => None,
            // NaN is the largest value, and writers exclude it from the bounds.
            (lower @ Value::Float(_), _) => Some((lower, Value::Float(f64::INFINITY))),
            // Invalid UTF-8 was replaced.
            (Value::Bytes(lower), Value::Bytes(upper)) if lower != min || upper != max => None,
            bounds => Some(bounds),
        }
    }

    pub fn collect_statistics(&self) -> FileStatistics {
        let groups = self.footer.metadata.row_groups();
        let rows = groups.iter().map(|group| group.num_rows() as u64).sum();
        let summarize_column = |column: usize| {
            let summaries: Vec<_> = (0..groups.len()).map(|group| self.summarize_chunk(group, column)).collect();
            let values = summaries.iter().map(|summary| summary.values).sum();
            let non_null = summaries.into_iter().filter(|summary| summary.values != Some(0));
            let bounds = merge_bounds(non_null.map(|summary| summary.bounds));
            ColumnStatistics::new(ColumnSummary { bounds, values }, &self.table.columns[column].ty, rows)
        };
        FileStatistics { rows, columns: (0..self.table.columns.len()).map(summarize_column).collect() }
    }
}

/// The bounds that cover all of `parts`, or `None` if any part has none.
pub fn merge_bounds(parts: impl Iterator<Item = Option<(Value, Value)>>) -> Option<(Value, Value)> {
    parts.reduce(|left, right| {
        let ((min, max), (other_min, other_max)) = left.zip(right)?;
        Some((if other_min < min { other_min } else { min }, if other_max > max { other_max } else { max }))
    })?
}
