//! The commands that describe files, in Hadoop 3's layouts.

use std::cmp::Reverse;

use skep_types::{Error, Result};
use skep_warehouse::Status;

use super::{Command, Item};

/// Files have no owners apart from the server's own account.
const OWNER: &str = "hive";
const GROUP: &str = "supergroup";
const BLOCK_BYTES: u64 = 128 << 20;

pub fn run_ls(command: &Command) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for item in command.resolve_existing_or_home()? {
        let is_listed = item.is_directory() && !command.has_flag("d");
        let items = match (is_listed, command.has_flag("R")) {
            (false, _) => vec![item],
            (true, false) => command.list_children(&item)?,
            (true, true) => command.list_tree(&item)?.split_off(1),
        };
        if is_listed && !command.has_flag("R") && !command.has_flag("C") && !items.is_empty() {
            lines.push(format!("Found {} items", items.len()));
        }
        let mut entries = items
            .into_iter()
            .map(|item| Ok((item.status()?.clone(), item.size(), item)))
            .collect::<Result<Vec<_>>>()?;
        if command.has_flag("t") || command.has_flag("S") {
            entries.sort_by_key(|(status, size, _)| {
                Reverse(if command.has_flag("t") { get_modified_millis(status) } else { *size as i64 })
            });
        }
        if command.has_flag("r") {
            entries.reverse();
        }
        let width = entries.iter().map(|(_, size, _)| size.to_string().len()).fold(10, usize::max);
        lines.extend(entries.into_iter().map(|(status, size, item)| {
            if command.has_flag("C") {
                return item.shown;
            }
            let (kind, copies) = if status.is_directory() { ('d', '-') } else { ('-', '1') };
            let local = command.catalog.zone.to_local(status.modified_nanos());
            let (when, size) =
                (format_time((local / 1_000_000_000) as i64, "%Y-%m-%d %H:%M"), format_size(command, size));
            format!(
                "{kind}{}   {copies} {OWNER} {GROUP} {size:>width$} {when} {}",
                format_permissions(&status),
                item.shown
            )
        }));
    }
    Ok(lines)
}

pub fn run_du(command: &Command) -> Result<Vec<String>> {
    let mut rows = Vec::from_iter(
        command
            .has_flag("v")
            .then(|| ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"].map(String::from)),
    );
    for item in command.resolve_existing_or_home()? {
        command.view.load_trees(item.is_directory().then(|| item.path()))?;
        for item in
            if item.is_directory() && !command.has_flag("s") { command.list_children(&item)? } else { vec![item] }
        {
            let size = format_size(command, count_tree(command, &item)?[2]);
            rows.push([size.clone(), size, item.shown]);
        }
    }
    let [first, second] = [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    Ok(rows.iter().map(|[size, space, path]| format!("{size:first$}  {space:second$}  {path}")).collect())
}

pub fn run_count(command: &Command) -> Result<Vec<String>> {
    let line = |quotas: [&str; 4], [directories, files, bytes]: [String; 3], path: &str| {
        let [a, b, c, d] = quotas;
        let quotas = if command.has_flag("q") { format!("{a:>12} {b:>15} {c:>15} {d:>15} ") } else { String::new() };
        format!("{quotas}{directories:>12} {files:>12} {bytes:>18} {path}")
    };
    let names = ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"].map(String::from);
    let mut lines = Vec::from_iter(
        command
            .has_flag("v")
            .then(|| line(["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"], names, "PATHNAME")),
    );
    for item in command.resolve_existing(command.args, false)? {
        lines.push(line(
            ["none", "inf", "none", "inf"],
            count_tree(command, &item)?.map(|total| format_size(command, total)),
            &item.shown,
        ));
    }
    Ok(lines)
}

pub fn run_stat(command: &Command) -> Result<Vec<String>> {
    let (format, paths) = match command.args {
        [format, paths @ ..] if format.contains('%') && !paths.is_empty() => (format.as_str(), paths),
        paths => ("%y", paths),
    };
    let describe = |item: &Item| {
        let (status, mut line, mut letters) = (item.status()?, String::new(), format.chars());
        while let Some(letter) = letters.next() {
            line += &match (letter == '%').then(|| letters.next()).flatten() {
                Some('a') => format!("{:o}", status.mode),
                Some('A') => format_permissions(status),
                Some('b') => item.size().to_string(),
                Some('F') => if status.is_directory() { "directory" } else { "regular file" }.into(),
                Some('g') => GROUP.into(),
                Some('n') => item.name(),
                Some('o') => if status.is_directory() { 0 } else { BLOCK_BYTES }.to_string(),
                Some('r') => u8::from(!status.is_directory()).to_string(),
                Some('u') => OWNER.into(),
                Some('y') => format_time(get_modified_millis(status).div_euclid(1000), "%Y-%m-%d %H:%M:%S"),
                Some('Y') => get_modified_millis(status).to_string(),
                other => other.unwrap_or(letter).to_string(),
            };
        }
        Ok(line)
    };
    command.resolve_existing(paths, false)?.iter().map(describe).collect()
}

/// Prints nothing, and fails when the test does.
pub fn run_test(command: &Command) -> Result<Vec<String>> {
    let [flag, _] = command.flags[..] else {
        return Err(Error::execution("-test: Exactly one of -d, -e, -f, -s and -z is needed"));
    };
    for item in command.resolve_existing(command.args, false)? {
        let problem = match flag {
            "d" if !item.is_directory() => "Is not a directory",
            "f" if item.is_directory() => "Is a directory",
            "s" if item.size() == 0 => "Is empty",
            "z" if item.size() > 0 => "Is not empty",
            _ => continue,
        };
        return Err(command.create_error(&item.shown, problem));
    }
    Ok(Vec::new())
}

/// The directories, files and bytes at and under an item.
fn count_tree(command: &Command, item: &Item) -> Result<[u64; 3]> {
    command.list_tree(item)?.iter().try_fold([0; 3], |[directories, files, bytes], item| {
        let status = item.status()?;
        Ok(if status.is_directory() {
            [directories + 1, files, bytes]
        } else {
            [directories, files + 1, bytes + status.size]
        })
    })
}

/// With `-h`, such as `4 K` or `2.9 M`.
fn format_size(command: &Command, number: u64) -> String {
    if !command.has_flag("h") || number < 1024 {
        return number.to_string();
    }
    // What would round to 1024.0 of one unit is 1.0 of the next.
    let power = (1..=6).find(|power| (number as f64 / 1024f64.powi(*power)) < 1023.95).unwrap_or(6);
    let (unit, letter) = (1u64 << (10 * power), b" KMGTPE"[power as usize] as char);
    if number.is_multiple_of(unit) {
        format!("{} {letter}", number / unit)
    } else {
        format!("{:.1} {letter}", number as f64 / unit as f64)
    }
}

fn format_permissions(status: &Status) -> String {
    "rwxrwxrwx"
        .chars()
        .enumerate()
        .map(|(index, letter)| if status.mode >> (8 - index) & 1 == 1 { letter } else { '-' })
        .collect()
}

fn get_modified_millis(status: &Status) -> i64 {
    status.modified_nanos().div_euclid(1_000_000) as i64
}

fn format_time(seconds: i64, pattern: &str) -> String {
    chrono::DateTime::from_timestamp(seconds, 0).unwrap_or_default().format(pattern).to_string()
}
