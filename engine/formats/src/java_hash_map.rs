//! The iteration order of `java.util.HashMap`, which shows in the maps that AvroSerDe and OpenX's JsonSerDe read.

/// Sorts `entries`, which are in insertion order, by bucket. `get_hash` returns the [`hash_string`] of an entry's key.
pub(crate) fn sort_by_bucket<T>(entries: &mut [T], get_hash: impl Fn(&T) -> u32) {
    let bucket_count = (entries.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    entries.sort_by_cached_key(|entry| {
        let hash = get_hash(entry);
        (hash ^ hash >> 16) % bucket_count
    });
}

/// `String.hashCode` of UTF-8 text.
pub(crate) fn hash_string(text: &[u8]) -> u32 {
    String::from_utf8_lossy(text).encode_utf16().fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}
