//! Functions on words and sentences.

use arrow::buffer::OffsetBuffer;
use skep_types::{HiveType, Result, ViewBuilder};

use super::string::append_char;
use crate::TypedExpr;
use crate::batch::{ListOffsets, append_bytes};
use crate::call::Call;
use crate::function::Function as F;

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "initcap(string text)",
        "Each word with a capital, and the rest in lower case.",
        "initcap('tHe soap') => The Soap",
        |call| {
            call.bind_bytes(HiveType::String, |row, out| {
                let mut starts_word = true;
                row.str(0).to_lowercase().chars().try_for_each(|letter| {
                    let capital = Some(letter.to_uppercase()).filter(|capital| starts_word && capital.len() == 1);
                    starts_word = letter.is_whitespace();
                    append_char(out, capital.and_then(|mut capital| capital.next()).unwrap_or(letter))
                })
            })
        },
    ),
    F::scalar(
        "levenshtein(string a, string b)",
        "The fewest edits that turn a into b.",
        "levenshtein('kitten', 'sitting') => 3",
        |call| call.bind_numeric(HiveType::Int, |row| Some(strsim::levenshtein(row.str(0), row.str(1)) as i32)),
    ),
    F::scalar(
        "soundex(string text)",
        "The Soundex code; NULL if a letter is not English.",
        "soundex('Miller') => M460",
        |call| call.bind_bytes(HiveType::String, |row, out| append_bytes(out, soundex(row.str(0))?)),
    ),
    F::scalar(
        "sentences(string text[, string language[, string country]])",
        "The words of each sentence. The rules are the same for every language.",
        r#"sentences('Hello there! Well-met.') => [["Hello","there"],["Well-met"]]"#,
        bind_sentences,
    ),
];

fn soundex(text: &str) -> Option<Vec<u8>> {
    const CODES: &[u8; 26] = b"01230120022455012623010202";
    let (mut code, mut last) = (Vec::new(), 0);
    for letter in text.to_uppercase().chars().filter(|letter| letter.is_alphabetic()) {
        if code.len() == 4 {
            break;
        }
        let digit = *CODES.get((letter as usize).wrapping_sub('A' as usize))?;
        if code.is_empty() {
            code.push(letter as u8);
        } else if matches!(letter, 'H' | 'W') {
            continue;
        } else if digit != b'0' && digit != last {
            code.push(digit);
        }
        last = digit;
    }
    code.resize(if code.is_empty() { 0 } else { 4 }, b'0');
    Some(code)
}

fn bind_sentences(mut call: Call) -> Result<TypedExpr> {
    call.args.truncate(1);
    call.bind_kernel(HiveType::array(HiveType::array(HiveType::String)), |batch| {
        let (mut words, mut lengths) = (ViewBuilder::text(batch.rows), Vec::new());
        let shape = batch.build_list_offsets(|row| {
            let mut rest = row.str(0);
            while !rest.is_empty() {
                let (mut sentence, before);
                ((sentence, rest), before) = (rest.split_at(sentence_length(rest)), words.len());
                while let Some(start) = sentence.find(char::is_alphanumeric) {
                    let word;
                    (word, sentence) = sentence[start..].split_at(word_length(&sentence[start..]));
                    words.push(word);
                }
                lengths.push(words.len() - before);
            }
            Some(lengths.len())
        })?;
        shape.with(ListOffsets(OffsetBuffer::from_lengths(lengths), None).with(words.finish())?)
    })
}

/// As Java's `BreakIterator` has it, `!` and `?` end a sentence, and a full stop does before a space and a capital.
fn sentence_length(text: &str) -> usize {
    let is_final = |mark| matches!(mark, '!' | '?' | '。' | '！' | '？');
    let ends = text.match_indices(|mark| mark == '.' || is_final(mark)).find_map(|(index, mark)| {
        let after_marks = text[index..].trim_start_matches(|next| is_final(next) || ".\"')]}".contains(next));
        let next = after_marks.trim_start();
        let starts_anew =
            next.len() < after_marks.len() && !next.starts_with(|c: char| c.is_lowercase() || c.is_numeric());
        (mark != "." || starts_anew).then_some(text.len() - next.len())
    });
    ends.unwrap_or(text.len())
}

/// A word runs on through one hyphen, apostrophe or point between letters, and one comma or point between digits.
fn word_length(text: &str) -> usize {
    let mut previous = ' ';
    let end = text.char_indices().find(|(index, current)| {
        let next = text[index + current.len_utf8()..].chars().next().unwrap_or(' ');
        let joins_letters = "-_'\".".contains(*current) && previous.is_alphabetic() && next.is_alphabetic();
        let joins_digits = ",.'\"".contains(*current) && previous.is_numeric() && next.is_numeric();
        previous = *current;
        !(current.is_alphanumeric() || joins_letters || joins_digits)
    });
    end.map_or(text.len(), |(index, _)| index)
}
