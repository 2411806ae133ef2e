//! The program of a TRANSFORM clause.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use skep_formats::Format;

pub struct ScriptSpec {
    pub command: String,
    /// The formats of the program's standard input and output.
    pub input_format: Arc<dyn Format>,
    pub output_format: Arc<dyn Format>,
    /// The files of ADD FILE, which the program finds in its working directory.
    pub files: Vec<PathBuf>,
}

impl fmt::Debug for ScriptSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.command)
    }
}
