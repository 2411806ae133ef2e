//! The most frequent n-grams. Hive estimates their counts; these are exact up to a million distinct n-grams.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, StringViewArray};
use arrow::buffer::OffsetBuffer;
use datafusion_common::ScalarValue;
use hashbrown::HashMap;
use skep_types::{Column, HiveType, Result};

use super::fold::Fold;
use super::percentile::lists_or_null;
use crate::TypedExpr;
use crate::batch::ListOffsets;
use crate::call::Call;
use crate::function::Function as F;
use crate::generator::build_struct_array;
use crate::scalar::nested::get_element_type;

/// Beyond this many distinct n-grams in a group, the less frequent half is dropped.
const MAX_NGRAMS: usize = 1 << 20;
const MAX_WORDS: i32 = 1000;

pub const FUNCTIONS: &[F] = &[
    F::aggregate(
        "ngrams(words, n, k[, precision])",
        "The k commonest runs of n words, in arrays of words or of such arrays.",
        r#"ngrams(sentences('a b a b'), 2, 1) => [{"ngram":["a","b"],"estfrequency":8.0}]"#,
        |mut call| match call.get_constant_int(1)? {
            n @ 1..=MAX_WORDS => bind_ngrams(call, vec![None; n as usize]),
            _ => Err(call.wrong_arguments_error(format!("n must be from 1 to {MAX_WORDS}"))),
        },
    ),
    F::aggregate(
        "context_ngrams(words, context, k[, precision])",
        "The k commonest ways in which the NULLs of a context are filled.",
        r#"context_ngrams(sentences('a b a c a b'), array('a', null), 1) => [{"ngram":["b"],"estfrequency":8.0}]"#,
        |mut call| {
            let context: Vec<_> = match call.get_constant(1, &HiveType::array(HiveType::String))? {
                ScalarValue::List(list) => {
                    list.value(0).as_string_view().iter().map(|word| word.map(String::from)).collect()
                }
                _ => Vec::new(),
            };
            if context.contains(&None) {
                bind_ngrams(call, context)
            } else {
                Err(call.wrong_arguments_error("the context needs a NULL"))
            }
        },
    ),
];

fn bind_ngrams(mut call: Call, context: Vec<Option<String>>) -> Result<TypedExpr> {
    let result_count = usize::try_from(call.get_constant_int(2)?).ok().filter(|k| *k > 0);
    let result_count = result_count.ok_or_else(|| call.wrong_arguments_error("k must be at least 1"))?;
    let words = HiveType::array(HiveType::String);
    let is_nested = get_element_type(&call, 0)?.is_nested();
    call.convert(0, &if is_nested { HiveType::array(words.clone()) } else { words.clone() })?;
    call.args.truncate(1);
    call.name = format!("ngrams{context:?}{result_count}");
    let entry = HiveType::Struct(vec![Column::new("ngram", words), Column::new("estfrequency", HiveType::Double)]);
    call.bind_fold(
        HiveType::array(entry),
        NgramCounts { context: context.into(), counts: HashMap::new() },
        move |groups| {
            let groups: Vec<_> = groups.into_iter().map(|mut runs| runs.take_most_frequent(result_count)).collect();
            let entries = || groups.iter().flatten();
            let words = Arc::new(StringViewArray::from_iter_values(entries().flat_map(|(run, _)| run)));
            let runs =
                ListOffsets(OffsetBuffer::from_lengths(entries().map(|(run, _)| run.len())), None).with(words)?;
            let counts = Arc::new(Float64Array::from_iter_values(entries().map(|(_, count)| *count as f64)));
            lists_or_null(
                groups.iter().map(Vec::len).collect(),
                build_struct_array(["ngram", "estfrequency"], vec![runs, counts], None)?,
            )
        },
    )
}

#[derive(Clone)]
struct NgramCounts {
    /// The words that an n-gram must have, and `None` for each that is counted.
    context: Arc<[Option<String>]>,
    counts: HashMap<Vec<String>, u64>,
}

impl NgramCounts {
    fn read(&mut self, list: &ArrayRef) {
        if let Some(sentences) = list.as_list_opt::<i32>() {
            return sentences.iter().flatten().for_each(|sentence| self.read(&sentence));
        }
        let (words, context): (Vec<_>, _) = (list.as_string_view().iter().flatten().collect(), self.context.clone());
        for run in words.windows(context.len()) {
            let pairs = || run.iter().zip(context.iter());
            if pairs().all(|(word, expected)| expected.as_ref().is_none_or(|expected| expected == word)) {
                self.count(
                    pairs().filter(|(_, expected)| expected.is_none()).map(|(word, _)| word.to_string()).collect(),
                    1,
                );
            }
        }
    }

    fn count(&mut self, run: Vec<String>, times: u64) {
        *self.counts.entry(run).or_default() += times;
        if self.counts.len() > MAX_NGRAMS {
            self.counts = self.take_most_frequent(MAX_NGRAMS / 2).into_iter().collect();
        }
    }

    fn take_most_frequent(&mut self, count: usize) -> Vec<(Vec<String>, u64)> {
        let mut all: Vec<_> = self.counts.drain().collect();
        all.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        all.truncate(count);
        all
    }
}

impl Fold for NgramCounts {
    fn add(states: &mut [Self], columns: &[ArrayRef], groups: &[usize], filter: Option<&BooleanArray>) {
        for (row, list) in columns[0].as_list::<i32>().iter().enumerate() {
            if let Some(list) = list.filter(|_| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))) {
                states[groups[row]].read(&list);
            }
        }
    }

    fn serialize(&self, out: &mut Vec<u8>) {
        // Writing strings and numbers to memory cannot fail.
        let _ = serde_json::to_writer(out, &self.counts.iter().collect::<Vec<_>>());
    }

    fn merge(&mut self, saved: &[u8]) {
        let counts: Vec<(Vec<String>, u64)> = serde_json::from_slice(saved).unwrap_or_default();
        counts.into_iter().for_each(|(run, times)| self.count(run, times));
    }

    fn heap_bytes(&self) -> usize {
        self.counts.allocation_size() + self.counts.len() * self.context.len() * 2 * size_of::<String>()
    }
}
