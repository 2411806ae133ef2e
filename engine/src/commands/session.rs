//! The statements that change or show only the session: settings, added files and macros. Also `dfs`.

use std::sync::Arc;

use skep_hiveql::ast::SessionStatement;
use skep_planner::binder::validate_macro;
use skep_types::{Error, Result};

use super::settings;
use crate::context::StatementContext;
use crate::dfs;
use crate::statement::Prepared;

pub fn prepare(cx: StatementContext, statement: SessionStatement) -> Result<Prepared> {
    Ok(match statement {
        SessionStatement::ListSettings { all } => settings::list_values(cx, all),
        SessionStatement::ShowSetting(key) => settings::show_value(cx, key),
        SessionStatement::Set { key, value } => settings::set_value(cx, key, value),
        SessionStatement::Reset(keys) => settings::reset_values(cx, keys),
        SessionStatement::DescribeSetting(key) => settings::describe_setting(key),
        SessionStatement::Dfs(words) => dfs::prepare(cx.planning.catalog, words),
        SessionStatement::AddFiles(paths) => Prepared::from_action(async move {
            let files = paths.iter().map(|path| resolve_script_file(&cx, path)).collect::<Result<Vec<_>>>()?;
            let added = &mut cx.session.state().files;
            added.retain(|existing| files.iter().all(|file| file.file_name() != existing.file_name()));
            added.extend(files);
            Ok(())
        }),
        SessionStatement::DeleteFiles(paths) => Prepared::from_action(async move {
            let is_named = |file: &std::path::Path| {
                paths.iter().any(|path| std::path::Path::new(path).file_name() == file.file_name())
            };
            cx.session.state().files.retain(|file| !paths.is_empty() && !is_named(file));
            Ok(())
        }),
        SessionStatement::ListFiles => Prepared::from_lines("resource", async move {
            Ok(cx.session.state().files.iter().map(|file| file.display().to_string()).collect())
        }),
        // Scripts add jars for SerDes that are built in here. Any other class is rejected where it is used.
        SessionStatement::AddJars(paths) => Prepared::from_action(async move {
            cx.job.warn("ADD JAR loads no classes. Only the built-in SerDes and functions are available.");
            cx.session.state().jars.extend(paths);
            Ok(())
        }),
        SessionStatement::DeleteJars(paths) => Prepared::from_action(async move {
            cx.session.state().jars.retain(|jar| !paths.is_empty() && !paths.contains(jar));
            Ok(())
        }),
        SessionStatement::ListJars => {
            Prepared::from_lines("resource", async move { Ok(cx.session.state().jars.iter().cloned().collect()) })
        }
        SessionStatement::CreateMacro(definition) => {
            validate_macro(&cx.planning, &definition)?;
            Prepared::from_action(async move {
                Arc::make_mut(&mut cx.session.state().macros)
                    .insert(definition.name.name.clone(), Arc::new(definition));
                Ok(())
            })
        }
        // Hive ignores a missing macro too, by `hive.exec.drop.ignorenonexistent`.
        SessionStatement::DropMacro { name, .. } => Prepared::from_action(async move {
            Arc::make_mut(&mut cx.session.state().macros).remove(&name.name);
            Ok(())
        }),
    })
}

/// ADD FILE resolves a path without a scheme on the server's own disk.
fn resolve_script_file(cx: &StatementContext, path: &str) -> Result<std::path::PathBuf> {
    let file = if path.contains(":/") {
        cx.catalog().resolve_path(path)?
    } else {
        cx.catalog().warehouse().resolve_local(path)?
    };
    let hint = "Copy it to the server's disk first, with dfs -get.";
    let file = file.path().local().ok_or_else(|| Error::unsupported("ADD FILE from a store").with_hint(hint))?;
    if file.exists() { Ok(file.into()) } else { Err(Error::execution(format!("{path} does not exist"))) }
}
