//! Times of day, Unix times, patterns and time zones. In Hive 3.1, Unix times are always read and shown in UTC.

use datafusion_common::ScalarValue;
use skep_types::calendar::{NANOS_PER_SECOND, SECONDS_PER_DAY, nanos_from_seconds, split_nanos, weekday};
use skep_types::{HiveType, Result, TimeZone};

use super::date::get_period_start;
use crate::batch::{Compiled, Row};
use crate::call::Call;
use crate::function::Function as F;
use crate::java::date_pattern::DatePattern;
use crate::literal::literal;
use crate::{Context, TypedExpr, cast, string_literal};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub const FUNCTIONS: &[F] = &[
    F::scalar("current_date()", "The date on which the query started, in the session's zone.", "current_date > date '2020-01-01' => true", |call| {
        cast(bind_current_time(call.cx), &HiveType::Date, call.cx)
    }),
    F::scalar(
        "current_timestamp()",
        "When the query started, to the millisecond, in the session's zone.",
        "to_date(current_timestamp) = current_date => true",
        |call| Ok(bind_current_time(call.cx)),
    ),
    F::scalar("hour(time)", "The hour of a timestamp or an interval.", "hour('2020-01-31 10:20:30') => 10", |call| bind_time_part(call, 3600, 24)),
    F::scalar("minute(time)", "The minute.", "minute('2020-01-31 10:20:30') => 20", |call| bind_time_part(call, 60, 60)),
    F::scalar("second(time)", "The second.", "second('2020-01-31 10:20:30') => 30", |call| bind_time_part(call, 1, 60)),
    F::scalar(
        "unix_timestamp([time[, string pattern]])",
        "The seconds since 1970 of a time in UTC, or of the query's start. A string is read by a pattern of Java's `SimpleDateFormat`, `yyyy-MM-dd HH:mm:ss` unless given.",
        "unix_timestamp('31/Jan/2020:10:00:00 +0100', 'dd/MMM/yyyy:HH:mm:ss Z') => 1580461200",
        bind_unix_timestamp,
    )
    .alias("to_unix_timestamp"),
    F::scalar(
        "from_unixtime(bigint seconds[, string pattern])",
        "Seconds since 1970 as a time in UTC.",
        "from_unixtime(86400), from_unixtime(0, 'yyyyMMdd') => 1970-01-02 00:00:00, 19700101",
        |mut call| {
            call.set_default_argument(1, string_literal(DEFAULT_PATTERN));
            format_time(call, |pattern| DatePattern::new(pattern).map(Some), |row| {
                let millis = row.long(0).wrapping_mul(1000);
                (millis.div_euclid(1000), millis.rem_euclid(1000) as u32)
            })
        },
    ),
    F::scalar(
        "date_format(timestamp time, string pattern)",
        "A time in a pattern of Java's `SimpleDateFormat`; NULL if that is invalid.",
        "date_format('2020-01-31', 'EEE d MMM yy') => Fri 31 Jan 20",
        |call| {
            format_time(call, |pattern| Ok(DatePattern::new(pattern).ok()), |row| {
                let (seconds, nanos) = split_nanos(row.wide(0));
                (seconds, nanos / 1_000_000)
            })
        },
    ),
    F::scalar(
        "from_utc_timestamp(time, string zone)",
        "A time in UTC as the time in a zone. As in Java, an unknown zone is UTC.",
        "from_utc_timestamp('2020-07-01 00:00:00', 'Europe/Paris') => 2020-07-01 02:00:00",
        |call| bind_zone_conversion(call, TimeZone::to_local),
    ),
    F::scalar(
        "to_utc_timestamp(time, string zone)",
        "A time in a zone as the time in UTC.",
        "to_utc_timestamp('2020-07-01 00:00:00', 'GMT+8') => 2020-06-30 16:00:00",
        |call| bind_zone_conversion(call, TimeZone::to_utc),
    ),
    F::scalar(
        "to_epoch_milli(timestamplocaltz time)",
        "The milliseconds since 1970 of an instant.",
        "to_epoch_milli('1970-01-01 00:00:01.5 UTC') => 1500",
        |call| call.bind_numeric(HiveType::BigInt, |row| Some(row.wide(0).div_euclid(1_000_000) as i64)),
    ),
    F::scalar(
        "floor_day(time)",
        "FLOOR(time TO DAY): the start of the unit that the function is named after. Weeks start on Monday.",
        "floor(timestamp '2020-05-17 10:20:30' to month) => 2020-05-01 00:00:00",
        bind_floor,
    )
    .alias("floor_year floor_quarter floor_month floor_week floor_hour floor_minute floor_second"),
];

fn bind_current_time(cx: &Context) -> TypedExpr {
    let nanos = cx.zone.to_local(cx.now_nanos - cx.now_nanos.rem_euclid(1_000_000));
    literal(ScalarValue::Decimal128(Some(nanos), 30, 0), HiveType::Timestamp)
}

fn bind_time_part(mut call: Call, unit_seconds: i64, units: i64) -> Result<TypedExpr> {
    if *call.ty(0) == HiveType::IntervalDayTime {
        return call.bind_numeric(HiveType::Int, move |row| {
            Some(((row.wide(0) / NANOS_PER_SECOND) as i64 / unit_seconds % units) as i32)
        });
    }
    call.convert(0, &HiveType::Timestamp)?;
    let (unit_seconds, units) = (unit_seconds as i32, units as i32);
    call.bind_numeric(HiveType::Int, move |row| {
        Some(split_nanos(row.wide(0)).0.rem_euclid(SECONDS_PER_DAY) as i32 / unit_seconds % units)
    })
}

fn bind_unix_timestamp(mut call: Call) -> Result<TypedExpr> {
    let Some(ty) = call.args.first().map(|arg| arg.ty.clone()) else {
        return Ok(literal(split_nanos(call.cx.now_nanos).0.into(), HiveType::BigInt));
    };
    if ty.is_datetime() {
        call.args.truncate(1);
        call.cast(0, &ty.max(HiveType::Timestamp))?;
        return call.bind_numeric(HiveType::BigInt, |row| Some(split_nanos(row.wide(0)).0));
    }
    call.convert(0, &HiveType::String)?;
    call.set_default_argument(1, string_literal(DEFAULT_PATTERN));
    let pattern = Compiled::new(&call, 1, DatePattern::new)?;
    call.bind_kernel(HiveType::BigInt, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_numbers(|row| Some(pattern.get(row)?.read(row.bytes(0))? / 1000))
    })
}

/// `time` returns a row's seconds and milliseconds.
fn format_time(
    call: Call,
    compile: fn(&str) -> Result<Option<DatePattern>>,
    time: fn(Row) -> (i64, u32),
) -> Result<TypedExpr> {
    let pattern = Compiled::new(&call, 1, compile)?;
    call.bind_kernel(HiveType::String, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_bytes(|row, out| {
            let (seconds, millis) = time(row);
            pattern.get(row)?.as_ref().map(|pattern| pattern.write(seconds, millis, out))
        })
    })
}

fn bind_zone_conversion(mut call: Call, shift: fn(TimeZone, i128) -> i128) -> Result<TypedExpr> {
    call.cast(0, &HiveType::Timestamp)?;
    // These functions go through `java.util.TimeZone`, which knows an offset only after "GMT".
    let zone = Compiled::new(&call, 1, |name| {
        let existing =
            TimeZone::find(name).filter(|zone| matches!(zone, TimeZone::Named(_)) || name.starts_with("GMT"));
        Ok(existing.unwrap_or(TimeZone::UTC))
    })?;
    call.bind_kernel(HiveType::Timestamp, move |batch| {
        let mut zone = zone.clone();
        batch.map_numbers(|row| Some(shift(*zone.get(row)?, row.wide(0))))
    })
}

fn bind_floor(mut call: Call) -> Result<TypedExpr> {
    fn days(seconds: i64) -> i64 {
        seconds.div_euclid(SECONDS_PER_DAY)
    }
    let start: fn(i64) -> i64 = match call.name.as_str() {
        "floor_year" => |seconds| get_period_start(days(seconds), 12) * SECONDS_PER_DAY,
        "floor_quarter" => |seconds| get_period_start(days(seconds), 3) * SECONDS_PER_DAY,
        "floor_month" => |seconds| get_period_start(days(seconds), 1) * SECONDS_PER_DAY,
        "floor_week" => |seconds| (days(seconds) - i64::from(weekday(days(seconds)))) * SECONDS_PER_DAY,
        "floor_day" => |seconds| days(seconds) * SECONDS_PER_DAY,
        "floor_hour" => |seconds| seconds - seconds.rem_euclid(3600),
        "floor_minute" => |seconds| seconds - seconds.rem_euclid(60),
        _ => |seconds| seconds,
    };
    let (cx, is_instant) = (call.cx, *call.ty(0) == HiveType::TimestampLocalTz);
    call.convert(0, &HiveType::Timestamp)?;
    let floored =
        call.bind_numeric(HiveType::Timestamp, move |row| Some(nanos_from_seconds(start(split_nanos(row.wide(0)).0))))?;
    if is_instant { cast(floored, &HiveType::TimestampLocalTz, cx) } else { Ok(floored) }
}
