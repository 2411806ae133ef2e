//! Window specifications.

use sqlparser::ast as sql;
use sqlparser::parser::Parser as LibraryParser;

use super::Parser;
use crate::Result;
use crate::ast::{ExprKind, Frame, FrameBound, Window};

const WINDOW_CLAUSES: &[&str] =
    &["partition by", "distribute by", "cluster by", "order by", "sort by", "rows", "range"];

impl Parser<'_, '_> {
    pub(super) fn parse_window(&mut self) -> Result<Window> {
        let mut window = Window::default();
        if !self.consume_phrase("(") {
            return Ok(Window { base: Some(self.parse_name()?), ..window });
        }
        if !self.peek_any_phrase(WINDOW_CLAUSES) && !self.peek_phrase(")") {
            window.base = Some(self.parse_name()?);
        }
        if self.consume_phrase("cluster by") {
            (window.partition_by, window.order_by) = self.parse_cluster_keys()?;
        } else {
            if self.consume_any_phrase(&["partition by", "distribute by"]).is_some() {
                window.partition_by = self.parse_keys()?;
            }
            if self.consume_any_phrase(&["order by", "sort by"]).is_some() {
                window.order_by = self.parse_order_keys()?;
            }
        }
        if self.peek_any_phrase(&["rows", "range"]) {
            window.frame = Some(self.parse_frame()?);
        }
        self.expect_phrase(")")?;
        Ok(window)
    }

    fn parse_frame(&mut self) -> Result<Frame> {
        let offset = self.current_offset();
        let sql::WindowFrame { units, start_bound, end_bound } =
            self.call_library(LibraryParser::parse_window_frame)?;
        Ok(Frame {
            rows: units == sql::WindowFrameUnits::Rows,
            start: self.convert_frame_bound(start_bound, offset)?,
            end: self.convert_frame_bound(end_bound.unwrap_or(sql::WindowFrameBound::CurrentRow), offset)?,
        })
    }

    fn convert_frame_bound(&mut self, bound: sql::WindowFrameBound, frame_offset: usize) -> Result<FrameBound> {
        let mut convert_distance = |node: sql::Expr| {
            const EXPECTED: &str = "a number in range";
            // sqlparser parses a string here as an interval, without calling the hook.
            let distance = self.convert_expr(node).map_err(|_| self.syntax_error_at(frame_offset, EXPECTED))?;
            match &distance.kind {
                ExprKind::Number(text) if let Ok(number) = text.parse::<u32>() => Ok(u64::from(number)),
                _ => Err(self.syntax_error_at(distance.offset, EXPECTED)),
            }
        };
        Ok(match bound {
            sql::WindowFrameBound::CurrentRow => FrameBound::CurrentRow,
            sql::WindowFrameBound::Preceding(None) => FrameBound::UnboundedPreceding,
            sql::WindowFrameBound::Following(None) => FrameBound::UnboundedFollowing,
            sql::WindowFrameBound::Preceding(Some(node)) => FrameBound::Preceding(convert_distance(*node)?),
            sql::WindowFrameBound::Following(Some(node)) => FrameBound::Following(convert_distance(*node)?),
        })
    }
}
