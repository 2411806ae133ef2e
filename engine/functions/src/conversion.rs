//! The functions named after types.

use crate::cast;
use crate::function::Function as F;

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "int(value)",
        "CAST to the type that the function is named after.",
        "int('1.9'), string(1.50) => 1, 1.5",
        |mut call| {
            let [value] = call.take_operands()?;
            cast(value, &call.name.parse()?, call.cx)
        },
    )
    .alias("boolean tinyint smallint bigint float double decimal string binary date timestamp interval_year_month interval_day_time"),
];
