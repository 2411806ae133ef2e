//! Generates a script from the examples of the function manual.

use skep_functions::{Function, Kind};

pub fn generate_script() -> String {
    let mut script = String::new();
    for function in skep_functions::all() {
        let Some((select_list, result)) = function.example() else { continue };
        let reads_table = matches!(function.kind, Kind::Aggregate | Kind::Window);
        let from_clause = if reads_table { format!(" from {}", Function::EXAMPLE_TABLE) } else { String::new() };
        let format_row =
            |row: &str| if row.trim_end().is_empty() { "(empty)".into() } else { row.replace(", ", " | ") };
        let mut rows: Vec<String> = result.split("; ").map(format_row).collect();
        rows.sort();
        script += &format!("query T rowsort\nselect {select_list}{from_clause}\n----\n{}\n\n", rows.join("\n"));
    }
    script
}
