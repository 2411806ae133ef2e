//! The table format: identical to Beeline's in a script, and fitted to the width of a terminal.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::Column;

/// As in Beeline, columns are measured over this many rows at a time, so that a long result streams.
const WIDTH_SAMPLE_ROWS: usize = 1000;

/// At a terminal, no column is narrower than this.
const MIN_FITTED_WIDTH: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct TableStyle {
    pub header_interval: usize,
    pub max_column_width: usize,
    /// The width at which lines are truncated.
    pub max_line_width: Option<usize>,
    /// The width of the terminal, when there is one.
    pub terminal_width: Option<usize>,
}

pub(super) struct Table {
    style: TableStyle,
    show_header: bool,
    names: Vec<String>,
    is_number: Vec<bool>,
    widths: Vec<usize>,
    /// The widths of the header and the rules, which Beeline derives from the first rows.
    frame_widths: Vec<usize>,
    buffered_rows: Vec<Vec<String>>,
    printed_row_count: usize,
}

impl Table {
    pub fn new(style: TableStyle, show_header: bool, columns: &[Column]) -> Self {
        const NUMBERS: [&str; 7] = ["tinyint", "smallint", "int", "bigint", "float", "double", "decimal"];
        Self {
            style,
            show_header,
            names: columns.iter().map(|column| column.name.clone()).collect(),
            is_number: columns.iter().map(|column| NUMBERS.contains(&column.type_name)).collect(),
            widths: Vec::new(),
            frame_widths: Vec::new(),
            buffered_rows: Vec::new(),
            printed_row_count: 0,
        }
    }

    pub fn add_rows(&mut self, rows: impl Iterator<Item = Vec<String>>, out: &mut Vec<u8>) {
        for row in rows {
            self.buffered_rows.push(row);
            if self.buffered_rows.len() == WIDTH_SAMPLE_ROWS {
                self.flush(out);
            }
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if !self.buffered_rows.is_empty() || self.printed_row_count == 0 {
            self.flush(out);
        }
        self.write_rule(out);
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        if self.style.terminal_width.is_some() {
            // A value must not be able to move the cursor or recolour the terminal.
            let cells = self.buffered_rows.iter_mut().flatten().chain(&mut self.names);
            cells
                .filter(|cell| cell.contains(char::is_control))
                .for_each(|cell| *cell = escape_control_characters(cell));
        }
        self.compute_widths();
        if self.printed_row_count == 0 || (self.style.terminal_width.is_some() && self.widths != self.frame_widths) {
            self.frame_widths.clone_from(&self.widths);
            self.write_header(out);
        }
        for row in std::mem::take(&mut self.buffered_rows) {
            let repeats = self.show_header && self.style.terminal_width.is_none() && self.style.header_interval > 0;
            if repeats
                && self.printed_row_count > 0
                && self.printed_row_count.is_multiple_of(self.style.header_interval)
            {
                self.write_header(out);
            }
            self.write_row(&row, false, out);
            self.printed_row_count += 1;
        }
    }

    fn compute_widths(&mut self) {
        let widest = |column: usize| {
            let cells = self.buffered_rows.iter().chain([&self.names]).map(|row| self.get_text_width(&row[column]));
            cells.max().unwrap_or_default()
        };
        let mut widths: Vec<_> = (0..self.names.len()).map(widest).collect();
        match self.style.terminal_width {
            None => widths.iter_mut().for_each(|width| *width = (*width + 1).min(self.style.max_column_width)),
            // A single column is usually a plan or a statement, which must not be truncated.
            Some(window) if widths.len() > 1 => {
                let available_width = window.saturating_sub(3 * widths.len() + 1);
                let fitted = |max_width: usize| {
                    widths
                        .iter()
                        .zip(&self.is_number)
                        .map(move |(width, is_number)| if *is_number { *width } else { max_width.min(*width) })
                };
                let max_width = (MIN_FITTED_WIDTH..=available_width)
                    .rev()
                    .find(|max_width| fitted(*max_width).sum::<usize>() <= available_width);
                widths = fitted(max_width.unwrap_or(MIN_FITTED_WIDTH)).collect();
            }
            Some(window) => widths.iter_mut().for_each(|width| *width = window.saturating_sub(4).min(*width)),
        }
        self.widths = widths;
    }

    /// Beeline counts UTF-16 code units, whereas a terminal counts cells.
    fn get_text_width(&self, text: &str) -> usize {
        if self.style.terminal_width.is_some() { text.width() } else { text.encode_utf16().count() }
    }

    fn write_header(&self, out: &mut Vec<u8>) {
        self.write_rule(out);
        if self.show_header {
            self.write_row(&self.names, true, out);
            self.write_rule(out);
        }
    }

    fn write_rule(&self, out: &mut Vec<u8>) {
        let dashes: Vec<_> = self.frame_widths.iter().map(|width| "-".repeat(*width)).collect();
        self.write_line(["+-", &dashes.join("-+-"), "-+"], out);
    }

    fn write_row(&self, cells: &[String], is_header: bool, out: &mut Vec<u8>) {
        let at_terminal = self.style.terminal_width.is_some();
        let widths = if is_header { &self.frame_widths } else { &self.widths };
        let padded = cells.iter().zip(widths).zip(&self.is_number).map(|((cell, width), is_number)| {
            let cell = if at_terminal && cells.len() > 1 { truncate_text(cell, *width) } else { cell.clone() };
            let padding = width.saturating_sub(self.get_text_width(&cell));
            let left = if is_header {
                padding / 2
            } else if at_terminal && *is_number {
                padding
            } else {
                0
            };
            format!("{}{cell}{}", " ".repeat(left), " ".repeat(padding - left))
        });
        self.write_line(["| ", &padded.collect::<Vec<_>>().join(" | "), " |"], out);
    }

    fn write_line(&self, [start, middle, end]: [&str; 3], out: &mut Vec<u8>) {
        let cut =
            self.style.max_line_width.and_then(|max_width| middle.char_indices().nth(max_width.saturating_sub(4)));
        let middle = &middle[..cut.map_or(middle.len(), |(offset, _)| offset)];
        [start, middle, end, "\n"].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    }
}

fn escape_control_characters(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Truncates `text` to `width` cells, including an ellipsis.
fn truncate_text(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or_default();
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_a_terminal_wide_characters_line_up_within_the_window() {
        let style =
            TableStyle { header_interval: 100, max_column_width: 50, max_line_width: None, terminal_width: Some(20) };
        let columns =
            [("city", "string"), ("n", "int")].map(|(name, type_name)| Column { name: name.into(), type_name });
        let (mut table, mut out) = (Table::new(style, true, &columns), Vec::new());
        let rows = [["北京北京北京北京", "1"], ["a\x1b", "100"]];
        table.add_rows(rows.into_iter().map(|row| row.map(Into::into).into()), &mut out);
        table.finish(&mut out);
        let text = String::from_utf8(out).unwrap();
        assert!(text.lines().all(|line| line.width() == 20), "{text}");
        assert!(text.contains("| 北京北京…  |   1 |") && !text.contains('\x1b'), "{text}");
    }
}
