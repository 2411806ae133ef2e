//! Finding and replacing plain text.

use arrow::array::make_comparator;
use arrow::compute::SortOptions;
use skep_types::{HiveType, Result};

use super::string::{append_char, count_characters};
use crate::TypedExpr;
use crate::batch::append_bytes;
use crate::call::Call;
use crate::function::Function as F;
use crate::literal::int;

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "instr(string text, string part)",
        "Where the part first is, or 0.",
        "instr('warehouse', 'e') => 4",
        |call| call.bind_numeric(HiveType::Int, |row| Some(find_position(row.str(0), row.str(1), 1))),
    ),
    F::scalar(
        "locate(string part, string text[, int start])",
        "Where the part first is, from a start on, or 0.",
        "locate('e', 'warehouse', 5) => 9",
        |mut call| {
            call.set_default_argument(2, int(1));
            call.with_null_rows().bind_numeric(HiveType::Int, |row| {
                Some(find_position(
                    row.if_not_null(1)?.str(1),
                    row.if_not_null(0)?.str(0),
                    row.if_not_null(2).map_or(0, |row| row.int(2)),
                ))
            })
        },
    ),
    F::scalar(
        "find_in_set(string item, string list)",
        "The item's place in a list with commas, or 0.",
        "find_in_set('b', 'a,b') => 2",
        |call| {
            call.bind_numeric(HiveType::Int, |row| {
                Some(row.str(1).split(',').position(|item| item == row.str(0)).map_or(0, |index| index as i32 + 1))
            })
        },
    ),
    F::scalar(
        "field(value, candidate, ...)",
        "The place of the first candidate of the same type that equals the value, or 0.",
        "field('b', 'a', 'b') => 2",
        bind_field,
    ),
    F::scalar(
        "substring_index(string text, string delimiter, int count)",
        "What precedes the count-th delimiter, or for a negative count, what follows that one from the end.",
        "substring_index('www.apache.org', '.', 2) => www.apache",
        |call| {
            call.with_null_rows().bind_substring(|row| {
                // An empty text or delimiter determines the result before Hive looks at the later arguments.
                if row.if_not_null(0)?.str(0).is_empty() || row.if_not_null(1)?.str(1).is_empty() {
                    return Some("");
                }
                Some(substring_index(row.str(0), row.str(1), row.if_not_null(2)?.int(2)))
            })
        },
    ),
    F::scalar(
        "replace(string text, string old, string new)",
        "Replaces each occurrence.",
        "replace('banana', 'an', 'o') => booa",
        |call| {
            call.bind_bytes(HiveType::String, |row, out| {
                let (text, new, mut start) = (row.str(0), row.str(2), 0);
                for (index, old) in text.match_indices(row.str(1)) {
                    row.reserve(new.len())?;
                    append_bytes(out, &text[start..index]);
                    append_bytes(out, new);
                    start = index + old.len();
                }
                append_bytes(out, &text[start..])
            })
        },
    ),
    F::scalar(
        "translate(string text, string from, string to)",
        "Replaces each character of `from` by the one at its place in `to`, or drops it if there is none.",
        "translate('banana', 'an', 'o') => booo",
        |call| {
            call.bind_bytes(HiveType::String, |row, out| {
                let (from, to) = (row.str(1), row.str(2));
                let translated = |old| {
                    from.chars().position(|listed| listed == old).map_or(Some(old), |index| to.chars().nth(index))
                };
                row.str(0).chars().filter_map(translated).try_for_each(|new| append_char(out, new))
            })
        },
    ),
];

fn find_position(text: &str, part: &str, start: i32) -> i32 {
    let Some(skipped) = usize::try_from(i64::from(start) - 1).ok().filter(|skipped| *skipped <= text.len()) else {
        return 0;
    };
    if part.is_empty() {
        return 1;
    }
    let from = skep_types::text::truncate_chars(text, skipped).len();
    text[from..].find(part).map_or(0, |index| count_characters(&text.as_bytes()[..from + index]) as i32 + 1)
}

fn substring_index<'a>(text: &'a str, delimiter: &str, count: i32) -> &'a str {
    let skipped = count.unsigned_abs().saturating_sub(1) as usize;
    match count {
        0 => "",
        1.. => text.match_indices(delimiter).nth(skipped).map_or(text, |(index, _)| &text[..index]),
        // Hive drops only the first character of that delimiter.
        _ => text
            .rmatch_indices(delimiter)
            .nth(skipped)
            .map_or(text, |(index, _)| &text[text.ceil_char_boundary(index + 1)..]),
    }
}

fn bind_field(mut call: Call) -> Result<TypedExpr> {
    let kind = std::mem::discriminant(call.ty(0));
    let indices: Vec<_> =
        (0..call.args.len()).filter(|index| std::mem::discriminant(call.ty(*index)) == kind).collect();
    call.unify(&indices, skep_types::common_type)?;
    call.with_null_rows().bind_kernel(HiveType::Int, move |batch| {
        let order = |index: &usize| {
            Ok((*index, make_comparator(batch.input(0).array, batch.input(*index).array, SortOptions::default())?))
        };
        let orders = indices[1..].iter().map(order).collect::<Result<Vec<_>>>()?;
        batch.map_numbers(|row| {
            let found = row.if_not_null(0).and_then(|row| {
                orders.iter().find(|(index, order)| order(row.argument_index(0), row.argument_index(*index)).is_eq())
            });
            Some(found.map_or(0, |(index, _)| *index as i32))
        })
    })
}
