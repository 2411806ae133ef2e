//! ROW FORMAT, STORED AS, buckets and skew, as the metastore records them.

use skep_ddl::{self as ddl, FileFormat, Ident, RowFormat};
use skep_metastore::{Buckets, Field, Skew, SortColumn, Storage, Table};
use skep_settings::keys;
use skep_types::{Error, Result};

use crate::catalog::{Catalog, parse_columns};

/// The storage, without columns, that the clauses describe. `default_format` applies when there is no STORED AS.
pub fn define_storage(catalog: &Catalog, clauses: &ddl::Storage, default_format: &str) -> Result<Storage> {
    let mut storage = Storage::default();
    storage.serde_properties.insert("serialization.format".into(), "1".into());
    let default = FileFormat::Named(Ident::new(default_format, 0));
    set_file_format(catalog, &mut storage, clauses.file_format.as_ref().unwrap_or(&default))?;
    if let Some(row_format) = &clauses.row_format {
        set_row_format(&mut storage, row_format)?;
    }
    Ok(storage)
}

pub(super) fn set_file_format(catalog: &Catalog, storage: &mut Storage, format: &FileFormat) -> Result<()> {
    match format {
        FileFormat::Named(name) => {
            let classes = resolve_format_name(name)?;
            let is_rcfile = name.name == "rcfile";
            storage.serde =
                if is_rcfile { catalog.settings.get_text(&keys::RCFILE_SERDE).into() } else { classes.serde };
            (storage.input_format, storage.output_format) = (classes.input_format, classes.output_format);
        }
        FileFormat::Classes { input, output, serde } => {
            skep_formats::validate_output_format(output)?;
            (storage.input_format, storage.output_format) = (input.clone(), output.clone());
            match serde {
                Some(serde) => storage.serde = serde.clone(),
                None if storage.serde.is_empty() => {
                    storage.serde = resolve_format_name(&Ident::new("textfile", 0))?.serde
                }
                None => {}
            }
        }
    }
    Ok(())
}

fn resolve_format_name(name: &Ident) -> Result<skep_formats::Descriptor> {
    const NAMES: [&str; 7] = ["textfile", "orc", "parquet", "sequencefile", "rcfile", "avro", "jsonfile"];
    skep_formats::stored_as(&name.name).ok_or_else(|| {
        let message = format!("Unrecognized file format in STORED AS clause: '{}'", name.written.to_uppercase());
        Error::semantic(message).with_offset(name.offset).with_suggestion(&name.name, NAMES)
    })
}

pub(super) fn set_row_format(storage: &mut Storage, row_format: &RowFormat) -> Result<()> {
    match row_format {
        RowFormat::SerDe { class, properties } => {
            storage.serde = class.clone();
            storage.serde_properties.extend(properties.clone());
        }
        RowFormat::Delimited(properties) => {
            for (key, value) in properties {
                if key == "line.delim" && !["\n", "10"].contains(&value.as_str()) {
                    return Err(Error::coded(10068, "LINES TERMINATED BY only supports newline '\\n' right now"));
                }
                if key == "field.delim" {
                    storage.serde_properties.insert("serialization.format".into(), value.clone());
                }
                storage.serde_properties.insert(key.clone(), value.clone());
            }
        }
    }
    Ok(())
}

/// Derives the columns from the SerDe where it defines them, and rejects storage that could not be read.
pub(super) fn finalize_storage(catalog: &Catalog, table: &Table, storage: &mut Storage) -> Result<()> {
    if table.properties.get("transactional").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        let hint = "Leave out 'transactional'='true'. Every write to a plain table is already all or nothing.";
        return Err(Error::unsupported("A transactional (ACID) table").with_hint(hint));
    }
    let descriptor = catalog.get_descriptor(table, storage)?;
    if let Some(declared) = skep_formats::declared_columns(&descriptor, &parse_columns(&storage.columns)?)? {
        let written = std::mem::take(&mut storage.columns);
        for column in declared {
            let name = column.name.to_lowercase();
            let comment = written.iter().find(|field| field.name == name).and_then(|field| field.comment.clone());
            storage.columns.push(Field { comment, ..Field::new(name, column.ty) });
        }
    }
    if storage.columns.is_empty() {
        return Err(Error::coded(10043, "Either list of columns or a custom serializer should be specified"));
    }
    skep_formats::open(&descriptor, &parse_columns(&storage.columns)?, &catalog.get_format_options()).map(drop)
}

pub(super) fn define_buckets(storage: &Storage, clause: &ddl::Buckets) -> Result<Buckets> {
    let sorted_by = clause.sorted_by.iter().map(|(column, ascending)| {
        Ok(SortColumn {
            name: storage.columns[find_column_index(&storage.columns, column)?].name.clone(),
            ascending: *ascending,
        })
    });
    Ok(Buckets {
        columns: resolve_column_names(&storage.columns, &clause.columns)?,
        sorted_by: sorted_by.collect::<Result<_>>()?,
        count: validate_bucket_count(clause.count)?,
    })
}

pub(super) fn validate_bucket_count(count: u32) -> Result<u32> {
    const MAX_BUCKETS: u32 = 100_000;
    if !(1..=MAX_BUCKETS).contains(&count) {
        return Err(Error::semantic(format!("The number of buckets must be between 1 and {MAX_BUCKETS}")));
    }
    Ok(count)
}

pub(super) fn define_skew(storage: &Storage, clause: &ddl::Skew) -> Result<Skew> {
    if clause.values.iter().any(|values| values.len() != clause.columns.len()) {
        return Err(Error::coded(10203, "The number of skewed column names and the number of values are different"));
    }
    Ok(Skew {
        columns: resolve_column_names(&storage.columns, &clause.columns)?,
        values: clause.values.clone(),
        stored_as_directories: clause.stored_as_directories,
    })
}

/// Returns the names, after checking that each is a column.
pub(super) fn resolve_column_names(columns: &[Field], names: &[Ident]) -> Result<Vec<String>> {
    names.iter().map(|name| find_column_index(columns, name).map(|_| name.name.clone())).collect()
}

pub(super) fn find_column_index(columns: &[Field], name: &Ident) -> Result<usize> {
    columns.iter().position(|column| column.name == name.name).ok_or_else(|| {
        let error =
            Error::coded(10002, format!("Invalid column reference '{}'", name.written)).with_offset(name.offset);
        error.with_suggestion(&name.name, columns.iter().map(|column| column.name.as_str()))
    })
}
