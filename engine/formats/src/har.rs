//! The index of a Hadoop archive.
//!
//! A line is `path dir properties 0 0 child…` or `path file part offset length properties`, URL-encoded.

use std::ops::Range;

use percent_encoding::percent_decode_str;

/// A file in an archive.
#[derive(Debug, PartialEq, Eq)]
pub struct Member<P> {
    /// Its path in the archive, without the first slash.
    pub name: String,
    pub part: P,
    pub range: Range<u64>,
}

/// The files that an index lists, or why it is corrupt. `find_part` returns a part file and its size, by its name.
pub fn parse_index<P>(
    index: &[u8],
    find_part: impl Fn(&str) -> Option<(P, u64)>,
) -> Result<Vec<Member<P>>, &'static str> {
    let index = str::from_utf8(index).map_err(|_| "its index is not text")?;
    // A line that was truncated could still be read, with too few bytes for its file.
    if !index.ends_with('\n') {
        return Err("its index ends early");
    }
    let mut members = Vec::new();
    for line in index.lines() {
        let (path, part, offset, length) = match line.splitn(6, ' ').collect::<Vec<_>>()[..] {
            [_, "dir", ..] => continue,
            [path, "file", part, offset, length, ..] => (path, part, offset.parse::<u64>(), length.parse::<u64>()),
            _ => return Err("a line of its index is neither a file nor a directory"),
        };
        let (part, size) = find_part(part).ok_or("a part file is missing")?;
        let range = offset.ok().zip(length.ok()).and_then(|(offset, length)| Some(offset..offset.checked_add(length)?));
        let range = range.filter(|range| range.end <= size).ok_or("a file lies outside its part")?;
        let name = percent_decode_str(&path.replace('+', " ")).decode_utf8_lossy().trim_start_matches('/').into();
        members.push(Member { name, part, range });
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_read_whole_or_refused() {
        let read = |index: &str| parse_index(index.as_bytes(), |name| (name == "part-0").then_some(((), 100)));
        let index = "%2F dir 1+493+a+a 0 0 a+b \n%2Fa+b file part-0 10 90 1+420+a+a \n";
        assert_eq!(read(index), Ok(vec![Member { name: "a b".into(), part: (), range: 10..100 }]));
        assert_eq!(read(&index[..index.find("0 1+420").unwrap()]), Err("its index ends early"));
        assert_eq!(read(&index.replace("90", "91")), Err("a file lies outside its part"));
        assert_eq!(read(&index.replace("part-0", "part-1")), Err("a part file is missing"));
    }
}
