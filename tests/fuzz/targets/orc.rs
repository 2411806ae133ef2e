//! ORC files.
#![no_main]

use std::sync::{Arc, LazyLock};

use skep_formats::Format;

static ORC: LazyLock<Arc<dyn Format>> = LazyLock::new(|| skep_fuzz::open_format("orc", None));

libfuzzer_sys::fuzz_target!(|data: &[u8]| skep_fuzz::read_file(&**ORC, data));
