//! Copies a HiveServer2's catalog into Skep, and leaves the files in place.
//!
//! Both servers are accessed as clients, in HiveQL. `source` reads each table and its partitions, `convert` derives a
//! definition that can never delete files, `target` registers it, and `verify` compares what the two servers read.

mod convert;
mod report;
mod session;
mod source;
mod target;
mod verify;

use std::collections::BTreeSet;

use glob::Pattern;
use parking_lot::Mutex;
pub use report::Summary;
use report::{Outcome, Report};
use skep_client::Connection;
use skep_metastore::{Table, TableKey};
use source::Source;
use target::Target;

/// An error is the reason shown in the report's list of objects that were not migrated.
type Result<T> = std::result::Result<T, String>;

/// Hive's own views of its metastore.
const SYSTEM_DATABASES: [&str; 2] = ["sys", "information_schema"];

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The source's address, which is recorded in each migrated table.
    pub origin: String,
    /// Patterns of `database` or `database.table`. Without any, everything is migrated.
    pub only: Vec<String>,
    /// Pairs of a source location prefix and its replacement.
    pub mapped_locations: Vec<(String, String)>,
    pub dry_run: bool,
    pub verify: bool,
}

/// A session on each server, which one thread uses.
struct SessionPair<'a> {
    source: Source,
    target: Target<'a>,
}

/// Migrates, with one thread for each pair of sessions on the source and on Skep, and prints what it does.
pub fn migrate(sessions: Vec<(Connection, Connection)>, options: &Options) -> Result<Summary> {
    let selection = Selection::new(&options.only)?;
    let pair =
        |(source, target)| Ok(SessionPair { source: Source::new(source), target: Target::new(target, options)? });
    let mut pairs = sessions.into_iter().map(pair).collect::<Result<Vec<_>>>()?;
    let report = Report::new(options.dry_run);
    let first = pairs.first_mut().ok_or("There must be at least one job")?;
    let (keys, target_only) = first.migrate_databases(&selection, &report)?;

    let (tables, views) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    run_in_parallel(&mut pairs, &keys, "Tables", &report, |pair, key| match pair.source.get_table(key) {
        Ok(view) if view.view.is_some() => views.lock().push(view),
        Ok(table) => {
            let outcome = pair.migrate_table(&table, options, &report);
            if outcome.as_ref().is_ok_and(|outcome| !options.dry_run || *outcome == Outcome::Unchanged) {
                tables.lock().push(table);
            }
            report.record("table", key, outcome);
        }
        Err(reason) => report.record("table", key, Err(reason)),
    });
    run_in_parallel(&mut pairs, &target_only, "Dropped tables", &report, |pair, key| {
        if let Some(outcome) = pair.target.drop_if_migrated(key).transpose() {
            report.record("table", key, outcome);
        }
    });
    pairs[0].migrate_views(views.into_inner(), options, &report);
    if options.verify {
        verify_all(&mut pairs, &tables.into_inner(), &report);
    }
    Ok(report.finish())
}

impl SessionPair<'_> {
    /// Creates the databases. Returns the source's tables and views, and those that only Skep has.
    fn migrate_databases(&mut self, selection: &Selection, report: &Report) -> Result<(Vec<TableKey>, Vec<TableKey>)> {
        let filter_selected = |names: Vec<String>| names.into_iter().filter(|name| selection.has_database(name));
        let source_names: BTreeSet<_> = filter_selected(self.source.session.list_databases()?).collect();
        let target_names: BTreeSet<_> = filter_selected(self.target.session.list_databases()?).collect();
        let (mut keys, mut target_only) = (Vec::new(), Vec::new());
        for name in source_names.union(&target_names) {
            let mut migrate_database = || {
                let mut tables = BTreeSet::new();
                if source_names.contains(name) {
                    tables = self.source.session.list_tables(name)?;
                    let outcome =
                        self.target.put_database(&self.source.get_database(name)?, target_names.contains(name))?;
                    report.record("database", name, Ok(outcome));
                }
                if target_names.contains(name) {
                    target_only.extend(self.target.session.list_tables(name)?.difference(&tables).cloned());
                }
                keys.extend(tables);
                Ok(())
            };
            migrate_database().unwrap_or_else(|reason| report.record("database", name, Err(reason)));
        }
        for function in self.source.list_permanent_functions() {
            if function
                .split_once('.')
                .is_some_and(|(database, name)| selection.has_table(&TableKey::new(database, name)))
            {
                report.record("function", &function, Err("Skep runs no Java".into()));
            }
        }
        keys.retain(|key| selection.has_table(key));
        target_only.retain(|key| selection.has_table(key));
        if keys.is_empty() && target_only.is_empty() && !selection.0.is_empty() {
            return Err("--only matches no table of the source".into());
        }
        Ok((keys, target_only))
    }

    /// A table is migrated with all of its partitions or not at all, because a subset would produce wrong results.
    fn migrate_table(&mut self, source_table: &Table, options: &Options, report: &Report) -> Result<Outcome> {
        report.set_step(source_table.key.to_string());
        let table = convert::convert_table(source_table, options)?;
        if !self.target.directory_exists(&table.location)? && !self.source.is_empty(source_table) {
            return Err(format!("Skep finds nothing at {}. See --map-location", table.location));
        }
        let progress = |done, all| report.set_step(format!("{}, partition {done} of {all}", source_table.key));
        let partitions = convert::convert_partitions(self.source.get_partitions(source_table, progress)?, options)?;
        report.record_locations(partitions.iter().map(|partition| &partition.location).chain([&table.location]));
        self.target.put_table(table, &partitions)
    }

    /// A view can depend on other views, so failed views are retried while any attempt succeeds.
    fn migrate_views(&mut self, mut views: Vec<Table>, options: &Options, report: &Report) {
        views.sort_by(|a, b| (a.created, &a.key).cmp(&(b.created, &b.key)));
        report.start_phase("Views", views.len());
        loop {
            let (count, mut reasons) = (views.len(), Vec::new());
            views.retain(|view| {
                match convert::convert_table(view, options).and_then(|view| self.target.put_view(view)) {
                    Ok(outcome) => {
                        report.record("view", &view.key, Ok(outcome));
                        report.advance();
                        false
                    }
                    Err(reason) => {
                        reasons.push(reason);
                        true
                    }
                }
            });
            if views.len() == count {
                return views
                    .iter()
                    .zip(reasons)
                    .for_each(|(view, reason)| report.record("view", &view.key, Err(reason)));
            }
        }
    }
}

/// A table that fails is compared again serially: Hive's concurrent local jobs can conflict, and the table may have
/// changed.
fn verify_all(pairs: &mut [SessionPair], tables: &[Table], report: &Report) {
    let compare = |pair: &mut SessionPair, table: &Table| {
        report.set_step(table.key.to_string());
        verify::compare_table(&mut pair.source.session, &mut pair.target.session, table)
    };
    let mismatched = Mutex::new(Vec::new());
    run_in_parallel(pairs, tables, "Verifying", report, |pair, table| match compare(pair, table) {
        Ok(rows) => report.record_verification(&table.key, Ok(rows)),
        Err(_) => mismatched.lock().push(table.clone()),
    });
    run_in_parallel(&mut pairs[..1], &mismatched.into_inner(), "Verifying again", report, |pair, table| {
        report.record_verification(&table.key, compare(pair, table));
    });
}

fn run_in_parallel<T: Sync>(
    pairs: &mut [SessionPair],
    items: &[T],
    title: &str,
    report: &Report,
    work: impl Fn(&mut SessionPair, &T) + Sync,
) {
    report.start_phase(title, items.len());
    let queue = Mutex::new(items.iter());
    let next = || queue.lock().next();
    std::thread::scope(|scope| {
        for pair in pairs {
            scope.spawn(|| {
                while let Some(item) = next() {
                    work(pair, item);
                    report.advance();
                }
            });
        }
    });
}

/// Patterns of a database and of a table in it.
struct Selection(Vec<(Pattern, Pattern)>);

impl Selection {
    fn new(patterns: &[String]) -> Result<Self> {
        let pattern =
            |text: &str| Pattern::new(&text.to_lowercase()).map_err(|error| format!("--only {text}: {error}"));
        let parts = patterns.iter().map(|text| text.split_once('.').unwrap_or((text, "*")));
        parts.map(|(database, table)| Ok((pattern(database)?, pattern(table)?))).collect::<Result<_>>().map(Self)
    }

    fn has_database(&self, name: &str) -> bool {
        match self.0.is_empty() {
            true => !SYSTEM_DATABASES.contains(&name),
            false => self.0.iter().any(|(database, _)| database.matches(name)),
        }
    }

    fn has_table(&self, key: &TableKey) -> bool {
        let matches =
            |(database, table): &(Pattern, Pattern)| database.matches(&key.database) && table.matches(&key.name);
        self.0.is_empty() || self.0.iter().any(matches)
    }
}
