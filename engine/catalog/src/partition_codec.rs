//! Conversions between partition values and the text that represents them in partition names.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use skep_metastore::Field;
use skep_metastore::partition_name::DEFAULT_PARTITION;
use skep_settings::{Settings, keys};
use skep_types::{Error, HiveType, Result, TimeZone, cast, text};

#[derive(Clone, Copy)]
pub struct PartitionCodec<'a> {
    pub settings: &'a Settings,
    pub zone: TimeZone,
}

impl PartitionCodec<'_> {
    /// Returns the partition value that this statement writes for NULL and the empty string.
    fn get_default_partition_name(&self) -> &str {
        Some(self.settings.get_text(&keys::DEFAULT_PARTITION_NAME))
            .filter(|name| !name.is_empty())
            .unwrap_or(DEFAULT_PARTITION)
    }

    /// Whether `value` names the default partition. Hive's own name always does, since earlier statements may have used it.
    pub fn is_default(&self, value: &str) -> bool {
        value == DEFAULT_PARTITION || value == self.get_default_partition_name()
    }

    /// A literal converted to its key's type and back, so that `month='01'` of an INT key is `month=1`, as in Hive.
    pub fn normalize_value(&self, key: &Field, literal: &str) -> Result<String> {
        let ty: HiveType = key.ty.parse()?;
        if literal.is_empty() {
            return Ok(self.get_default_partition_name().into());
        }
        if ty == HiveType::String || self.is_default(literal) {
            return Ok(literal.into());
        }
        let value = self.parse_values(&ty, [literal])?;
        if value.is_null(0) {
            let message = format!("Cannot add partition column {} of type string as it cannot be converted", key.name);
            return Err(Error::coded(10248, format!("{message} to type {ty}: '{literal}'")));
        }
        let mut bytes = Vec::new();
        text::create_writer(&value, &ty, self.zone)(0, &mut bytes);
        let written = String::from_utf8_lossy(&bytes);
        // A decimal's name has no trailing zeros.
        let is_padded = matches!(ty, HiveType::Decimal(..)) && written.contains('.');
        Ok(if is_padded { written.trim_end_matches('0').trim_end_matches('.') } else { &written }.into())
    }

    /// The values of one key, as they stand in partition names after unescaping, in the key's type.
    pub fn parse_values(&self, ty: &HiveType, values: impl IntoIterator<Item = impl AsRef<str>>) -> Result<ArrayRef> {
        let values = values.into_iter().map(|value| Some(value).filter(|value| value.as_ref() != DEFAULT_PARTITION));
        let strings: StringViewArray = values.collect();
        cast(&(Arc::new(strings) as ArrayRef), &HiveType::String, ty, self.zone)
    }
}
