//! Converts between the instants and day counts in a file and Hive's wall-clock timestamps and proleptic dates.

use std::collections::HashMap;

use skep_orc::calendar::{day_from_hybrid, nanos_from_hybrid};
use skep_types::TimeZone;
use skep_types::calendar::{SECONDS_PER_DAY, nanos_from_seconds, split_nanos};

use super::schema::TimestampType;
use crate::legacy_time::LegacyEncoding;
use crate::table::Table;
use crate::varint::{read_signed, write_signed};

/// How the writer of one file counted time.
#[derive(Clone, Copy)]
pub struct TimeConversion {
    /// The zone in which instants are read as wall-clock times.
    zone: TimeZone,
    /// Whether days before 1582-10-15 are those of the Julian calendar.
    is_hybrid: bool,
    legacy: Option<LegacyEncoding>,
}

impl TimeConversion {
    pub fn new(table: &Table, metadata: &HashMap<String, String>) -> Self {
        let get_value = |key: &str| metadata.get(key).map(String::as_str);
        let get_flag = |key: &str| get_value(key).map(|value| value.eq_ignore_ascii_case("true"));
        // Hive stores instants, and records its zone only since 3.1.2.
        let skips_conversion = table.get_flag("hive.avro.timestamp.skip.conversion") == Some(true);
        let default_zone = if skips_conversion { TimeZone::UTC } else { table.options.zone };
        let zone = get_value("writer.time.zone").and_then(TimeZone::find).unwrap_or(default_zone);
        let (is_hybrid, legacy_zone) = if let Some(version) = get_value("org.apache.spark.version") {
            // Spark 2 always wrote the hybrid calendar. Later versions record when they do.
            let is_hybrid = version.starts_with("2.") || get_value("org.apache.spark.legacyDateTime").is_some();
            let spark_zone = get_value("org.apache.spark.timeZone").and_then(TimeZone::find);
            (is_hybrid, is_hybrid.then(|| spark_zone.unwrap_or(table.options.zone)))
        } else {
            let is_proleptic = get_flag("writer.proleptic").or(table.get_flag("hive.avro.proleptic.gregorian.default"));
            (is_proleptic == Some(false), (get_flag("writer.zone.conversion.legacy") == Some(true)).then_some(zone))
        };
        Self { zone, is_hybrid, legacy: legacy_zone.map(|zone| LegacyEncoding { zone, is_hybrid }) }
    }

    #[inline]
    pub fn decode_date(&self, mut value: &[u8]) -> Option<i32> {
        let day = i32::try_from(read_signed(&mut value)?).ok()?;
        if self.is_hybrid { day_from_hybrid(day.into()).try_into().ok() } else { Some(day) }
    }

    #[inline]
    pub fn decode_timestamp(&self, value: &[u8], ty: TimestampType) -> Option<i128> {
        let nanos = i128::from(read_signed(&mut &*value)?) * i128::from(ty.nanos_per_unit);
        if ty.is_local {
            return Some(nanos);
        }
        Some(match (value, self.legacy) {
            // See `encode_timestamp`.
            ([_, .., 0], _) => {
                nanos + nanos_from_seconds(self.zone.offset_at(split_nanos(nanos).0 - SECONDS_PER_DAY).into())
            }
            (_, Some(legacy)) => self.zone.to_local(legacy.decode_instant(nanos)),
            _ if self.is_hybrid => nanos_from_hybrid(self.zone.to_local(nanos)),
            _ => self.zone.to_local(nanos),
        })
    }
}

/// Appends the instant at which the clock in `zone` shows `local_nanos`, as Hive does.
///
/// A time that daylight saving skips has no instant. Hive stores the one that is an hour later on the clock, and so
/// changes the value. The same instant is stored here, but its varint gets a redundant zero byte. Other readers ignore
/// that byte, and `decode_timestamp` restores the original time from it.
#[inline]
pub fn encode_timestamp(local_nanos: i128, ty: TimestampType, zone: TimeZone, output: &mut Vec<u8>) {
    let nanos = if ty.is_local { local_nanos } else { zone.to_utc(local_nanos) };
    write_signed(nanos.div_euclid(ty.nanos_per_unit.into()) as i64, output);
    let is_skipped = !ty.is_local && zone.to_local(nanos) != local_nanos;
    if let Some(last_byte) = output.last_mut().filter(|_| is_skipped) {
        *last_byte |= 0x80;
        output.push(0);
    }
}
