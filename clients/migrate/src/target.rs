//! Registering databases, tables and views in Skep, and bringing them up to date.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
use skep_client::Connection;
use skep_metastore::ddl::{self, quote_identifier, quote_literal};
use skep_metastore::{Database, MIGRATED_FROM, Partition, Storage, Table, TableKey};

use crate::report::Outcome;
use crate::session::{Session, format_partition_clause, format_table_name};
use crate::{Options, Result};

/// The property with a digest of the migrated definition, which a later run uses to detect changes.
const DIGEST: &str = "skep.migrated.digest";
/// The warehouse subdirectory of migrated databases. It cannot collide with a table, whose name has no hyphen.
const DATABASES_DIRECTORY: &str = "skep-migrated";
const PARTITIONS_PER_STATEMENT: usize = 2000;

pub struct Target<'a> {
    pub session: Session,
    options: &'a Options,
    warehouse: String,
}

impl<'a> Target<'a> {
    pub fn new(connection: Connection, options: &'a Options) -> Result<Self> {
        let mut session = Session::new(connection);
        // Hive would also accept the statements, but would not guarantee that DROP deletes no files.
        session.run("SHOW CONF 'skep.query.threads'").map_err(|reason| format!("The target is not Skep: {reason}"))?;
        let setting = session.query_first_column("SET hive.metastore.warehouse.dir")?.concat();
        let warehouse = setting.split_once('=').ok_or("The target hides its warehouse directory")?.1.into();
        Ok(Self { session, options, warehouse })
    }

    /// Assigns the database a separate directory. Skep's warehouse may be the source's, and the default directory would
    /// then belong to the source: DROP DATABASE would delete it, and a new table could overwrite one that was not
    /// migrated.
    pub fn put_database(&mut self, source_database: &Database, exists: bool) -> Result<Outcome> {
        let directory =
            format!("{}/{DATABASES_DIRECTORY}/{}.db", self.warehouse.trim_end_matches('/'), source_database.name);
        if !exists {
            return self.execute_ddl(&ddl::create_database(source_database, &directory)).map(|()| Outcome::Added(0));
        }
        let rows =
            self.session.query_rows(&format!("DESCRIBE DATABASE {}", quote_identifier(&source_database.name)))?;
        let existing = rows.first().and_then(|row| row.get(2)).ok_or("Skep describes no database")?;
        if get_path(existing) != get_path(&crate::convert::map_location(&source_database.location, self.options)) {
            return Ok(Outcome::Unchanged);
        }
        self.execute_ddl(&format!(
            "ALTER DATABASE {} SET LOCATION {}",
            quote_identifier(&source_database.name),
            quote_literal(&directory)
        ))?;
        Ok(Outcome::Updated(0))
    }

    /// Whether the directory `location` exists. Returns an error if Skep is not allowed to access it.
    pub fn directory_exists(&mut self, location: &str) -> Result<bool> {
        let quote = if location.contains('\'') { '"' } else { '\'' };
        match self.session.run(&format!("dfs -ls -d {quote}{location}{quote}")) {
            Err(reason) if reason.contains("No such file") => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Adds partitions if nothing else has changed. Otherwise builds the table under a staging name and renames it, so
    /// that an interrupted run never leaves a table with only some of its partitions.
    pub fn put_table(&mut self, mut table: Table, partitions: &[Partition]) -> Result<Outcome> {
        let is_plain = |partition: &&Partition| {
            is_same_storage(&partition.storage, &table.storage)
                && partition.location == format!("{}/{}", table.location, partition.name)
        };
        let nonstandard = partitions.iter().filter(|partition| !is_plain(partition));
        let digest = compute_digest(
            &table,
            nonstandard.map(|partition| (&partition.name, &partition.location, &partition.storage)),
        );
        let (is_same, mut missing) = (self.compare_digest(&table.key, &digest)?, Vec::from_iter(partitions));
        if is_same.is_some() {
            let existing = self.session.list_partition_names(&table);
            let mut existing: HashSet<_> =
                if is_same == Some(true) { existing? } else { existing.unwrap_or_default() }.into_iter().collect();
            missing.retain(|partition| !existing.remove(&partition.name));
            if is_same == Some(true) && existing.is_empty() && missing.iter().all(is_plain) {
                self.add_partitions(&table, &missing)?;
                return Ok(if missing.is_empty() { Outcome::Unchanged } else { Outcome::Updated(missing.len()) });
            }
        }
        table.properties.insert(DIGEST.into(), digest);
        match self.options.dry_run {
            true => self.validate_with_temporary_table(&table, partitions)?,
            false => self.replace_table(&table, partitions, is_same.is_some())?,
        }
        Ok(if is_same.is_some() { Outcome::Updated(missing.len()) } else { Outcome::Added(missing.len()) })
    }

    pub fn put_view(&mut self, mut view: Table) -> Result<Outcome> {
        let digest = compute_digest(&view, [(); 0]);
        let is_same = self.compare_digest(&view.key, &digest)?;
        if is_same == Some(true) {
            return Ok(Outcome::Unchanged);
        }
        view.properties.insert(DIGEST.into(), digest);
        let query = view.view.as_ref().map_or("", |view| &view.query);
        skep_hiveql::parse_query(query).map_err(|error| format!("Its query cannot be read: {}", error.message))?;
        if is_same.is_some() {
            self.execute_ddl(&format!("DROP TABLE IF EXISTS {}", format_table_name(&view.key)))?;
        }
        // Only SHOW CREATE TABLE on Hive leaves the columns out, and then the query names them.
        let columns = if view.storage.columns.is_empty() { String::new() } else { ddl::format_view_clauses(&view) };
        let properties = ddl::format_properties(&view.properties);
        self.execute_ddl(&format!("USE {}", quote_identifier(&view.key.database)))?;
        self.execute_ddl(&format!(
            "CREATE OR REPLACE VIEW {}{columns} TBLPROPERTIES ({properties}) AS {query}",
            format_table_name(&view.key)
        ))?;
        Ok(if is_same.is_some() { Outcome::Updated(0) } else { Outcome::Added(0) })
    }

    /// Drops a table or view that the source no longer has, if it came from there.
    pub fn drop_if_migrated(&mut self, key: &TableKey) -> Result<Option<Outcome>> {
        if self.session.get_properties(key)?.get(MIGRATED_FROM) != Some(&self.options.origin) {
            return Ok(None);
        }
        self.drop_migrated(key).map(|()| Some(Outcome::Dropped))
    }

    /// Whether the table `key` has `digest`, or `None` if it does not exist. A table from another origin is an error.
    fn compare_digest(&mut self, key: &TableKey, digest: &str) -> Result<Option<bool>> {
        let properties = match self.session.get_properties(key) {
            Err(reason) if ["[Error 10001]", "[Error 10072]"].iter().any(|code| reason.contains(code)) => {
                return Ok(None);
            }
            other => other?,
        };
        let is_same = properties.get(DIGEST).is_some_and(|existing| existing == digest);
        match properties.get(MIGRATED_FROM) {
            Some(origin) if is_same || *origin == self.options.origin => Ok(Some(is_same)),
            Some(origin) => Err(format!("Skep has another table of this name, from {origin}")),
            None => Err("Skep has a table of its own of this name".into()),
        }
    }

    fn replace_table(&mut self, table: &Table, partitions: &[Partition], exists: bool) -> Result<()> {
        let staging_table = Table { key: TableKey::new(&table.key.database, get_staging_name(table)), ..table.clone() };
        self.drop_migrated(&staging_table.key)?;
        let building = self.build_table(&staging_table, partitions).and_then(|()| {
            if exists {
                self.drop_migrated(&table.key)?;
            }
            self.execute_ddl(&format!(
                "ALTER TABLE {} RENAME TO {}",
                format_table_name(&staging_table.key),
                format_table_name(&table.key)
            ))
        });
        building.inspect_err(|_| drop(self.drop_migrated(&staging_table.key)))
    }

    /// A new partition inherits its table's current storage, so the table is altered to each partition group's storage
    /// in turn.
    fn build_table(&mut self, table: &Table, partitions: &[Partition]) -> Result<()> {
        self.execute_ddl(&ddl::create_table(table, &format_table_name(&table.key), Some(&table.location)))?;
        let mut current = &table.storage;
        for (storage, group) in group_by_storage(partitions) {
            self.change_storage(&table.key, current, storage)?;
            self.add_partitions(table, &group)?;
            current = storage;
        }
        self.change_storage(&table.key, current, &table.storage)?;
        if !table.owner.is_empty() {
            self.execute_ddl(&format!(
                "ALTER TABLE {} SET OWNER USER {}",
                format_table_name(&table.key),
                quote_identifier(&table.owner)
            ))?;
        }
        Ok(())
    }

    /// Checks that Skep can read `table`, by creating temporary tables that only this session sees.
    fn validate_with_temporary_table(&mut self, table: &Table, partitions: &[Partition]) -> Result<()> {
        let key = TableKey { scope: "temporary".into(), ..TableKey::new("default", get_staging_name(table)) };
        for storage in group_by_storage(partitions).into_iter().map(|(storage, _)| storage).chain([&table.storage]) {
            let staging_table = Table { key: key.clone(), storage: storage.clone(), ..table.clone() };
            self.session.run(&ddl::create_table(&staging_table, &format_table_name(&key), None))?;
            self.session.run(&format!("DROP TABLE {}", format_table_name(&key)))?;
        }
        let mut outside = partitions.iter().filter(|partition| !partition.location.starts_with(&table.location));
        outside.try_for_each(|partition| self.directory_exists(&partition.location).map(drop))
    }

    fn add_partitions(&mut self, table: &Table, partitions: &[&Partition]) -> Result<()> {
        for chunk in partitions.chunks(PARTITIONS_PER_STATEMENT) {
            let clause = |partition: &&Partition| {
                format!(
                    " {} LOCATION {}",
                    format_partition_clause(table, &partition.name),
                    quote_literal(&partition.location)
                )
            };
            self.execute_ddl(&format!(
                "ALTER TABLE {} ADD{}",
                format_table_name(&table.key),
                chunk.iter().map(clause).collect::<String>()
            ))?;
        }
        Ok(())
    }

    /// Switches to TEXTFILE first, because each intermediate state must be a valid table.
    fn change_storage(&mut self, key: &TableKey, from: &Storage, to: &Storage) -> Result<()> {
        if is_same_storage(from, to) && from.columns == to.columns {
            return Ok(());
        }
        let old_keys: Vec<_> = from.serde_properties.keys().map(|key| quote_literal(key)).collect();
        let [input, output, serde] = [&to.input_format, &to.output_format, &to.serde].map(|class| quote_literal(class));
        let changes = [
            Some("SET FILEFORMAT TEXTFILE".into()),
            from.buckets.as_ref().map(|_| "NOT CLUSTERED".into()),
            Some("NOT SKEWED".into()),
            (!old_keys.is_empty()).then(|| format!("UNSET SERDEPROPERTIES ({})", old_keys.join(", "))),
            Some(format!("REPLACE COLUMNS ({})", ddl::format_columns(&to.columns))),
            (!to.serde_properties.is_empty())
                .then(|| format!("SET SERDEPROPERTIES ({})", ddl::format_properties(&to.serde_properties))),
            Some(format!("SET FILEFORMAT INPUTFORMAT {input} OUTPUTFORMAT {output} SERDE {serde}")),
            to.buckets.as_ref().map(ddl::format_bucket_clause),
            to.skew.as_ref().map(ddl::format_skew_clause),
        ];
        changes
            .into_iter()
            .flatten()
            .try_for_each(|change| self.execute_ddl(&format!("ALTER TABLE {} {change}", format_table_name(key))))
    }

    fn drop_migrated(&mut self, key: &TableKey) -> Result<()> {
        ["TABLE", "VIEW"]
            .iter()
            .try_for_each(|kind| self.execute_ddl(&format!("DROP {kind} IF EXISTS {}", format_table_name(key))))
    }

    fn execute_ddl(&mut self, sql: &str) -> Result<()> {
        if self.options.dry_run { Ok(()) } else { self.session.run(sql) }
    }
}

/// Whether files are read identically under `a` and `b`. Comments and skew are irrelevant to that.
fn is_same_storage(a: &Storage, b: &Storage) -> bool {
    (&a.serde, &a.input_format, &a.output_format) == (&b.serde, &b.input_format, &b.output_format)
        && (&a.serde_properties, &a.buckets) == (&b.serde_properties, &b.buckets)
        && a.columns
            .iter()
            .map(|field| (&field.name, &field.ty))
            .eq(b.columns.iter().map(|field| (&field.name, &field.ty)))
}

fn group_by_storage(partitions: &[Partition]) -> Vec<(&Storage, Vec<&Partition>)> {
    let mut groups: Vec<(&Storage, Vec<_>)> = Vec::new();
    for partition in partitions {
        match groups.iter_mut().find(|(storage, _)| is_same_storage(storage, &partition.storage)) {
            Some((_, group)) => group.push(partition),
            None => groups.push((&partition.storage, vec![partition])),
        }
    }
    groups
}

/// Returns a digest of `table` and `more` that is independent of the source's address.
fn compute_digest(table: &Table, more: impl IntoIterator<Item = impl serde::Serialize>) -> String {
    let mut table = Table { created: 0, ..table.clone() };
    table.properties.remove(MIGRATED_FROM);
    let mut hasher = Sha256::new_with_prefix(serde_json::to_vec(&table).unwrap_or_default());
    more.into_iter().for_each(|item| hasher.update(serde_json::to_vec(&item).unwrap_or_default()));
    hex::encode(&hasher.finalize()[..12])
}

fn get_staging_name(table: &Table) -> String {
    format!("skep_migrating_{}", hex::encode(&Sha256::digest(&table.key.name)[..8]))
}

/// Returns `location` without its scheme and host, which have several equivalent forms.
fn get_path(location: &str) -> &str {
    let rest = location.split_once(':').map_or(location, |(_, rest)| rest);
    let path = rest.strip_prefix("//").map_or(rest, |after| &after[after.find('/').unwrap_or(after.len())..]);
    path.trim_end_matches('/')
}
