//! The common types to which Hive implicitly converts two values.

use crate::decimal::MAX_PRECISION;
use crate::{Column, HiveType};

/// The type of CASE, COALESCE, `array()` or UNION over both; `None` if they cannot mix.
pub fn common_type(a: &HiveType, b: &HiveType) -> Option<HiveType> {
    use HiveType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Void, other) | (other, Void) => other.clone(),
        (Char(a), Char(b)) => Char(*a.max(b)),
        (Varchar(a), Varchar(b)) => Varchar(*a.max(b)),
        _ if a.is_text() && b.is_text() => String,
        _ if a.is_numeric() && b.is_numeric() => get_wider_numeric_type(a, b),
        // The variants are declared in the order in which they widen.
        _ if a.is_datetime() && b.is_datetime() => a.max(b).clone(),
        (text, other) | (other, text) if text.is_text() && (other.is_numeric() || other.is_datetime()) => text.clone(),
        (Struct(x), Struct(y)) if x.iter().zip(y).any(|(x, y)| !x.name.eq_ignore_ascii_case(&y.name)) => return None,
        _ => return combine_members(a, b, common_type),
    })
}

/// The type in which `=` and `<` compare them; `None` if they cannot be compared.
pub fn comparison_type(a: &HiveType, b: &HiveType) -> Option<HiveType> {
    use HiveType::*;
    match (a, b) {
        _ if a == b || *a == Void || *b == Void => common_type(a, b),
        _ if a.is_nested() || b.is_nested() => combine_members(a, b, comparison_type),
        _ if a.is_text() && b.is_text() || a.is_numeric() && b.is_numeric() => common_type(a, b),
        _ if a.is_datetime() && b.is_datetime() => common_type(a, b),
        (text, other) | (other, text) if text.is_text() && (other.is_datetime() || other.is_interval()) => {
            Some(other.clone())
        }
        (text, Binary) | (Binary, text) if text.is_text() => Some(Binary),
        _ => {
            let has_double = |ty: &HiveType| ty.is_numeric() || ty.is_text() || matches!(ty, Boolean | Timestamp);
            (has_double(a) && has_double(b)).then_some(Double)
        }
    }
}

/// The precision and scale that Hive assigns to a value of this type when it is combined with a decimal.
pub fn get_precision_and_scale(ty: &HiveType) -> (u8, u8) {
    match ty {
        HiveType::Decimal(precision, scale) => (*precision, *scale),
        HiveType::Void => (1, 0),
        HiveType::TinyInt => (3, 0),
        HiveType::SmallInt => (5, 0),
        HiveType::Int => (10, 0),
        HiveType::BigInt => (19, 0),
        _ => (MAX_PRECISION, 18),
    }
}

fn get_wider_numeric_type(a: &HiveType, b: &HiveType) -> HiveType {
    match (a, b) {
        (HiveType::Double, _) | (_, HiveType::Double) => HiveType::Double,
        (HiveType::Float, _) | (_, HiveType::Float) => HiveType::Float,
        _ if a.is_integer() && b.is_integer() => a.max(b).clone(),
        _ => {
            let ((a_precision, a_scale), (b_precision, b_scale)) =
                (get_precision_and_scale(a), get_precision_and_scale(b));
            let integer_digits = (a_precision - a_scale).max(b_precision - b_scale);
            let scale = a_scale.max(b_scale).min(MAX_PRECISION - integer_digits);
            HiveType::Decimal(integer_digits + scale, scale)
        }
    }
}

/// Combines two nested types of one shape, member by member.
fn combine_members(
    a: &HiveType,
    b: &HiveType,
    combine: fn(&HiveType, &HiveType) -> Option<HiveType>,
) -> Option<HiveType> {
    use HiveType::*;
    Some(match (a, b) {
        (Array(a), Array(b)) => HiveType::array(combine(a, b)?),
        (Map(a_key, a_value), Map(b_key, b_value)) => HiveType::map(combine(a_key, b_key)?, combine(a_value, b_value)?),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| Some(Column::new(&a.name, combine(&a.ty, &b.ty)?)));
            Struct(fields.collect::<Option<_>>()?)
        }
        (Union(a), Union(b)) if a.len() == b.len() => {
            Union(a.iter().zip(b).map(|(a, b)| combine(a, b)).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_meet_as_in_hive() {
        for (a, b, common, compared) in [
            ("int", "bigint", "bigint", "bigint"),
            ("bigint", "float", "float", "float"),
            ("int", "decimal(5,2)", "decimal(12,2)", "decimal(12,2)"),
            ("decimal(38,0)", "decimal(5,2)", "decimal(38,0)", "decimal(38,0)"),
            ("string", "int", "string", "double"),
            ("varchar(3)", "char(5)", "string", "string"),
            ("string", "date", "string", "date"),
            ("date", "timestamp", "timestamp", "timestamp"),
            ("boolean", "int", "-", "double"),
            ("date", "int", "-", "-"),
            ("array<void>", "array<int>", "array<int>", "array<int>"),
        ] {
            let (a, b) = (a.parse().unwrap(), b.parse().unwrap());
            for (a, b) in [(&a, &b), (&b, &a)] {
                assert_eq!(common_type(a, b), common.parse().ok(), "{a} {b}");
                assert_eq!(comparison_type(a, b), compared.parse().ok(), "{a} {b}");
            }
        }
    }
}
