//! The FROM clause.

use super::Parser;
use crate::Result;
use crate::ast::{Join, JoinKind, LateralView, Relation, Sample};

const JOIN_PHRASES: &[(&str, JoinKind)] = &[
    (",", JoinKind::Inner),
    ("join", JoinKind::Inner),
    ("inner join", JoinKind::Inner),
    ("cross join", JoinKind::Inner),
    ("left join", JoinKind::Left),
    ("left outer join", JoinKind::Left),
    ("right join", JoinKind::Right),
    ("right outer join", JoinKind::Right),
    ("full join", JoinKind::Full),
    ("full outer join", JoinKind::Full),
    ("left semi join", JoinKind::LeftSemi),
    ("left anti join", JoinKind::LeftAnti),
];

impl Parser<'_, '_> {
    /// In Hive a comma binds as tightly as JOIN does, and all joins are left-associative.
    pub(super) fn parse_from_clause(&mut self) -> Result<Relation> {
        if self.peek_phrase("uniquejoin") {
            return Err(self.unsupported_error("UNIQUEJOIN", "Write it as a FULL OUTER JOIN."));
        }
        self.with_nesting(|parser| {
            let mut left = parser.parse_table_factor()?;
            while let Some((_, kind)) = JOIN_PHRASES.iter().find(|(phrase, _)| parser.consume_phrase(phrase)) {
                let right = parser.parse_table_factor()?;
                let on = parser.parse_clause("on", Self::parse_expr)?;
                let using = if on.is_none() && parser.peek_phrase("using (") {
                    parser.parse_clause("using", Self::parse_name_list)?
                } else {
                    None
                };
                let join = Join { kind: *kind, left, right, on, using: using.unwrap_or_default() };
                left = parser.parse_lateral_views(Relation::Join(Box::new(join)))?;
                parser.increase_depth()?;
            }
            if parser.peek_phrase("natural") {
                return Err(parser.unsupported_error("NATURAL JOIN", "Name the columns with USING."));
            }
            Ok(left)
        })
    }

    fn parse_table_factor(&mut self) -> Result<Relation> {
        if self.peek_phrase("table (") {
            self.next_token();
        }
        let relation = if self.peek_subquery(0) {
            let query = self.parse_subquery()?;
            let alias = self.parse_alias()?;
            let columns = if alias.is_some() { self.parse_optional_name_list()? } else { Vec::new() };
            Relation::Subquery { query, alias, columns }
        } else if self.peek_phrase("(") {
            self.parse_parenthesized(Self::parse_from_clause)?
        } else {
            let name = self.parse_table_name()?;
            if self.peek_phrase("(") {
                return Err(
                    self.unsupported_error("A table function or a property list in FROM", "Use LATERAL VIEW or OVER.")
                );
            }
            // Hive puts the sample before the alias, and standard SQL after it.
            let sample = self.parse_sample()?;
            let alias = self.parse_alias()?;
            Relation::Table { name, alias, sample: if sample.is_some() { sample } else { self.parse_sample()? } }
        };
        self.parse_lateral_views(relation)
    }

    pub(super) fn parse_lateral_views(&mut self, mut input: Relation) -> Result<Relation> {
        while let Some(phrase) =
            self.consume_any_phrase(&["lateral view outer", "lateral view", "lateral table (", ", lateral table ("])
        {
            let function =
                if phrase.ends_with('(') { self.parse_lateral_values()? } else { self.parse_function_call()? };
            let (alias, columns) = if phrase.ends_with('(') {
                (self.parse_alias()?, self.parse_optional_name_list()?)
            } else {
                let alias = if self.peek_phrase("as") { None } else { self.parse_alias()? };
                (
                    alias,
                    self.parse_clause("as", |parser| parser.parse_comma_separated(Self::parse_name))?
                        .unwrap_or_default(),
                )
            };
            let outer = phrase.ends_with("outer");
            input = Relation::LateralView(Box::new(LateralView { input, outer, function, alias, columns }));
            self.increase_depth()?;
        }
        Ok(input)
    }

    /// `LATERAL TABLE(VALUES (…), (…))` is `inline(array(struct(…), struct(…)))`.
    fn parse_lateral_values(&mut self) -> Result<crate::ast::Call> {
        use crate::ast::{Call, Expr, ExprKind, Ident};
        let offset = self.current_offset();
        self.expect_phrase("values")?;
        let rows = self.parse_comma_separated(|parser| {
            Ok(Expr { kind: ExprKind::Operator("struct", parser.parse_parenthesized(Self::parse_exprs)?), offset })
        })?;
        self.expect_phrase(")")?;
        let args = vec![Expr { kind: ExprKind::Operator("array", rows), offset }];
        Ok(Call { name: Ident::new("inline", offset), args, distinct: false, ignore_nulls: false, over: None })
    }

    fn parse_sample(&mut self) -> Result<Option<Sample>> {
        self.parse_clause("tablesample", |parser| {
            parser.parse_parenthesized(|parser| {
                if parser.consume_phrase("bucket") {
                    let number = parser.parse_number()?;
                    parser.expect_phrase("out of")?;
                    let out_of = parser.parse_number()?;
                    return Ok(Sample::Bucket {
                        number,
                        out_of,
                        on: parser.parse_clause("on", Self::parse_exprs)?.unwrap_or_default(),
                    });
                }
                if parser.peek_phrase_at(1, "percent") {
                    let percent = parser.parse_number()?;
                    return parser.expect_phrase("percent").map(|()| Sample::Percent(percent));
                }
                if parser.peek_phrase_at(1, "rows") {
                    let rows = parser.parse_number()?;
                    return parser.expect_phrase("rows").map(|()| Sample::Rows(rows));
                }
                let size = parser.peek_token().text.to_lowercase();
                let bytes = "bkmg".chars().enumerate().find_map(|(power, unit)| {
                    size.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
                });
                let bytes =
                    bytes.ok_or_else(|| parser.syntax_error("BUCKET, or an amount in PERCENT, ROWS or bytes"))?;
                parser.next_token();
                Ok(Sample::Bytes(bytes))
            })
        })
    }
}
