//! The table of functions, which serves the binder, DESCRIBE FUNCTION and the manual.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::LazyLock;

use crate::function::Function;
use crate::{aggregate, conversion, operators, scalar, table, window};

/// The sections of the manual.
const FAMILIES: &[(&str, &[&[Function]])] = &[
    ("Operators", operators::FUNCTIONS),
    ("Conversions", &[conversion::FUNCTIONS]),
    ("Conditions", &[scalar::conditional::FUNCTIONS]),
    ("Mathematics", &[scalar::math::FUNCTIONS, scalar::rounding::FUNCTIONS]),
    ("Strings", &[scalar::string::FUNCTIONS, scalar::words::FUNCTIONS, scalar::format::FUNCTIONS]),
    ("Searching and regular expressions", &[scalar::search::FUNCTIONS, scalar::regexp::FUNCTIONS]),
    ("Dates and times", &[scalar::date::FUNCTIONS, scalar::time::FUNCTIONS]),
    ("JSON, URLs and XML", &[scalar::json::FUNCTIONS, scalar::url::FUNCTIONS, scalar::xpath::FUNCTIONS]),
    ("Encodings, hashes and masks", &[scalar::encoding::FUNCTIONS, scalar::digest::FUNCTIONS, scalar::mask::FUNCTIONS]),
    ("The query and the session", &[scalar::session::FUNCTIONS]),
    ("Arrays, maps, structs and unions", &[scalar::nested::FUNCTIONS]),
    ("Aggregates", aggregate::FUNCTIONS),
    ("Window functions", &[window::FUNCTIONS]),
    ("Table functions", &[table::FUNCTIONS]),
];

static BY_NAME: LazyLock<BTreeMap<&str, Function>> = LazyLock::new(|| {
    let rows = FAMILIES.iter().flat_map(|(_, tables)| tables.iter().copied().flatten());
    rows.flat_map(|row| row.names().map(|name| (name, Function { name, ..*row }))).collect()
});

/// Finds a function by its lower-case name.
pub fn lookup(name: &str) -> Option<&'static Function> {
    BY_NAME.get(name)
}

/// Every function under each of its names, in their order.
pub fn all() -> impl Iterator<Item = &'static Function> {
    BY_NAME.values()
}

/// The text of `docs/functions.md`.
pub fn generate_manual() -> String {
    let mut page = format!(
        "# Functions\n\n\
         Skep has Hive 3.1's built-in functions, under their names and with their rules. This page is generated from\n\
         the tables in `engine/functions`, as is DESCRIBE FUNCTION, and every example runs as a test.\n\n\
         An argument shown with a type is converted to it. A scalar function gives NULL if an argument is NULL, unless its\n\
         description says otherwise. In results, `;` separates rows. Examples run in UTC, and those of aggregate and window\n\
         functions read `{}`.\n",
        Function::EXAMPLE_TABLE
    );
    let code = |text: &str| format!("`{}`", text.replace('|', "\\|"));
    for (title, tables) in FAMILIES {
        let _ = write!(page, "\n## {title}\n\n| Usage | Description | Example | Result |\n|---|---|---|---|\n");
        for row in tables.iter().copied().flatten() {
            let aliases: Vec<_> = row.names().skip(1).map(code).collect();
            let also = if aliases.is_empty() { String::new() } else { format!(" Also {}.", aliases.join(", ")) };
            let (example, result) = row.example().map(|(sql, result)| (code(sql), code(result))).unwrap_or_default();
            let _ = writeln!(page, "| {} | {}{also} | {example} | {result} |", code(row.usage), row.description);
        }
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `SKEP_UPDATE_DOCS=1` rewrites the page.
    #[test]
    fn the_manual_is_current() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");
        if std::env::var_os("SKEP_UPDATE_DOCS").is_some() {
            std::fs::write(page, generate_manual()).unwrap();
        }
        assert!(std::fs::read_to_string(page).unwrap() == generate_manual(), "run this test with SKEP_UPDATE_DOCS=1");
    }

    #[test]
    fn no_name_is_given_twice() {
        let rows = FAMILIES.iter().flat_map(|(_, tables)| tables.iter().copied().flatten());
        assert_eq!(rows.flat_map(Function::names).count(), all().count());
    }
}
