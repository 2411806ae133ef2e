//! A table's earlier column lists, by which a renamed column finds its values in ORC and Parquet files.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use skep_types::Column;

/// Oldest first. It is stored as JSON in the table property [`Self::PROPERTY`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ColumnHistory(Vec<Version>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Version {
    columns: Vec<String>,
    /// The current name of each of `columns` that has been renamed since.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    renamed: BTreeMap<String, String>,
}

/// Accepts the index of a file's column and that of a table's column, and returns whether the types are compatible.
pub(crate) type CompatibilityTest<'a> = &'a dyn Fn(usize, usize) -> bool;

impl ColumnHistory {
    pub const PROPERTY: &str = "skep.column.history";

    /// A missing or malformed property is an empty history.
    pub fn from_properties(properties: &BTreeMap<String, String>) -> Self {
        properties.get(Self::PROPERTY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Records that a table no longer has `old_columns`. `rename` is the old and new name of a renamed column.
    pub fn record_change(&mut self, old_columns: Vec<String>, rename: Option<(&str, &str)>) {
        self.0.retain(|version| version.columns != old_columns);
        self.0.push(Version { columns: old_columns, renamed: BTreeMap::new() });
        let Some((old_name, new_name)) = rename else { return };
        for Version { columns, renamed } in &mut self.0 {
            // Any other column that had `new_name` has been dropped.
            renamed.retain(|_, current| current != new_name);
            let original = renamed.iter().find(|(_, current)| *current == old_name).map(|(original, _)| original);
            let original = original.or(columns.iter().find(|name| *name == old_name && !renamed.contains_key(*name)));
            if let Some(original) = original.cloned() {
                renamed.insert(original, new_name.into());
            }
        }
    }

    /// For each of `columns`, returns its index in `file_names`. Names are matched case-insensitively.
    ///
    /// With `unrecorded_renames`, the file may predate the history. A column that it lacks then takes the file's
    /// column at the same position, if that one has a compatible type and an unknown name.
    pub(crate) fn match_columns(
        &self,
        file_names: &[&str],
        columns: &[Column],
        unrecorded_renames: Option<CompatibilityTest>,
    ) -> Vec<Option<usize>> {
        let file_names: Vec<_> = file_names.iter().map(|name| name.to_lowercase()).collect();
        let columns = columns.iter().map(|column| column.name.to_lowercase()).collect();
        let current = Version { columns, renamed: BTreeMap::new() };
        if file_names == current.columns {
            return (0..file_names.len()).map(Some).collect();
        }
        let (file_indexes, table_indexes) = (index_names(&file_names), index_names(&current.columns));
        // A column of the file and its current name, in order of precedence.
        let mut candidates: Vec<(&String, &String)> = Vec::new();
        match (self.0.iter().find(|version| version.columns == file_names), unrecorded_renames) {
            (Some(version), _) => candidates.extend(&version.renamed),
            (None, Some(is_compatible)) => {
                let oldest = self.0.first().unwrap_or(&current);
                candidates.extend(&oldest.renamed);
                for (index, (file_name, name)) in file_names.iter().zip(&oldest.columns).enumerate() {
                    let current_name = oldest.renamed.get(name).unwrap_or(name);
                    if !file_indexes.contains_key(name)
                        && !oldest.columns.contains(file_name)
                        && table_indexes.get(current_name).is_some_and(|column| is_compatible(index, *column))
                    {
                        candidates.push((file_name, current_name));
                    }
                }
            }
            (None, None) => {
                let renames = self.0.iter().rev().flat_map(|version| &version.renamed);
                candidates.extend(renames.filter(|(_, current_name)| !file_indexes.contains_key(current_name)));
            }
        }
        candidates.extend(current.columns.iter().map(|name| (name, name)));
        let (mut matches, mut is_claimed) = (vec![None; current.columns.len()], vec![false; file_names.len()]);
        for (file_name, current_name) in candidates {
            let Some(&index) = file_indexes.get(file_name) else { continue };
            if !std::mem::replace(&mut is_claimed[index], true)
                && let Some(&column) = table_indexes.get(current_name)
            {
                matches[column].get_or_insert(index);
            }
        }
        matches
    }
}

/// The first index of each name.
fn index_names(names: &[String]) -> HashMap<&String, usize> {
    names.iter().enumerate().rev().map(|(index, name)| (name, index)).collect()
}

#[cfg(test)]
mod tests {
    use skep_types::HiveType;

    use super::*;

    /// Each of `changes` is a column list and the rename that ended it, if any.
    fn match_file(changes: &[(&str, &str)], table: &str, file: &str, predates_history: bool) -> Vec<Option<usize>> {
        let mut history = ColumnHistory::default();
        for (columns, rename) in changes {
            history.record_change(columns.split(' ').map(String::from).collect(), rename.split_once('>'));
        }
        let history = ColumnHistory::from_properties(&[(ColumnHistory::PROPERTY.into(), history.to_json())].into());
        let columns: Vec<_> = table.split(' ').map(|name| Column::new(name, HiveType::Int)).collect();
        let file_names: Vec<_> = file.split(' ').collect();
        history.match_columns(&file_names, &columns, predates_history.then_some(&|_, _| true))
    }

    #[test]
    fn swapped_names_follow_their_columns() {
        let changes = [("a b", "a>t"), ("t b", "b>a"), ("t a", "t>b")];
        for file in ["a b", "t b", "t a", "b a"] {
            assert_eq!(match_file(&changes, "b a", file, false), [Some(0), Some(1)], "{file}");
        }
    }

    #[test]
    fn a_reused_name_does_not_take_the_previous_owners_values() {
        assert_eq!(match_file(&[("a b", ""), ("b", "b>a")], "a", "a b", false), [Some(1)]);
        assert_eq!(match_file(&[("a", "a>b"), ("b", "")], "b a", "a", false), [Some(0), None]);
        assert_eq!(match_file(&[("a", "a>b"), ("b", "")], "b a", "extra A", false), [Some(1), None]);
    }

    #[test]
    fn only_files_that_predate_the_history_match_by_position() {
        assert_eq!(match_file(&[], "id new", "id old", false), [Some(0), None]);
        assert_eq!(match_file(&[], "id new", "id old", true), [Some(0), Some(1)]);
        assert_eq!(match_file(&[("id new", "new>newer")], "id newer", "id old", true), [Some(0), Some(1)]);
        assert_eq!(match_file(&[("id new", ""), ("id", "")], "id added", "id old", true), [Some(0), None]);
    }
}
