//! Functions on the calendar. Each also accepts a timestamp, or a string that starts with a date.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Date32Type, Int32Type};
use skep_types::calendar::{
    CivilDate, NANOS_PER_DAY, SECONDS_PER_DAY, add_months, days_from_civil, days_from_nanos, days_in_month,
    split_nanos, weekday,
};
use skep_types::{HiveType, Result, text};

use super::rounding::{bind_round, round_double};
use crate::batch::{Compiled, Row};
use crate::call::Call;
use crate::function::Function as F;
use crate::java::date_pattern::{DatePattern, WEEKDAYS};
use crate::java::digits::Rounding;
use crate::{TypedExpr, boolean, string_literal};

pub const FUNCTIONS: &[F] = &[
    F::scalar("to_date(date day)", "The date.", "to_date('2020-01-31 10:00:00') => 2020-01-31", |mut call| {
        Ok(call.args.remove(0))
    }),
    F::scalar("year(day)", "The year of a date, or the years of an interval.", "year('2020-01-31') => 2020", |call| {
        match call.ty(0) {
            HiveType::IntervalYearMonth => call.bind_numeric(HiveType::Int, |row| Some(row.int(0) / 12)),
            _ => bind_date_part(call, |days| CivilDate::from_days(days).year as i32),
        }
    }),
    F::scalar("quarter(day)", "The quarter, 1 to 4.", "quarter('2020-04-01') => 2", |call| {
        bind_date_part(call, |days| CivilDate::from_days(days).month.div_ceil(3) as i32)
    }),
    F::scalar(
        "month(day)",
        "The month of a date, or the odd months of an interval.",
        "month('2020-01-31') => 1",
        |call| match call.ty(0) {
            HiveType::IntervalYearMonth => call.bind_numeric(HiveType::Int, |row| Some(row.int(0) % 12)),
            _ => bind_date_part(call, |days| CivilDate::from_days(days).month as i32),
        },
    ),
    F::scalar("day(day)", "The day of the month, or the days of an interval.", "day('2020-01-31') => 31", |call| {
        match call.ty(0) {
            HiveType::IntervalDayTime => {
                call.bind_numeric(HiveType::Int, |row| Some((row.wide(0) / NANOS_PER_DAY) as i32))
            }
            _ => bind_date_part(call, |days| CivilDate::from_days(days).day as i32),
        }
    })
    .alias("dayofmonth"),
    F::scalar("dayofweek(day)", "The day of the week, from 1 for Sunday.", "dayofweek('2020-01-31') => 6", |call| {
        bind_date_part(call, |days| (weekday(days + 1) + 1) as i32)
    }),
    F::scalar("weekofyear(day)", "The ISO 8601 week.", "weekofyear('2021-01-01') => 53", |call| {
        bind_date_part(call, |days| {
            let thursday = days - i64::from(weekday(days)) + 3;
            ((thursday - days_from_civil(CivilDate::from_days(thursday).year, 1, 1)) / 7 + 1) as i32
        })
    }),
    F::scalar(
        "date_add(date day, int days)",
        "So many days later.",
        "date_add('2020-01-31', 1) => 2020-02-01",
        |call| call.bind_numeric(HiveType::Date, |row| row.int(0).checked_add(row.int(1))),
    ),
    F::scalar(
        "date_sub(date day, int days)",
        "So many days earlier.",
        "date_sub('2020-03-01', 1) => 2020-02-29",
        |call| call.bind_numeric(HiveType::Date, |row| row.int(0).checked_sub(row.int(1))),
    ),
    F::scalar(
        "datediff(date end, date start)",
        "The days from start to end.",
        "datediff('2020-03-01', '2020-02-01') => 29",
        |call| call.bind_numeric(HiveType::Int, |row| row.int(0).checked_sub(row.int(1))),
    ),
    F::scalar(
        "add_months(timestamp day, int months[, string pattern])",
        "So many months later, as a string. The last day of a month gives the last day of the other.",
        "add_months('2020-02-29', 1) => 2020-03-31",
        bind_add_months,
    ),
    F::scalar(
        "months_between(timestamp end, timestamp start[, boolean round])",
        "The months from start to end, counting odd days in 31sts, to 8 places unless `round` is false.",
        "months_between('1997-02-28 10:30:00', '1996-10-30') => 3.94959677",
        |mut call| {
            let rounds = call.args.len() < 3 || call.get_constant(2, &HiveType::Boolean)? != false.into();
            call.args.truncate(2);
            call.args.push(boolean(rounds));
            call.bind_numeric(HiveType::Double, move |row| {
                let months = months_between(row.wide(0), row.wide(1));
                Some(if rounds { round_double(months, 8, Rounding::HalfUp) } else { months })
            })
        },
    ),
    F::scalar(
        "last_day(date day)",
        "The last day of the month, as a string.",
        "last_day('2020-02-01') => 2020-02-29",
        |call| bind_date_as_text(call, |row| Some(get_month_end(row.int(0).into()))),
    ),
    F::scalar(
        "next_day(date day, string weekday)",
        "The next such weekday, as a string. Two or three letters of its name will do.",
        "next_day('2020-01-31', 'MO') => 2020-02-03",
        |call| {
            bind_date_as_text(call, |row| {
                let is_named = |name: &&str| {
                    [&name[..2], &name[..3], name].iter().any(|form| form.eq_ignore_ascii_case(row.str(1)))
                };
                let (days, target_weekday) = (i64::from(row.int(0)), WEEKDAYS.iter().position(is_named)? as i64);
                Some(days + 1 + (target_weekday - i64::from(weekday(days + 1))).rem_euclid(7))
            })
        },
    ),
    F::scalar(
        "trunc(value[, unit])",
        "The first day of a date's 'YEAR', 'QUARTER' or 'MONTH' ('YYYY', 'YY', 'Q', 'MON', 'MM'), as a string; or a number cut to so many places.",
        "trunc('2020-05-17', 'Q'), trunc(1299, -2) => 2020-04-01, 1200",
        bind_trunc,
    ),
    F::scalar(
        "datetime_legacy_hybrid_calendar(time)",
        "A date or timestamp as Hive 2 showed it: in the Julian calendar if it is before 15 October 1582.",
        "datetime_legacy_hybrid_calendar(date '1582-10-14') => 1582-10-04",
        |call| match call.ty(0) {
            HiveType::Date => {
                call.bind_numeric(HiveType::Date, |row| i32::try_from(to_hybrid_calendar(row.int(0).into())).ok())
            }
            HiveType::Timestamp => call.bind_numeric(HiveType::Timestamp, |row| {
                let days = days_from_nanos(row.wide(0));
                Some(row.wide(0) + i128::from(to_hybrid_calendar(days) - days) * NANOS_PER_DAY)
            }),
            _ => Err(call.wrong_type_error(0, "a date or a timestamp")),
        },
    ),
];

fn bind_date_part(mut call: Call, of_day: impl Fn(i64) -> i32 + Send + Sync + 'static) -> Result<TypedExpr> {
    call.convert(0, &HiveType::Date)?;
    call.bind_kernel(HiveType::Int, move |batch| {
        Ok(Arc::new(batch.column(0)?.as_primitive::<Date32Type>().unary::<_, Int32Type>(|days| of_day(days.into()))))
    })
}

fn bind_date_as_text(call: Call, day: fn(Row) -> Option<i64>) -> Result<TypedExpr> {
    call.bind_bytes(HiveType::String, move |row, out| day(row).map(|days| text::write_date(days, out)))
}

/// The day that is written, in our calendar, as this one was in the calendar of its time.
fn to_hybrid_calendar(days: i64) -> i64 {
    if days >= days_from_civil(1582, 10, 15) {
        return days;
    }
    // Julian years have 1461 quarter days, here counted from 1 March of the year 0.
    let quarters = 4 * (days - days_from_civil(0, 2, 28)) + 3;
    days_from_civil(quarters.div_euclid(1461), 3, 1 + quarters.rem_euclid(1461) / 4)
}

fn get_month_end(days: i64) -> i64 {
    let date = CivilDate::from_days(days);
    days + i64::from(days_in_month(date.year, date.month) - date.day)
}

/// The first day of the period of so many months that holds a day.
pub fn get_period_start(days: i64, months: u32) -> i64 {
    let date = CivilDate::from_days(days);
    days_from_civil(date.year, ((date.month - 1) / months * months + 1).into(), 1)
}

fn bind_add_months(mut call: Call) -> Result<TypedExpr> {
    call.set_default_argument(2, string_literal("yyyy-MM-dd"));
    call.args[2] = crate::call("coalesce", vec![call.args[2].clone(), string_literal("yyyy-MM-dd")], call.cx)?;
    let pattern = Compiled::new(&call, 2, DatePattern::new)?;
    call.bind_kernel(HiveType::String, move |batch| {
        let mut pattern = pattern.clone();
        batch.map_bytes(|row, out| {
            let ((seconds, nanos), days) = (split_nanos(row.wide(0)), days_from_nanos(row.wide(0)));
            let later = add_months(days, row.int(1).into());
            let later = if days == get_month_end(days) { get_month_end(later) } else { later };
            pattern
                .get(row)
                .map(|pattern| pattern.write(seconds + (later - days) * SECONDS_PER_DAY, nanos / 1_000_000, out))
        })
    })
}

fn months_between(end: i128, start: i128) -> f64 {
    let [end, start] = [end, start].map(|nanos| {
        let (days, time) = (days_from_nanos(nanos), split_nanos(nanos).0.rem_euclid(SECONDS_PER_DAY));
        (CivilDate::from_days(days), time, days == get_month_end(days))
    });
    let months = (end.0.year - start.0.year) * 12 + i64::from(end.0.month) - i64::from(start.0.month);
    let days = i64::from(end.0.day) - i64::from(start.0.day);
    let odd_seconds = if days == 0 || end.2 && start.2 { 0 } else { days * SECONDS_PER_DAY + end.1 - start.1 };
    months as f64 + odd_seconds as f64 / (31 * SECONDS_PER_DAY) as f64
}

fn bind_trunc(mut call: Call) -> Result<TypedExpr> {
    if call.ty(0).is_numeric() {
        return bind_round(call, Rounding::Down);
    }
    call.check_argument_count(2, 2)?;
    call.convert(0, &HiveType::Date)?;
    call.convert(1, &HiveType::String)?;
    bind_date_as_text(call, |row| {
        let months = match row.str(1) {
            "MONTH" | "MON" | "MM" => 1,
            "QUARTER" | "Q" => 3,
            "YEAR" | "YYYY" | "YY" => 12,
            _ => return None,
        };
        Some(get_period_start(row.int(0).into(), months))
    })
}
