//! Adapts the lexer's output to sqlparser, and retains the source text and offset of every token.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{self as library, Location, Span, TokenWithSpan, Word};

use crate::Result;
use crate::lexer::{self, Token, TokenKind};

const QUERY_KEYWORDS: &[&str] = &["select", "with", "from", "values"];
/// The tokens that can follow a parenthesized query inside another query.
const QUERY_CONTINUATIONS: &[&str] = &[")", "union", "intersect", "except", "minus", "order", "limit"];

/// The tokens of one statement. It owns the text because a sqlparser `Dialect` must be `'static`.
#[derive(Debug)]
pub struct TokenTable {
    pub sql: String,
    /// Ends with [`TokenKind::End`].
    entries: Vec<TokenEntry>,
}

#[derive(Debug)]
struct TokenEntry {
    kind: TokenKind,
    start: usize,
    end: usize,
    /// For `(` and `[`, the index of the matching `)` or `]`.
    closing_index: Option<usize>,
    opens_subquery: bool,
}

impl TokenTable {
    pub fn new(sql: &str) -> Result<Self> {
        let tokens = lexer::tokenize(sql)?;
        let entries = tokens.iter().map(|token| TokenEntry {
            kind: token.kind,
            start: token.offset,
            end: token.offset + token.text.len(),
            closing_index: None,
            opens_subquery: false,
        });
        let mut table = Self { sql: sql.into(), entries: entries.collect() };
        // Classifying parentheses in one backward pass spares the parser both backtracking and repeated scans.
        let (mut closing_parentheses, mut closing_brackets) = (Vec::new(), Vec::new());
        for (index, token) in tokens.iter().enumerate().rev() {
            if token.text == "]" {
                closing_brackets.push(index);
            } else if token.text == "[" {
                table.entries[index].closing_index = closing_brackets.pop();
            } else if token.text == ")" {
                closing_parentheses.push(index);
            } else if token.text == "(" {
                table.entries[index].closing_index = closing_parentheses.pop();
                table.entries[index].opens_subquery = match table.get_closing_index(index + 1) {
                    Some(inner_closing_index) => {
                        table.opens_subquery(index + 1)
                            && table.get(inner_closing_index + 1).is_any_of(QUERY_CONTINUATIONS)
                    }
                    None => table.get(index + 1).is_any_of(QUERY_KEYWORDS),
                };
            }
        }
        Ok(table)
    }

    /// Returns the token at `index`, or the end token if `index` is out of range.
    pub fn get(&self, index: usize) -> Token<'_> {
        let entry = &self.entries[index.min(self.entries.len() - 1)];
        Token { kind: entry.kind, text: &self.sql[entry.start..entry.end], offset: entry.start }
    }

    /// Returns the index of the token that starts at the byte offset `offset`.
    pub fn find_index(&self, offset: usize) -> usize {
        self.entries.partition_point(|entry| entry.start < offset)
    }

    /// Whether the tokens from `index` on are the space-separated keywords and symbols of `phrase`.
    pub fn matches_phrase(&self, mut index: usize, mut phrase: &str) -> bool {
        loop {
            // Quoted tokens include their quotes, so they never match.
            let text = self.get(index).text;
            match phrase.split_at_checked(text.len()) {
                Some((word, rest)) if word.eq_ignore_ascii_case(text) => match rest.strip_prefix(' ') {
                    Some(rest) => (index, phrase) = (index + 1, rest),
                    None => return rest.is_empty(),
                },
                _ => return false,
            }
        }
    }

    pub fn get_closing_index(&self, index: usize) -> Option<usize> {
        self.entries.get(index)?.closing_index
    }

    /// Whether the token at `index` is a `(` that encloses exactly a query, unlike the first `(` of `((select 1) + 1)`.
    pub fn opens_subquery(&self, index: usize) -> bool {
        self.entries.get(index).is_some_and(|entry| entry.opens_subquery)
    }

    /// Returns the tokens between the `(` at `index` and its `)`, skipping the contents of nested brackets.
    pub fn iter_enclosed(&self, index: usize) -> impl Iterator<Item = Token<'_>> {
        let closing_index = self.get_closing_index(index).unwrap_or(index);
        std::iter::successors(Some(index + 1), |index| Some(self.get_closing_index(*index).unwrap_or(index + 1)))
            .take_while(move |index| *index < closing_index)
            .map(|index| self.get(index))
    }

    /// Converts every token. A span holds the token's byte offset as its column: see [`get_span_offset`].
    pub fn to_library_tokens(&self) -> Vec<TokenWithSpan> {
        let convert = |(index, entry): (usize, &TokenEntry)| {
            let span = Span::new(Location::new(1, entry.start as u64), Location::new(1, entry.end as u64));
            TokenWithSpan::new(self.convert_token(index), span)
        };
        self.entries.iter().enumerate().map(convert).collect()
    }

    fn convert_token(&self, index: usize) -> library::Token {
        let Token { kind, text, .. } = self.get(index);
        match kind {
            TokenKind::Word => {
                let mut token = library::Token::make_word(text, None);
                if let library::Token::Word(word) = &mut token
                    && !self.is_expression_keyword(word.keyword, index)
                {
                    word.keyword = Keyword::NoKeyword;
                }
                token
            }
            TokenKind::QuotedName => library::Token::Word(Word {
                value: text[1..text.len() - 1].replace("``", "`"),
                quote_style: Some('`'),
                keyword: Keyword::NoKeyword,
            }),
            TokenKind::Number => library::Token::Number(text.into(), false),
            TokenKind::String => library::Token::SingleQuotedString(lexer::unescape_string_literal(text)),
            // As a keyword, the symbol in `a.!` would be accepted as a field name.
            TokenKind::Symbol if matches!(text, "!" | "&&") && index > 0 && self.get(index - 1).text == "." => {
                library::Token::ExclamationMark
            }
            TokenKind::Symbol => convert_symbol(text),
            TokenKind::End => library::Token::EOF,
        }
    }

    /// Whether sqlparser should treat the word at `index` as `keyword`.
    ///
    /// It gives special syntax to many words that are ordinary names in HiveQL (`convert`, `position`, `array`,
    /// `collate`), so only the keywords of HiveQL's expressions are marked, some of them only in context.
    fn is_expression_keyword(&self, keyword: Keyword, index: usize) -> bool {
        use Keyword::*;
        let is_followed_by = |phrase| self.matches_phrase(index + 1, phrase);
        let has_in_arguments = |words| self.iter_enclosed(index + 1).any(|token| token.is_any_of(words));
        match keyword {
            NOT | IS | NULL | TRUE | FALSE | UNKNOWN | DISTINCT | BETWEEN | AND | LIKE => true,
            CASE | WHEN | THEN | ELSE | END | FROM | FOR | TO => true,
            ORDER | BY | ASC | DESC | NULLS | FIRST | LAST | WHERE | GROUP => true,
            ROWS | RANGE | UNBOUNDED | PRECEDING | FOLLOWING | CURRENT | ROW => true,
            ALL => index > 0 && self.get(index - 1).text == "(",
            IGNORE | RESPECT => is_followed_by("nulls"),
            EXTRACT => is_followed_by("(") && self.matches_phrase(index + 3, "from"),
            FLOOR => has_in_arguments(&["to"][..]),
            SUBSTR | SUBSTRING => has_in_arguments(&["from", "for"][..]),
            // These are parsed only so that the error can name them.
            ESCAPE => self.get(index + 1).kind == TokenKind::String,
            FILTER => is_followed_by("( where"),
            WITHIN => is_followed_by("group ("),
            _ => false,
        }
    }
}

/// Returns the byte offset of the token that `span` starts at.
pub fn get_span_offset(span: Span) -> usize {
    span.start.column as usize
}

fn convert_symbol(symbol: &str) -> library::Token {
    use library::Token::*;
    match symbol {
        "(" => LParen,
        ")" => RParen,
        "," => Comma,
        "." => Period,
        "[" => LBracket,
        "]" => RBracket,
        ":" => Colon,
        ";" => SemiColon,
        "=" | "==" => Eq,
        "<>" | "!=" => Neq,
        "<=>" => Spaceship,
        "<" => Lt,
        "<=" => LtEq,
        ">" => Gt,
        ">=" => GtEq,
        "+" => Plus,
        "-" => Minus,
        "*" => Mul,
        "/" => Div,
        "%" => Mod,
        "||" => StringConcat,
        "|" => Pipe,
        "&" => Ampersand,
        "^" => Caret,
        "~" => Tilde,
        // Hive's lexer makes these synonyms of keywords, so `a ! in (1)` is valid.
        "!" => library::Token::make_keyword("NOT"),
        "&&" => library::Token::make_keyword("AND"),
        _ => Char(symbol.chars().next().unwrap_or_default()),
    }
}
