//! Intervals, and arithmetic with them.

use skep_types::calendar::{
    NANOS_PER_DAY, NANOS_PER_SECOND, add_months, checked_timestamp, days_from_nanos, nanos_from_days,
};
use skep_types::{Error, HiveType, Result, decimal, text};

use super::arithmetic::Operation;
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast};

pub const FUNCTIONS: &[F] = &[F::scalar(
    "INTERVAL value unit",
    "An interval of YEAR, MONTH, YEAR TO MONTH, DAY, HOUR, MINUTE, SECOND or DAY TO SECOND.",
    "interval '1-2' year to month, interval 90 minute => 1-2, 0 01:30:00.000000000",
    bind_interval,
)
.named("internal_interval")];

fn bind_interval(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    let unit = call.get_constant_str(0)?.to_lowercase();
    call.convert(1, &HiveType::String)?;
    let whole = |value: &str| value.trim().parse::<i32>().ok();
    let invalid = {
        let unit = unit.clone();
        move |value: &str| Error::semantic(format!("Error parsing interval '{value}' {unit}"))
    };
    if matches!(unit.as_str(), "year" | "month" | "year to month") {
        let months = move |value: &str| match unit.as_str() {
            "year" => whole(value)?.checked_mul(12),
            "month" => whole(value),
            _ => text::parse_interval_year_month(value.as_bytes()),
        };
        return call.bind_numeric(HiveType::IntervalYearMonth, move |row| {
            months(row.str(1)).or_else(|| row.fail(invalid(row.str(1))))
        });
    }
    let nanos = move |value: &str| match unit.as_str() {
        "day" => Some(i128::from(whole(value)?) * NANOS_PER_DAY),
        "hour" => Some(i128::from(whole(value)?) * 3600 * NANOS_PER_SECOND),
        "minute" => Some(i128::from(whole(value)?) * 60 * NANOS_PER_SECOND),
        "second" => Some(text::parse_decimal(value.trim().as_bytes(), 30, 20)? / decimal::power_of_ten(11)),
        _ => text::parse_interval_day_time(value.as_bytes()),
    };
    call.bind_numeric(HiveType::IntervalDayTime, move |row| nanos(row.str(1)).or_else(|| row.fail(invalid(row.str(1)))))
}

pub fn bind_arithmetic(mut call: Call, operation: Operation) -> Result<TypedExpr> {
    use HiveType::*;
    let sign = match operation {
        Operation::Add => 1,
        Operation::Subtract => -1,
        _ => return Err(call.no_matching_method_error()),
    };
    if sign == 1 && call.ty(0).is_interval() && !call.ty(1).is_interval() {
        call.args.swap(0, 1);
    }
    let cx = call.cx;
    match (call.ty(0).clone(), call.ty(1).clone()) {
        (IntervalYearMonth, IntervalYearMonth) => call
            .bind_numeric(IntervalYearMonth, move |row| Some(row.int(0).wrapping_add(row.int(1).wrapping_mul(sign)))),
        (Date, IntervalYearMonth) => call.bind_numeric(Date, move |row| {
            i32::try_from(add_months(row.int(0).into(), i64::from(sign) * i64::from(row.int(1)))).ok()
        }),
        (Timestamp, IntervalYearMonth) => call.bind_numeric(Timestamp, move |row| {
            let days = days_from_nanos(row.wide(0));
            let moved = add_months(days, i64::from(sign) * i64::from(row.int(1)));
            checked_timestamp(row.wide(0) + nanos_from_days(moved - days))
        }),
        (ty @ (Timestamp | TimestampLocalTz | IntervalDayTime), IntervalDayTime) => {
            call.bind_numeric(ty, move |row| checked_timestamp(row.wide(0) + i128::from(sign) * row.wide(1)))
        }
        (TimestampLocalTz, IntervalYearMonth) => {
            call.cast(0, &Timestamp)?;
            cast(bind_arithmetic(call, operation)?, &TimestampLocalTz, cx)
        }
        (left, right) if right.is_interval() && (left.is_text() || matches!(left, Date | Void)) => {
            call.cast(0, &Timestamp)?;
            bind_arithmetic(call, operation)
        }
        (left, right) if sign == -1 && left.is_datetime() && right.is_datetime() => {
            call.convert_all(&left.max(right).max(Timestamp))?;
            call.bind_numeric(IntervalDayTime, |row| Some(row.wide(0) - row.wide(1)))
        }
        (left, Void) => cast(crate::null(), &left, cx),
        _ => Err(call.no_matching_method_error().with_hint("To move a date, add an INTERVAL or use date_add.")),
    }
}
