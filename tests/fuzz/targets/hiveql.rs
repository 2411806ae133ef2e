//! Fuzzes the statement parser and the type parser.
#![no_main]

use skep_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let sql = String::from_utf8_lossy(data);
    if let Err(error) = skep_hiveql::parse(&sql) {
        // Error messages slice the statement at this offset.
        assert!(sql.is_char_boundary(error.offset), "{error:?}");
    }
    let _ = sql.parse::<skep_types::HiveType>();
});
