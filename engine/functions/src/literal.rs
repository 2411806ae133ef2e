//! Literals, typed as Hive types them.

use datafusion_common::ScalarValue;
use datafusion_expr::Expr;
use skep_types::decimal::{self, MAX_PRECISION};
use skep_types::{Error, HiveType, Result, text};

use crate::TypedExpr;

pub fn literal(value: ScalarValue, ty: HiveType) -> TypedExpr {
    TypedExpr::new(Expr::Literal(value, None), ty)
}

pub fn null() -> TypedExpr {
    literal(ScalarValue::Null, HiveType::Void)
}

pub fn boolean(value: bool) -> TypedExpr {
    literal(value.into(), HiveType::Boolean)
}

pub fn int(value: i32) -> TypedExpr {
    literal(value.into(), HiveType::Int)
}

pub fn double(value: f64) -> TypedExpr {
    literal(value.into(), HiveType::Double)
}

pub fn string_literal(text: &str) -> TypedExpr {
    literal(ScalarValue::Utf8View(Some(text.into())), HiveType::String)
}

/// Without a suffix, a number is the first of INT, BIGINT and DECIMAL that holds it, or DOUBLE if it has an exponent.
pub fn number_literal(written: &str) -> Result<TypedExpr> {
    let digits = written.trim_end_matches(char::is_alphabetic);
    let as_double = || text::parse_double(digits.as_bytes()).map(double);
    let as_long = || digits.parse::<i64>().ok().map(|value| literal(value.into(), HiveType::BigInt));
    let value = match written[digits.len()..].to_ascii_uppercase().as_str() {
        "Y" => digits.parse::<i8>().ok().map(|value| literal(value.into(), HiveType::TinyInt)),
        "S" => digits.parse::<i16>().ok().map(|value| literal(value.into(), HiveType::SmallInt)),
        "L" => as_long(),
        "D" => as_double(),
        "BD" => decimal_literal(digits).or(Some(literal(ScalarValue::Decimal128(None, 1, 0), HiveType::Decimal(1, 0)))),
        "" if digits.contains(['e', 'E']) => as_double(),
        "" => digits.parse().ok().map(int).or_else(as_long).or_else(|| decimal_literal(digits)).or_else(as_double),
        _ => None,
    };
    value.ok_or_else(|| Error::coded(10029, format!("Invalid numerical constant '{written}'")))
}

/// The narrowest decimal that holds the number. Trailing zeros do not count, and digits beyond 38 are rounded.
pub fn decimal_literal(digits: &str) -> Option<TypedExpr> {
    let at_scale = |scale| Some((text::parse_decimal(digits.as_bytes(), MAX_PRECISION, scale)?, scale));
    let (value, scale) = (0..=MAX_PRECISION).rev().find_map(at_scale)?;
    narrowest_decimal(&ScalarValue::Decimal128(Some(value), MAX_PRECISION, scale as i8))
}

/// An integer or decimal constant as a decimal of just its own digits. Hive sizes a constant so, whatever its type,
/// in arithmetic and in a query's result.
pub fn narrowest_decimal(constant: &ScalarValue) -> Option<TypedExpr> {
    let (value, scale) = match *constant {
        ScalarValue::Int8(value) => (value?.into(), 0),
        ScalarValue::Int16(value) => (value?.into(), 0),
        ScalarValue::Int32(value) => (value?.into(), 0),
        ScalarValue::Int64(value) => (value?.into(), 0),
        ScalarValue::Decimal128(value, _, scale) => decimal::normalize(value?, scale as u8),
        _ => return None,
    };
    let precision = scale.max(value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1);
    Some(literal(ScalarValue::Decimal128(Some(value), precision, scale as i8), HiveType::Decimal(precision, scale)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_hives_types() {
        for (written, ty) in [
            ("-2147483648", "int"),
            ("2147483648", "bigint"),
            ("9223372036854775808", "decimal(19,0)"),
            ("1.50", "decimal(2,1)"),
            ("0.001", "decimal(3,3)"),
            ("100.0", "decimal(3,0)"),
            ("1e3", "double"),
            ("1E3BD", "decimal(4,0)"),
            ("1Y", "tinyint"),
        ] {
            assert_eq!(number_literal(written).unwrap().ty.to_string(), ty, "{written}");
        }
        assert_eq!(number_literal("128Y").unwrap_err().code, Some(10029));
    }
}
