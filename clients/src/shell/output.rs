//! Printing rows as they arrive, in Beeline's formats.

use std::io::{self, Write};

use clap::ValueEnum;

use super::table::{Table, TableStyle};
use crate::{Column, Rows, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Format {
    Table,
    Vertical,
    Csv2,
    Tsv2,
    Dsv,
    Csv,
    Tsv,
    XmlAttr,
    XmlElements,
    /// Tabs and nothing else, as the hive CLI prints
    Plain,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Style {
    pub format: Format,
    pub show_header: bool,
    pub null_is_empty: bool,
    pub delimiter: char,
    pub quote_values: bool,
    pub table: TableStyle,
}

/// Prints one result.
pub(super) struct Printer {
    style: Style,
    names: Vec<String>,
    table: Table,
    /// The output buffer.
    text: Vec<u8>,
}

impl Printer {
    pub fn new(style: Style, columns: &[Column]) -> Self {
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let table = Table::new(style.table, style.show_header, columns);
        let mut printer = Self { style, names: names.clone(), table, text: Vec::new() };
        match style.format {
            Format::Table | Format::Vertical => {}
            Format::XmlAttr | Format::XmlElements => printer.text.extend(b"<resultset>\n"),
            _ if style.show_header => {
                printer.write_delimited_row(names.iter().map(|name| Value::Text(name.as_bytes())))
            }
            _ => {}
        }
        printer
    }

    pub fn print(&mut self, rows: &Rows, out: &mut dyn Write) -> io::Result<()> {
        let (null_is_empty, width) = (self.style.null_is_empty, self.names.len());
        let values = |row| {
            (0..width).map(move |column| match rows.get(row, column) {
                Value::Null if null_is_empty => Value::Text(b""),
                value => value,
            })
        };
        let texts = |row| values(row).map(|value| value.to_string()).collect::<Vec<_>>();
        match self.style.format {
            Format::Table => self.table.add_rows((0..rows.len()).map(texts), &mut self.text),
            Format::Vertical => (0..rows.len()).try_for_each(|row| self.write_vertical_row(texts(row)))?,
            Format::XmlAttr | Format::XmlElements => {
                (0..rows.len()).try_for_each(|row| self.write_xml_row(texts(row)))?
            }
            _ => (0..rows.len()).for_each(|row| self.write_delimited_row(values(row))),
        }
        out.write_all(&self.text)?;
        self.text.clear();
        out.flush()
    }

    pub fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        match self.style.format {
            Format::Table => self.table.finish(&mut self.text),
            Format::XmlAttr | Format::XmlElements => self.text.extend(b"</resultset>\n"),
            _ => {}
        }
        out.write_all(&self.text)?;
        out.flush()
    }

    fn write_delimited_row<'a>(&mut self, values: impl Iterator<Item = Value<'a>>) {
        let mut buffer = [0; 4];
        let separator = match self.style.format {
            Format::Csv | Format::Csv2 => ",",
            Format::Dsv => self.style.delimiter.encode_utf8(&mut buffer),
            _ => "\t",
        };
        let quote = matches!(self.style.format, Format::Csv | Format::Tsv).then_some(b'\'');
        for (index, value) in values.enumerate() {
            if index > 0 {
                separator.bytes().for_each(|byte| self.text.push(byte));
            }
            self.text.extend(quote);
            let start = self.text.len();
            value.write(&mut self.text);
            let is_text = matches!(value, Value::Text(_) | Value::Binary(_));
            if matches!((self.style.format, is_text), (Format::Csv2 | Format::Tsv2, true) | (Format::Dsv, _)) {
                quote_if_needed(&mut self.text, start, separator, self.style.quote_values);
            }
            self.text.extend(quote);
        }
        self.text.push(b'\n');
    }

    fn write_vertical_row(&mut self, row: Vec<String>) -> io::Result<()> {
        let width = self.names.iter().map(|name| name.chars().count()).max().unwrap_or_default() + 2;
        self.names.iter().zip(row).try_for_each(|(name, value)| writeln!(self.text, "{name:width$}{value}"))?;
        writeln!(self.text)
    }

    fn write_xml_row(&mut self, row: Vec<String>) -> io::Result<()> {
        let escape = |value: String| {
            value.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;").replace('>', "&gt;")
        };
        let cells = self.names.iter().zip(row.into_iter().map(escape));
        if self.style.format == Format::XmlAttr {
            let attributes: String = cells.map(|(name, value)| format!(" {name}=\"{value}\"")).collect();
            return writeln!(self.text, "  <result{attributes}/>");
        }
        let elements: String = cells.map(|(name, value)| format!("    <{name}>{value}</{name}>\n")).collect();
        writeln!(self.text, "  <result>\n{elements}  </result>")
    }
}

/// Quotes the value at the end of `text` as RFC 4180 does, if it contains `separator` or a line break, or with
/// `quote_values` a quotation mark.
fn quote_if_needed(text: &mut Vec<u8>, start: usize, separator: &str, quote_values: bool) {
    let (value, separator) = (&text[start..], separator.as_bytes());
    let is_special = |(offset, byte): (usize, &u8)| {
        matches!(byte, b'\n' | b'\r') || (quote_values && *byte == b'"') || value[offset..].starts_with(separator)
    };
    // This pre-check has no early exit, so it is vectorized, and it rules out nearly every value.
    let may_be_special =
        value.iter().fold(false, |found, byte| found | (*byte <= b'\r') | (*byte == b'"') | (*byte == separator[0]));
    if !may_be_special || !value.iter().enumerate().any(is_special) {
        return;
    }
    let value = text.split_off(start);
    text.push(b'"');
    text.extend(value.into_iter().flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
    text.push(b'"');
}
