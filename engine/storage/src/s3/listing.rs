//! Listing a bucket, a page at a time.
//!
//! The pages are read here and not by object_store, which drops the slash from `directory/`. That is the name of the empty
//! object by which Hadoop marks a directory, and it would then be indistinguishable from an empty data file.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use skep_types::{Error, Result};

use super::Bucket;
use super::request::RequestError;
use crate::network::{PARALLEL_REQUESTS, block_on_cancellable, parallel_map_remote};
use crate::{FilePath, Kind, Listing, Status, is_hidden};

/// The status of a directory, which has no time or permissions of its own, as Hadoop shows it.
const DIRECTORY: Status = Status {
    kind: Kind::Directory,
    is_link: false,
    size: 0,
    modified: UNIX_EPOCH,
    mode: 0o777,
    version: String::new(),
};

/// A key, which ends with a slash if it represents a directory.
pub(super) type Object = (String, Status);

#[derive(Default)]
struct Page {
    /// In the order of their keys.
    objects: Vec<Object>,
    /// Asks for the next page, if there is one.
    token: Option<String>,
}

impl Bucket {
    /// One request tells whether a file or a directory is there, unless many names begin with this one.
    pub(super) fn find_status(&self, path: &FilePath) -> Result<Option<Status>> {
        if path.is_root() {
            return self.fetch_page("", &[("delimiter", "/"), ("max-keys", "2")]).map(|_| Some(DIRECTORY));
        }
        let (key, directory) = (path.key(), to_key_prefix(path));
        let page = self.fetch_page(key, &[("delimiter", "/"), ("max-keys", "8")])?;
        if let Some((_, status)) = page.objects.iter().rfind(|(found, _)| *found == key || *found == directory) {
            return Ok(Some(status.clone()));
        }
        if page.token.is_none() || page.objects.last().is_some_and(|(last, _)| *last > directory) {
            return Ok(None);
        }
        let inside = self.fetch_page(&directory, &[("max-keys", "2")])?;
        Ok((!inside.objects.is_empty() || inside.token.is_some()).then_some(DIRECTORY))
    }

    /// Every object whose key begins with `prefix`, or with `options` only those up to a delimiter.
    pub(super) fn list_objects(&self, prefix: &str, options: &[(&str, &str)]) -> Result<Vec<Object>> {
        let mut all = self.fetch_page(prefix, options)?;
        while let Some(token) = all.token.take() {
            let page = self.fetch_page(prefix, &[options, &[("continuation-token", &token)]].concat())?;
            all.objects.extend(page.objects);
            all.token = page.token;
        }
        Ok(all.objects)
    }

    /// The objects under many directories. One page often covers them all, as with a table's partitions. If not, it
    /// shows how many directories fit a page, and so how many concurrent listings the rest needs.
    pub(super) fn list_objects_under(&self, roots: &[FilePath]) -> Result<Vec<Object>> {
        let mut prefixes: Vec<_> = roots.iter().map(to_key_prefix).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|inner, outer| inner.starts_with(outer.as_str()));
        let mut first = PrefixScan { prefixes: &prefixes, after: String::new(), objects: Vec::new() };
        self.advance(&mut first)?;
        let per_page = (prefixes.len() - first.prefixes.len()).max(1);
        let shares: Vec<_> =
            first.prefixes.chunks(per_page.max(first.prefixes.len().div_ceil(PARALLEL_REQUESTS))).collect();
        let rest = parallel_map_remote(&shares, |prefixes| {
            let mut scan = PrefixScan { prefixes, after: first.after.clone(), objects: Vec::new() };
            while !scan.prefixes.is_empty() {
                self.advance(&mut scan)?;
            }
            Ok(scan.objects)
        })?;
        Ok(first.objects.into_iter().chain(rest.into_iter().flatten()).collect())
    }

    /// Reads one page, skipping whatever lies before the next directory that was requested.
    fn advance(&self, scan: &mut PrefixScan) -> Result<()> {
        let (Some(first), Some(last)) = (scan.prefixes.first(), scan.prefixes.last()) else { return Ok(()) };
        let common = first.split_inclusive('/').zip(last.split_inclusive('/')).take_while(|(a, b)| a == b);
        let common: String = common.map(|(name, _)| name).collect();
        let after = scan.after.as_str().max(first.trim_end_matches('/'));
        let options = [("start-after", after)];
        let mut page =
            self.fetch_page(&common, if after < common.as_str() || after.is_empty() { &[] } else { &options })?;
        while let (true, Some(token)) = (page.objects.is_empty(), page.token.clone()) {
            page = self.fetch_page(&common, &[("continuation-token", &token)])?;
        }
        let reached = page.objects.last().filter(|_| page.token.is_some()).map(|(key, _)| key.clone());
        if reached.as_ref().is_some_and(|reached| reached.as_str() <= after) {
            return Err(Error::execution(format!("{} does not list its keys in order", self.config.store)));
        }
        let is_requested = |(key, _): &Object| {
            let before = &scan.prefixes[..scan.prefixes.partition_point(|prefix| prefix <= key)];
            key.as_str() > after && before.last().is_some_and(|prefix| key.starts_with(prefix))
        };
        scan.objects.extend(page.objects.into_iter().filter(is_requested));
        let is_passed = |prefix: &String| reached.as_ref().is_none_or(|key| key > prefix && !key.starts_with(prefix));
        scan.prefixes = &scan.prefixes[scan.prefixes.partition_point(is_passed)..];
        scan.after = reached.unwrap_or_default();
        Ok(())
    }

    fn fetch_page(&self, prefix: &str, options: &[(&str, &str)]) -> Result<Page> {
        let query = [&[("list-type", "2"), ("prefix", prefix)], options].concat();
        block_on_cancellable(self.run_with_retries(prefix, || async {
            let body = self.send("GET", "", &query, &[]).await?;
            parse_page(&body).ok_or_else(|| RequestError::Transient("The answer is not a list of objects".into()))
        }))
    }
}

/// A pass over the keys under some directories.
struct PrefixScan<'a> {
    /// The directories that are not finished yet, in order, and none inside another.
    prefixes: &'a [String],
    /// The last key that was seen.
    after: String,
    objects: Vec<Object>,
}

/// Returns the prefix of the keys under a directory.
pub(super) fn to_key_prefix(directory: &FilePath) -> String {
    if directory.is_root() { String::new() } else { format!("{}/", directory.key()) }
}

/// Sorts objects into the directories that their keys imply, from the roots down.
pub(super) fn into_listings(roots: &[FilePath], objects: Vec<Object>) -> Result<HashMap<FilePath, Listing>> {
    let Some(store) = roots.first().and_then(FilePath::store) else { return Ok(HashMap::new()) };
    let mut listings: HashMap<FilePath, Listing> = HashMap::new();
    for (key, status) in objects {
        let name = key.strip_suffix('/').unwrap_or(&key);
        let is_odd = |name: &str| ["", ".", ".."].contains(&name) || name.contains(|c: char| c.is_ascii_control());
        if let Some(odd) = name.split('/').position(is_odd) {
            if name.split('/').take(odd).any(is_hidden) {
                continue;
            }
            return Err(Error::execution(format!("The object {store}/{key} has a name that no file can have")));
        }
        let mut entry = (FilePath::in_store(store, name), status);
        if entry.1.is_directory() {
            listings.entry(entry.0.clone()).or_default().has_marker = true;
        }
        while let Some(directory) = entry.0.parent() {
            let siblings = &mut listings.entry(directory.clone()).or_default().entries;
            match siblings.get(&entry.0) {
                Some(cached) if cached.is_directory() => break,
                // Some programs mark a directory with an empty object that has no slash.
                Some(cached) if cached.size > 0 => {
                    return Err(Error::execution(format!("{} is both a file and a directory", entry.0)));
                }
                _ => {}
            }
            siblings.insert(entry.0, entry.1);
            entry = (directory, DIRECTORY);
        }
    }
    // Of the directories above the roots, only a part was seen.
    listings.retain(|directory, _| directory.ancestors().any(|directory| roots.binary_search(&directory).is_ok()));
    Ok(listings)
}

fn parse_page(body: &[u8]) -> Option<Page> {
    fn get_xml_field<'a>(node: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
        node.children().find(|child| child.tag_name().name() == name)?.text()
    }
    let document = roxmltree::Document::parse(str::from_utf8(body).ok()?).ok()?;
    let (root, mut page) = (document.root_element(), Page::default());
    for node in root.children() {
        page.objects.push(match node.tag_name().name() {
            "CommonPrefixes" => (get_xml_field(node, "Prefix")?.into(), DIRECTORY),
            "Contents" => {
                let key = get_xml_field(node, "Key")?;
                let modified = chrono::DateTime::parse_from_rfc3339(get_xml_field(node, "LastModified")?).ok()?.into();
                let mut status = Status { modified, ..DIRECTORY };
                if !key.ends_with('/') {
                    (status.kind, status.mode, status.size) =
                        (Kind::File, 0o666, get_xml_field(node, "Size")?.parse().ok()?);
                    status.version = get_xml_field(node, "ETag")?.into();
                }
                (key.into(), status)
            }
            _ => continue,
        });
    }
    page.objects.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    if get_xml_field(root, "IsTruncated")? == "true" {
        page.token = Some(get_xml_field(root, "NextContinuationToken")?.into());
    }
    Some(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch_page(keys: &[&str]) -> Vec<Object> {
        let facts = "<LastModified>2009-10-12T17:50:30.000Z</LastModified><ETag>&quot;ab&quot;</ETag><Size>0</Size>";
        let contents: String = keys.iter().map(|key| format!("<Contents><Key>{key}</Key>{facts}</Contents>")).collect();
        let namespace = "http://s3.amazonaws.com/doc/2006-03-01/";
        let xml = format!(
            "<ListBucketResult xmlns='{namespace}'><IsTruncated>false</IsTruncated>{contents}</ListBucketResult>"
        );
        parse_page(xml.as_bytes()).unwrap().objects
    }

    #[test]
    fn markers_are_told_from_empty_files() {
        let root = FilePath::in_store("s3a://b", "w/t");
        let objects = fetch_page(&["w/t/a&amp;b", "w/t/empty/", "w/t/p=1", "w/t/p=1/q=2/0", "w/t/_logs//odd"]);
        let listings = into_listings(std::slice::from_ref(&root), objects).unwrap();
        let entries: Vec<_> = listings[&root].entries.iter().map(|(path, found)| (path.key(), found.kind)).collect();
        assert_eq!(entries, [("w/t/a&b", Kind::File), ("w/t/empty", Kind::Directory), ("w/t/p=1", Kind::Directory)]);
        let file = &listings[&root].entries[&root.join("a&b")];
        assert_eq!((file.modified_nanos(), &*file.version), (1_255_369_830_000_000_000, "\"ab\""));
        assert_eq!(listings.len(), 4);
        assert!(listings[&root.join("empty")].has_marker && !listings[&root].has_marker);
    }

    #[test]
    fn keys_that_would_lead_elsewhere_are_refused() {
        for key in ["t/../other", "t//file"] {
            let error = into_listings(&[FilePath::in_store("s3a://b", "t")], fetch_page(&[key])).unwrap_err();
            assert!(error.message.contains(key));
        }
    }

    #[test]
    fn a_page_that_is_cut_short_is_not_taken_for_the_last() {
        assert!(parse_page(b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>").is_none());
        assert!(parse_page(b"<ListBucketResult><IsTruncated>false</IsTruncated><Contents>").is_none());
        assert!(parse_page(b"<html>Welcome</html>").is_none());
    }
}
