//! The time zone and calendar in which a file's writer stored dates and timestamps.

use skep_orc::calendar::day_from_hybrid;
use skep_types::TimeZone;
use skep_types::calendar::{NANOS_PER_DAY, SECONDS_PER_DAY, days_from_nanos, nanos_from_seconds, split_nanos};

use super::footer::Footer;
use super::writer_version::parse_version;
use crate::legacy_time::LegacyEncoding;
use crate::table::Table;

/// The Julian day number of 1970-01-01, from which INT96 counts.
const JULIAN_EPOCH: i128 = 2_440_588;

pub const WRITER_ZONE: &str = "writer.time.zone";
pub const PROLEPTIC_DATES: &str = "writer.date.proleptic";
pub const LEGACY_ZONE_CONVERSION: &str = "writer.zone.conversion.legacy";
const SPARK_VERSION: &str = "org.apache.spark.version";
const SPARK_ZONE: &str = "org.apache.spark.timeZone";
/// Covers DATE and INT64 timestamps.
const SPARK_LEGACY_DATE_TIME: &str = "org.apache.spark.legacyDateTime";
const SPARK_LEGACY_INT96: &str = "org.apache.spark.legacyINT96";

/// The metadata keys that affect the meaning of stored dates and timestamps.
pub const METADATA_KEYS: [&str; 7] = [
    WRITER_ZONE,
    PROLEPTIC_DATES,
    LEGACY_ZONE_CONVERSION,
    SPARK_VERSION,
    SPARK_ZONE,
    SPARK_LEGACY_DATE_TIME,
    SPARK_LEGACY_INT96,
];

#[derive(Clone, Copy)]
pub struct TimeEncoding {
    has_hybrid_dates: bool,
    int96: InstantEncoding,
    pub int64: InstantEncoding,
}

#[derive(Clone, Copy)]
pub struct InstantEncoding {
    /// The zone in which an instant becomes a TIMESTAMP.
    zone: TimeZone,
    legacy: Option<LegacyEncoding>,
}

impl TimeEncoding {
    pub fn new(footer: &Footer, table: &Table) -> Self {
        let session_zone = table.options.zone;
        let get_zone = |key| footer.get_metadata_value(key).and_then(TimeZone::find);
        let get_flag = |key| footer.get_metadata_value(key).map(|value| value.eq_ignore_ascii_case("true"));
        // Spark wrote the hybrid calendar before `first_proleptic_version`, and since then only with `key`.
        let get_spark_encoding = |key, first_proleptic_version| {
            let is_old = footer
                .get_metadata_value(SPARK_VERSION)
                .is_some_and(|text| parse_version(text) < first_proleptic_version);
            (is_old || footer.get_metadata_value(key).is_some())
                .then(|| LegacyEncoding { zone: get_zone(SPARK_ZONE).unwrap_or(session_zone), is_hybrid: true })
        };
        // Hive stores INT96 in UTC, and records its zone only since 3.1.2. Impala and others store local time.
        let is_utc =
            footer.is_from_parquet_mr() || table.get_flag("hive.parquet.timestamp.skip.conversion") == Some(false);
        let int96_zone = get_zone(WRITER_ZONE).unwrap_or(if is_utc { session_zone } else { TimeZone::UTC });
        let hive_encoding = (get_flag(LEGACY_ZONE_CONVERSION) == Some(true))
            .then_some(LegacyEncoding { zone: int96_zone, is_hybrid: false });
        let int64_encoding = get_spark_encoding(SPARK_LEGACY_DATE_TIME, [3, 0, 0]);
        let is_proleptic =
            get_flag(PROLEPTIC_DATES).or_else(|| table.get_flag("hive.parquet.date.proleptic.gregorian.default"));
        Self {
            has_hybrid_dates: int64_encoding.is_some() || is_proleptic == Some(false),
            int96: InstantEncoding {
                zone: int96_zone,
                legacy: get_spark_encoding(SPARK_LEGACY_INT96, [3, 1, 0]).or(hive_encoding),
            },
            int64: InstantEncoding { zone: session_zone, legacy: int64_encoding },
        }
    }

    /// Returns a local time if `as_local`, and otherwise an instant.
    #[inline]
    pub fn decode_int96(self, bytes: &[u8], as_local: bool) -> Option<i128> {
        let nanos_of_day = i128::from(i64::from_le_bytes(*bytes.first_chunk()?));
        let nanos =
            (i128::from(i32::from_le_bytes(*bytes.last_chunk()?)) - JULIAN_EPOCH) * NANOS_PER_DAY + nanos_of_day;
        if as_local && nanos_of_day >= NANOS_PER_DAY {
            // See `encode_int96`.
            let earlier_offset = self.int96.zone.offset_at(split_nanos(nanos).0 - SECONDS_PER_DAY);
            return Some(nanos + nanos_from_seconds(earlier_offset.into()));
        }
        Some(self.int96.decode(nanos, as_local))
    }

    pub fn has_hybrid_dates(self) -> bool {
        self.has_hybrid_dates
    }

    #[inline]
    pub fn decode_date(self, day: i32) -> i32 {
        if self.has_hybrid_dates { day_from_hybrid(day.into()) as i32 } else { day }
    }
}

/// Appends the instant at which the local time in `zone` is `local_nanos`, as Hive does.
///
/// A time that daylight saving skips has no instant, and Hive stores that of the time an hour later. The same instant
/// is stored here, but counted from the start of the previous day. Hive, Spark and Arrow add the two fields and see no
/// difference, while [`TimeEncoding::decode_int96`] restores the original time.
#[inline]
pub fn encode_int96(local_nanos: i128, zone: TimeZone, output: &mut Vec<u8>) {
    let nanos = if zone == TimeZone::UTC { local_nanos } else { zone.to_utc(local_nanos) };
    let is_skipped = zone != TimeZone::UTC && zone.to_local(nanos) != local_nanos;
    let day = i128::from(days_from_nanos(nanos)) - i128::from(is_skipped);
    output.extend(((nanos - day * NANOS_PER_DAY) as i64).to_le_bytes());
    output.extend(((day + JULIAN_EPOCH) as i32).to_le_bytes());
}

impl InstantEncoding {
    /// For values that are local times already.
    pub const LOCAL: Self = Self { zone: TimeZone::UTC, legacy: None };

    /// Returns the instant that the writer meant by `nanos`, as a local time if `as_local`.
    #[inline]
    pub fn decode(self, nanos: i128, as_local: bool) -> i128 {
        let instant = self.legacy.map_or(nanos, |legacy| legacy.decode_instant(nanos));
        if as_local { self.zone.to_local(instant) } else { instant }
    }
}
