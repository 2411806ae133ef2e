//! Everything outside a statement that planning it may depend on.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use skep_catalog::Catalog;
use skep_formats::ColumnCache;
use skep_hiveql::ast::Macro;
use skep_settings::Settings;

/// A session's macros by name.
pub type Macros = HashMap<String, Arc<Macro>>;

#[derive(Clone)]
pub struct PlanningContext {
    pub catalog: Catalog,
    pub functions: skep_functions::Context,
    pub macros: Arc<Macros>,
    /// The files of ADD FILE, or `None` where TRANSFORM is not allowed.
    pub script_files: Option<Vec<PathBuf>>,
    /// For the samples by which joins are ordered.
    pub column_cache: Option<Arc<ColumnCache>>,
}

impl PlanningContext {
    pub fn settings(&self) -> &Settings {
        &self.catalog.settings
    }
}
