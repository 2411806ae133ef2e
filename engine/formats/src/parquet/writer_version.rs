//! The program that wrote a file, from the footer's `created_by`, and the defects that its version is known to have.

use parquet::basic::{ConvertedType, Type as Physical};
use parquet::schema::types::ColumnDescriptor;

pub type Version = [u32; 3];

pub struct WriterVersion {
    /// In lower case; empty if the footer names no writer.
    application: String,
    /// Zeros if it is missing, so that every defect of the application is assumed.
    version: Version,
}

/// Parses the leading `major.minor.patch` of `text`. A missing component is 0.
pub fn parse_version(text: &str) -> Version {
    let mut components = text.trim().split(|c: char| !c.is_ascii_digit()).map_while(|digits| digits.parse().ok());
    std::array::from_fn(|_| components.next().unwrap_or(0))
}

impl WriterVersion {
    pub fn parse(created_by: Option<&str>) -> Self {
        let created_by = created_by.unwrap_or_default().to_lowercase();
        let (application, version) = created_by.split_once(" version ").unwrap_or((&created_by, ""));
        Self { application: application.trim().into(), version: parse_version(version) }
    }

    fn is_before(&self, application: &str, version: Version) -> bool {
        self.application == application && self.version < version
    }

    /// Arrow C++ called itself `parquet-cpp` 1.x before 4.0.
    fn is_arrow_before(&self, version: Version) -> bool {
        self.application == "parquet-cpp" || self.is_before("parquet-cpp-arrow", version)
    }

    /// Whether the minimum and maximum of `column` are correct, given that the file declares their sort order.
    pub fn has_correct_bounds(&self, column: &ColumnDescriptor) -> bool {
        let physical = column.physical_type();
        if !matches!(physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) {
            return true;
        }
        // PARQUET-251 corrupted binary bounds, in releases that could also omit `created_by`. PARQUET-686 compared
        // their bytes as signed.
        if self.application.is_empty()
            || self.is_before("parquet-mr", [1, 10, 0])
            || self.is_before("parquet-cpp", [1, 3, 0])
        {
            return false;
        }
        match (column.converted_type(), physical) {
            // Only parquet-java is known to sign-extend decimals of unequal lengths before it compares them.
            (ConvertedType::DECIMAL, Physical::BYTE_ARRAY) => self.application == "parquet-mr",
            // PARQUET-1655 in Arrow C++. Early Rust releases compared decimals as plain bytes or truncated them.
            (ConvertedType::DECIMAL, _) => {
                !self.is_arrow_before([4, 0, 0]) && !self.is_before("parquet-rs", [51, 0, 0])
            }
            _ => true,
        }
    }

    /// Arrow C++ before 6.0 recorded no NULLs for dictionary arrays. Arrow's reader discards all statistics of
    /// parquet-mr before 1.8, null counts included.
    pub fn has_correct_null_counts(&self) -> bool {
        !self.application.is_empty() && !self.is_arrow_before([6, 0, 0]) && !self.is_before("parquet-mr", [1, 8, 0])
    }

    /// PARQUET-816: the size of a column chunk excludes the header of its dictionary page.
    pub fn omits_dictionary_header_size(&self) -> bool {
        self.is_before("parquet-mr", [1, 2, 9])
    }
}
