//! Timestamps from writers that used `java.util.TimeZone` or the hybrid calendar, in Parquet and in Avro.

use skep_orc::calendar::{FIRST_ZONED_SECOND, legacy_offset, nanos_from_hybrid};
use skep_types::TimeZone;
use skep_types::calendar::{nanos_from_seconds, split_nanos};

/// How a writer that used `java.util.TimeZone` turned local times before 1900 into instants.
#[derive(Clone, Copy)]
pub(crate) struct LegacyEncoding {
    pub zone: TimeZone,
    pub is_hybrid: bool,
}

impl LegacyEncoding {
    /// Returns the instant that the writer meant by the stored `nanos`.
    #[inline]
    pub fn decode_instant(self, nanos: i128) -> i128 {
        if nanos >= nanos_from_seconds(FIRST_ZONED_SECOND) {
            return nanos;
        }
        let local = nanos + nanos_from_seconds(legacy_offset(self.zone, split_nanos(nanos).0).into());
        self.zone.to_utc(if self.is_hybrid { nanos_from_hybrid(local) } else { local })
    }
}
