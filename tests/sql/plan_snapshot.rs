//! Reduces the output of EXPLAIN to the parts that a plan snapshot asserts.

/// Prefixes of numbers that change with unrelated edits: variable IDs, column indices, file sizes and row estimates.
const UNSTABLE_NUMBER_PREFIXES: [&str; 6] = ["#", "@", ", bytes=", ", splits=", " rows against ", " of "];

/// Returns the last plan section of `lines`: the logical plan for EXPLAIN EXTENDED, and the physical plan for EXPLAIN.
pub fn normalize_plan(lines: &[String]) -> Vec<String> {
    let start = lines.iter().rposition(|line| line.ends_with("PLANS:")).map_or(0, |index| index + 1);
    let section = lines[start..].iter().take_while(|line| !line.is_empty());
    section.map(|line| remove_unstable_numbers(line.strip_prefix("  ").unwrap_or(line))).collect()
}

fn remove_unstable_numbers(line: &str) -> String {
    UNSTABLE_NUMBER_PREFIXES.iter().fold(line.to_string(), |line, prefix| {
        let mut parts = line.split(prefix);
        let mut normalized = parts.next().unwrap_or_default().to_string();
        for part in parts {
            let suffix = part.trim_start_matches(|c: char| c.is_ascii_digit());
            if suffix.len() == part.len() {
                normalized.push_str(prefix);
            }
            normalized.push_str(suffix);
        }
        normalized
    })
}
