//! SELECT, set operations and INSERT.

use sqlparser::ast as sql;
use sqlparser::parser::Parser as LibraryParser;

use super::Parser;
use super::dialect::precedence;
use crate::Result;
use crate::ast::*;

const SELECT_KEYWORDS: &[&str] = &["select", "map", "reduce"];

impl Parser<'_, '_> {
    pub(super) fn parse_query(&mut self) -> Result<Query> {
        self.with_nesting(|parser| {
            let with = parser.parse_with_clause()?;
            let source = parser.parse_clause("from", Self::parse_from_clause)?;
            Ok(Query { with, ..parser.parse_compound_query(source.as_ref())? })
        })
    }

    /// Parses a query or an insert, which can begin with the same WITH and FROM clauses.
    pub(super) fn parse_query_or_insert(&mut self) -> Result<Statement> {
        let with = self.parse_with_clause()?;
        let source = self.parse_clause("from", Self::parse_from_clause)?;
        if !self.peek_phrase("insert") {
            let query = self.parse_compound_query(source.as_ref())?;
            return Ok(Statement::Query(Box::new(Query { with, ..query })));
        }
        let mut branches = Vec::new();
        while (source.is_some() || branches.is_empty()) && self.consume_phrase("insert") {
            let destination = self.parse_destination()?;
            let query = if source.is_some() {
                self.parse_compound_query(Some(&Relation::InsertSource))?
            } else {
                self.parse_query()?
            };
            branches.push((destination, query));
        }
        Ok(Statement::Insert(Box::new(Insert { with, source, branches })))
    }

    fn parse_destination(&mut self) -> Result<Destination> {
        let overwrite = self.consume_phrase("overwrite");
        if !overwrite {
            self.expect_phrase("into")?;
        } else if let Some(kind) = self.consume_any_phrase(&["local directory", "directory"]) {
            return Ok(Destination::Directory {
                path: self.parse_string()?,
                local: kind != "directory",
                storage: self.parse_storage()?,
            });
        }
        self.consume_phrase("table");
        let name = self.parse_table_name()?;
        let partition = self.parse_optional_partition_spec()?;
        let if_not_exists = self.consume_phrase("if not exists");
        let columns = if self.peek_subquery(0) { Vec::new() } else { self.parse_optional_name_list()? };
        Ok(Destination::Table(TableDestination { name, partition, columns, overwrite, if_not_exists }))
    }

    fn parse_with_clause(&mut self) -> Result<Vec<CommonTableExpr>> {
        let tables = self.parse_clause("with", |parser| {
            if parser.peek_phrase("recursive") && !parser.peek_phrase_at(1, "as") {
                return Err(parser.unsupported_error("WITH RECURSIVE", ""));
            }
            parser.parse_comma_separated(|parser| {
                let (name, columns) = (parser.parse_name()?, parser.parse_optional_name_list()?);
                parser.expect_phrase("as")?;
                Ok(CommonTableExpr { name, columns, query: parser.parse_parenthesized(Self::parse_query)? })
            })
        })?;
        Ok(tables.unwrap_or_default())
    }

    pub(super) fn parse_subquery(&mut self) -> Result<Box<Query>> {
        self.parse_parenthesized(Self::parse_query).map(Box::new)
    }

    /// Hive gives UNION, INTERSECT and EXCEPT the same precedence. Clauses after the last SELECT apply to the combined result.
    fn parse_compound_query(&mut self, source: Option<&Relation>) -> Result<Query> {
        let mut query = self.parse_query_term(source)?;
        let mut is_compound = false;
        while let Some(word) = self.consume_any_phrase(&["union", "intersect", "except", "minus"]) {
            let operator = match word {
                "union" => SetOperator::Union,
                "intersect" => SetOperator::Intersect,
                _ => SetOperator::Except,
            };
            let all = self.consume_any_phrase(&["all", "distinct"]) == Some("all");
            let term_source = self.parse_clause("from", Self::parse_from_clause)?;
            let next = self.parse_query_term(term_source.as_ref())?;
            match &mut query.body {
                QueryBody::SetOperation { operator: previous_operator, all: previous_all, inputs }
                    if (*previous_operator, *previous_all) == (operator, all) =>
                {
                    inputs.push(next);
                }
                _ => {
                    self.increase_depth()?;
                    query = QueryBody::SetOperation { operator, all, inputs: vec![query, next] }.into();
                }
            }
            is_compound = true;
        }
        if is_compound
            && let QueryBody::SetOperation { inputs, .. } = &mut query.body
            && let Some(last) = inputs.last_mut()
        {
            query.order_limit = std::mem::take(&mut last.order_limit);
        }
        Ok(query)
    }

    fn parse_query_term(&mut self, source: Option<&Relation>) -> Result<Query> {
        let body = if self.peek_phrase("(") {
            QueryBody::Nested(self.parse_subquery()?)
        } else if source.is_none() && self.consume_phrase("values") {
            QueryBody::Values(self.parse_comma_separated(Self::parse_values_row)?)
        } else {
            let source = source.cloned().map(|source| self.parse_lateral_views(source)).transpose()?;
            QueryBody::Select(Box::new(self.parse_select(source)?))
        };
        Ok(Query { with: Vec::new(), body, order_limit: self.parse_order_limit_clauses()? })
    }

    fn parse_values_row(&mut self) -> Result<Vec<Expr>> {
        self.parse_parenthesized_list(|parser| {
            if parser.peek_any_phrase(&["default ,", "default )"]) {
                return Ok(Expr { kind: ExprKind::Default, offset: parser.next_token().offset });
            }
            parser.parse_expr()
        })
    }

    fn parse_select(&mut self, source: Option<Relation>) -> Result<Select> {
        let mut select = Select::default();
        let keyword =
            self.consume_any_phrase(SELECT_KEYWORDS).ok_or_else(|| self.syntax_error("a statement or a query"))?;
        if keyword != "select" || self.peek_phrase("transform (") {
            let inputs = if keyword != "select" { self.parse_keys()? } else { self.parse_function_call()?.args };
            select.items = inputs.into_iter().map(|expr| SelectItem { expr, aliases: Vec::new() }).collect();
            select.script = Some(self.parse_script()?);
        } else {
            select.distinct = self.consume_any_phrase(&["all", "distinct"]) == Some("distinct");
            select.items = self.parse_comma_separated(Self::parse_select_item)?;
        }
        select.from = match source {
            Some(source) => Some(self.parse_lateral_views(source)?),
            None => self.parse_clause("from", Self::parse_from_clause)?,
        };
        select.filter = self.parse_clause("where", Self::parse_expr)?;
        if self.consume_phrase("group by") {
            (select.group_by, select.grouping) = self.parse_group_by()?;
        }
        select.having = self.parse_clause("having", Self::parse_expr)?;
        if self.consume_phrase("window") {
            select.windows = self.parse_comma_separated(|parser| {
                let name = parser.parse_name()?;
                parser.expect_phrase("as")?;
                Ok((name, parser.parse_window()?))
            })?;
        }
        Ok(select)
    }

    fn parse_select_item(&mut self) -> Result<SelectItem> {
        let expr = self.parse_expr()?;
        let aliases = if self.peek_phrase("as (") {
            self.parse_clause("as", Self::parse_name_list)?.unwrap_or_default()
        } else {
            Vec::from_iter(self.parse_alias()?)
        };
        Ok(SelectItem { expr, aliases })
    }

    fn parse_script(&mut self) -> Result<Script> {
        let input_format = self.parse_row_format()?;
        self.expect_phrase("using")?;
        let command = self.parse_string()?;
        let column = |parser: &mut Self| {
            let name = parser.parse_name()?;
            let has_type =
                parser.peek_name() && !parser.peek_any_phrase(super::CLAUSE_WORDS) && !parser.peek_phrase("row")
                    || parser.peek_phrase("map <");
            Ok(ColumnDefinition { name, ty: has_type.then(|| parser.parse_type_name()).transpose()?, comment: None })
        };
        let columns = self.parse_clause("as", |parser| {
            if parser.peek_phrase("(") {
                parser.parse_parenthesized_list(column)
            } else {
                parser.parse_comma_separated(column)
            }
        })?;
        let output_format = self.parse_row_format()?;
        if self.peek_any_phrase(&["recordreader", "recordwriter"]) {
            return Err(self.unsupported_error("A custom RECORDREADER or RECORDWRITER", ""));
        }
        Ok(Script { command, input_format, output_format, columns: columns.unwrap_or_default() })
    }

    fn parse_group_by(&mut self) -> Result<(Vec<Expr>, Grouping)> {
        let kind = |word: &str| if word.contains("rollup") { Grouping::Rollup } else { Grouping::Cube };
        if let Some(word) = self.consume_any_phrase(&["rollup (", "cube ("]) {
            let keys = self.parse_exprs()?;
            self.expect_phrase(")")?;
            return Ok((keys, kind(word)));
        }
        let keys = if self.peek_phrase("grouping sets") || self.consume_phrase("( )") {
            Vec::new()
        } else {
            self.parse_keys()?
        };
        if let Some(word) = self.consume_any_phrase(&["with rollup", "with cube"]) {
            return Ok((keys, kind(word)));
        }
        let set = |parser: &mut Self| {
            if parser.consume_phrase("( )") {
                Ok(Vec::new())
            } else {
                Ok(flatten_struct_key(vec![parser.parse_expr()?]))
            }
        };
        let sets = self.parse_clause("grouping sets", |parser| parser.parse_parenthesized_list(set))?;
        Ok((keys, sets.map_or(Grouping::Plain, Grouping::Sets)))
    }

    fn parse_order_limit_clauses(&mut self) -> Result<OrderLimitClauses> {
        let mut clauses = OrderLimitClauses {
            order_by: self.parse_clause("order by", Self::parse_order_keys)?.unwrap_or_default(),
            ..Default::default()
        };
        if self.consume_phrase("cluster by") {
            (clauses.distribute_by, clauses.sort_by) = self.parse_cluster_keys()?;
        } else {
            clauses.distribute_by = self.parse_clause("distribute by", Self::parse_keys)?.unwrap_or_default();
            clauses.sort_by = self.parse_clause("sort by", Self::parse_order_keys)?.unwrap_or_default();
        }
        if let Some(first) = self.parse_clause("limit", Self::parse_number)? {
            (clauses.offset, clauses.limit) = match self.parse_clause(",", Self::parse_number)? {
                Some(count) => (first, Some(count)),
                None => (self.parse_clause("offset", Self::parse_number)?.unwrap_or(0), Some(first)),
            };
        }
        Ok(clauses)
    }

    /// Parses a list of expressions, optionally enclosed in one pair of parentheses.
    pub(super) fn parse_keys(&mut self) -> Result<Vec<Expr>> {
        self.parse_exprs().map(flatten_struct_key)
    }

    pub(super) fn parse_cluster_keys(&mut self) -> Result<(Vec<Expr>, Vec<OrderKey>)> {
        let keys = self.parse_keys()?;
        let order = keys.iter().map(|key| OrderKey { expr: key.clone(), ascending: true, nulls_first: None }).collect();
        Ok((keys, order))
    }

    /// Parses sort keys, optionally enclosed in one pair of parentheses.
    pub(super) fn parse_order_keys(&mut self) -> Result<Vec<OrderKey>> {
        if self.peek_parenthesized_order_keys() {
            self.parse_parenthesized_list(Self::parse_order_key)
        } else {
            self.parse_comma_separated(Self::parse_order_key)
        }
    }

    /// Distinguishes `(a, b desc)` from a first key that starts with a parenthesis, without backtracking.
    fn peek_parenthesized_order_keys(&self) -> bool {
        const KEY_SUFFIXES: &[&str] = &["asc", "desc", "nulls", ","];
        let (tokens, index) = (self.tokens(), self.library.index());
        tokens.get_closing_index(index).is_some_and(|closing_index| {
            let following = tokens.get(closing_index + 1);
            !self.peek_subquery(0)
                && tokens.iter_enclosed(index).any(|token| token.is_any_of(KEY_SUFFIXES))
                && !following.is_any_of(KEY_SUFFIXES)
                && !following.is_any_of(&[".", "["])
                && self.dialect.get_precedence(closing_index + 1) == precedence::NONE
        })
    }

    fn parse_order_key(&mut self) -> Result<OrderKey> {
        match self.call_library(LibraryParser::parse_order_by_expr)? {
            sql::OrderByExpr { expr, options: sql::OrderByOptions { sort, nulls_first }, with_fill: None }
                if !matches!(sort, Some(sql::OrderBySort::Using(_))) =>
            {
                let ascending = sort != Some(sql::OrderBySort::Desc);
                Ok(OrderKey { expr: self.convert_expr(expr)?, ascending, nulls_first })
            }
            _ => Err(self.unsupported_error("A sort key with USING or WITH FILL", "")),
        }
    }
}

/// Interprets a single `(a, b)` as two keys instead of a struct.
fn flatten_struct_key(mut keys: Vec<Expr>) -> Vec<Expr> {
    match keys.as_mut_slice() {
        [Expr { kind: ExprKind::Operator("struct", fields), .. }] => std::mem::take(fields),
        _ => keys,
    }
}
