//! Operators, under the names of the functions that Hive turns them into.

mod arithmetic;
mod bitwise;
pub mod comparison;
pub mod decimal;
mod like;
pub mod logic;
mod temporal;

use datafusion_expr::{BinaryExpr, Expr, Operator};

use crate::function::Function;

pub const FUNCTIONS: &[&[Function]] = &[
    arithmetic::FUNCTIONS,
    temporal::FUNCTIONS,
    bitwise::FUNCTIONS,
    comparison::FUNCTIONS,
    like::FUNCTIONS,
    logic::FUNCTIONS,
];

fn build_binary_expr(left: Expr, operator: Operator, right: Expr) -> Expr {
    Expr::BinaryExpr(BinaryExpr::new(Box::new(left), operator, Box::new(right)))
}
