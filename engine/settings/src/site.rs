//! Hadoop's and Hive's configuration files, read by the rules of Hadoop's `Configuration`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use roxmltree::{Document, Node, ParsingOptions};
use skep_storage::local::with_path_context;
use skep_types::{Error, Result};

use super::{Setting, Settings, get_canonical_key, suggests_secret};

/// The files that a configuration directory may hold. Each overrides those before it.
pub const FILES: [&str; 4] = ["core-site.xml", "hdfs-site.xml", "hive-site.xml", "hiveserver2-site.xml"];

const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
const MAX_INCLUDE_DEPTH: usize = 16;
/// Hadoop's limit on the references in one value, which also ends a cycle.
const MAX_REFERENCES: usize = 20;

/// The properties of some configuration files.
#[derive(Default)]
pub struct Site {
    properties: BTreeMap<String, Property>,
    files: Vec<PathBuf>,
}

struct Property {
    value: String,
    /// No later file may change it.
    is_final: bool,
    file: PathBuf,
}

impl Site {
    /// Adds a file, whose values replace those that are not final.
    pub fn read(&mut self, file: &Path) -> Result<()> {
        self.read_included(file, 0)
    }

    /// Every file that was read, included ones too.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The files' values with their references replaced, under `overrides`, which are taken as they are.
    pub fn settings(&self, overrides: &[(String, String)]) -> Result<Settings> {
        let mut settings = Settings::default();
        overrides.iter().try_for_each(|(key, value)| settings.assign(key, value))?;
        let overridden = settings.clone();
        let mut references = Vec::new();
        for (key, property) in self.properties.iter().filter(|(key, _)| !overridden.assigned.contains_key(*key)) {
            let in_file = |error: Error| {
                let hint = format!("Change it there, or override it with --hiveconf {key}=…");
                error.context(property.file.display()).with_hint(hint)
            };
            let (value, names) = self.expand_references(key, &property.value, &overridden).map_err(in_file)?;
            settings.assign(key, value.trim()).map_err(in_file)?;
            references.push((key, names));
        }
        // A value that references a secret or the environment is hidden too.
        let is_secret = |name: &str| match settings.get(name) {
            Some(value) => settings.get_visible(name).is_none() || contains_password(value),
            None => name.starts_with("env"),
        };
        let hidden = references.iter().filter(|(key, names)| is_secret(key) || names.iter().any(|n| is_secret(n)));
        let hidden: BTreeSet<_> = hidden.map(|(key, _)| key.to_string()).collect();
        Ok(Settings { hidden: Arc::new(hidden), ..settings })
    }

    fn read_included(&mut self, file: &Path, depth: usize) -> Result<()> {
        let invalid = |why: String| Error::execution(format!("{}: {why}", file.display()));
        if depth > MAX_INCLUDE_DEPTH {
            return Err(invalid(format!("files may include each other at most {MAX_INCLUDE_DEPTH} deep")));
        }
        let text = std::fs::read_to_string(file).map_err(with_path_context(file))?;
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&text, options).map_err(|error| invalid(error.to_string()))?;
        let root = document.root_element();
        if !["configuration", "property"].contains(&root.tag_name().name()) {
            return Err(invalid("the outermost element is not <configuration>".into()));
        }
        self.files.push(file.into());
        self.add_file(root, file, depth)
    }

    fn add_file(&mut self, element: Node, file: &Path, depth: usize) -> Result<()> {
        if element.has_tag_name((XINCLUDE, "include")) {
            let href = element.attribute("href").unwrap_or_default();
            let included = file.with_file_name("").join(href.strip_prefix("file:").unwrap_or(href));
            return match element.children().find(|child| child.has_tag_name((XINCLUDE, "fallback"))) {
                Some(fallback) if !included.exists() => self.add_file(fallback, file, depth),
                _ => self.read_included(&included, depth + 1),
            };
        }
        if !element.has_tag_name("property") {
            return element.children().filter(Node::is_element).try_for_each(|child| self.add_file(child, file, depth));
        }
        let field = |name: &str| match element.children().find(|child| child.has_tag_name(name)) {
            Some(child) => child.children().filter(Node::is_text).filter_map(|text| text.text()).collect(),
            None => element.attribute(name).unwrap_or_default().to_string(),
        };
        let (name, value, is_final) = (field("name"), field("value"), field("final").trim() == "true");
        let key = get_canonical_key(name.trim());
        // Hadoop skips a property without a value, so an empty one does not clear what came before.
        if !key.is_empty() && !value.is_empty() && !self.properties.get(key).is_some_and(|old| old.is_final) {
            self.properties.insert(key.into(), Property { value, is_final, file: file.into() });
        }
        Ok(())
    }

    /// Replaces each known `${name}`, innermost first, and also returns the names. Unknown ones stay, as in Hadoop.
    fn expand_references(&self, key: &str, value: &str, overridden: &Settings) -> Result<(String, Vec<String>)> {
        let (mut text, mut names) = (value.to_string(), Vec::new());
        for _ in 0..=MAX_REFERENCES {
            let found = text.match_indices("${").find_map(|(start, _)| {
                let rest = &text[start + 2..];
                let name = &rest[..rest.find(['}', '$', ' ']).filter(|end| rest[*end..].starts_with('}'))?];
                let bare = ["hiveconf:", "system:"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
                Some((
                    start..start + name.len() + 3,
                    get_canonical_key(bare).to_string(),
                    self.lookup(bare, overridden)?,
                ))
            });
            let Some((place, name, replacement)) = found else { return Ok((text, names)) };
            text.replace_range(place, &replacement);
            names.push(name);
        }
        Err(Error::execution(format!("{key} refers to itself, or to more than {MAX_REFERENCES} other values")))
    }

    fn lookup(&self, name: &str, overridden: &Settings) -> Option<String> {
        if let Some(variable) = name.strip_prefix("env.").or(name.strip_prefix("env:")) {
            return lookup_environment(variable);
        }
        let key = get_canonical_key(name);
        let assigned = overridden.assigned.get(key).or(self.properties.get(key).map(|property| &property.value));
        assigned.cloned().or_else(|| match name {
            // These are Java's system properties, and the one default of Hadoop's that files often build on.
            "user.name" => lookup_environment("USER"),
            "user.home" => lookup_environment("HOME"),
            "java.io.tmpdir" => Some("/tmp".into()),
            "hadoop.tmp.dir" => Some("/tmp/hadoop-${user.name}".into()),
            _ => Setting::find(name).map(|setting| setting.default.into()),
        })
    }
}

/// `NAME`, `NAME-default` for when it is not set, or `NAME:-default` for when it is empty too.
fn lookup_environment(reference: &str) -> Option<String> {
    let Some((name, default)) = reference.split_once('-') else { return std::env::var(reference).ok() };
    let value = std::env::var(name.trim_end_matches(':')).ok();
    Some(value.filter(|value| !(value.is_empty() && name.ends_with(':'))).unwrap_or(default.into()))
}

/// Whether a value is like `jdbc:mysql://host?password=x` or `s3a://key:secret@bucket`.
fn contains_password(value: &str) -> bool {
    let authority = value.split_once("://").map_or("", |(_, rest)| rest);
    let has_user = authority.split_once('@').is_some_and(|(user, _)| user.contains(':'));
    has_user || value.rsplit_once('=').is_some_and(|(names, _)| suggests_secret(names))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads all files but those whose names begin with `_`, which are there to be included.
    fn read(files: &[(&str, &str)], overrides: &[(&str, &str)]) -> Result<Settings> {
        let (directory, mut site) = (tempfile::tempdir().unwrap(), Site::default());
        for (name, body) in files {
            let text = format!("<configuration xmlns:xi='{XINCLUDE}'>{body}</configuration>");
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        files
            .iter()
            .filter(|file| !file.0.starts_with('_'))
            .try_for_each(|file| site.read(&directory.path().join(file.0)))?;
        site.settings(&overrides.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect::<Vec<_>>())
    }

    fn properties(pairs: &[(&str, &str)]) -> String {
        pairs
            .iter()
            .map(|(key, value)| format!("<property><name> {key} </name><value>{value}</value></property>"))
            .collect()
    }

    #[test]
    fn later_files_win_except_over_final_values() {
        let first = properties(&[("a", "1"), ("kept", "1"), ("given", "1")])
            + "<property name='mapred.reduce.tasks' value='1' final='true'/>";
        let second = properties(&[("a", "<![CDATA[<2>]]><!-- no -->"), ("kept", ""), ("mapreduce.job.reduces", "2")])
            + "<xi:include href='_more'/><xi:include href='none'><xi:fallback/></xi:include>";
        let more = properties(&[("b", "3")]);
        let settings = read(&[("first", &first), ("second", &second), ("_more", &more)], &[("given", "4")]).unwrap();
        let values = ["a", "kept", "mapreduce.job.reduces", "b", "given"].map(|key| settings.get(key).unwrap());
        assert_eq!(values, ["<2>", "1", "1", "3", "4"]);
    }

    #[test]
    fn references_are_replaced_and_keep_their_secrecy() {
        let body = properties(&[
            ("path", "${root.${zone}}/${unknown}"),
            ("root.eu", "${system:java.io.tmpdir}"),
            ("zone", "us"),
            ("s3.secret", "s"),
            ("once", "x${s3.secret}"),
            ("twice", "${hiveconf:once}"),
            ("outside", "${env.SKEP_NEVER_SET:-d}"),
            ("url", "jdbc:mysql://h/db?user=a&amp;password=b"),
            ("bucket", "s3a://id:k/y@b"),
            ("private.x", "1"),
            ("hive.conf.hidden.list", "private."),
        ]);
        let settings = read(&[("site", &body)], &[("zone", "eu")]).unwrap();
        assert_eq!(settings.get_visible("path"), Some("/tmp/${unknown}"));
        assert_eq!(["twice", "outside"].map(|key| settings.get(key).unwrap()), ["xs", "d"]);
        let shown: Vec<_> = settings.list_visible(false).into_keys().collect();
        assert_eq!(shown, ["hive.conf.hidden.list", "path", "root.eu", "zone"]);
    }

    #[test]
    fn faults_name_their_file() {
        let faults = [
            (properties(&[("a", "${b}"), ("b", "${a}")]), "refers to itself"),
            (properties(&[("hive.default.fileformat", "maybe")]), "expects one of"),
            ("<xi:include href='site'/>".into(), "include each other"),
            ("<property>".into(), "expected"),
        ];
        for (body, cause) in faults {
            let message = read(&[("site", &body)], &[]).unwrap_err().message;
            assert!(message.contains("site") && message.contains(cause), "{message}");
        }
    }
}
