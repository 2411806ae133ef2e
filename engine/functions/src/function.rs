//! The definition of one function: its usage, documentation and binder.

use skep_types::Result;

use crate::call::Call;
use crate::{TableCall, TypedExpr};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    Aggregate,
    Window,
    Table,
}

#[derive(Clone, Copy)]
pub(crate) enum Binder {
    Value(fn(Call) -> Result<TypedExpr>),
    Table(fn(Call) -> Result<TableCall>),
}

#[derive(Clone, Copy)]
pub struct Function {
    pub name: &'static str,
    pub kind: Kind,
    /// Such as `lpad(string text, int length[, string pad])`. It also sets how many arguments a call may have, and
    /// the type to which each is converted; one with no type is left as it is. `...` repeats the last.
    pub usage: &'static str,
    pub description: &'static str,
    /// What follows SELECT, then ` => ` and the result. See [`Function::example`].
    pub(crate) worked_example: &'static str,
    /// Other names for it, separated by spaces.
    pub(crate) aliases: &'static str,
    pub(crate) binder: Binder,
}

type Text = &'static str;

impl Function {
    /// What follows SELECT, and the result: columns are separated by `, ` and rows by `; `. Aggregate and window
    /// functions read [`Function::EXAMPLE_TABLE`].
    pub fn example(&self) -> Option<(&'static str, &'static str)> {
        self.worked_example.rsplit_once(" => ")
    }

    pub const EXAMPLE_TABLE: &str = "(SELECT stack(4, 1, 10, 2, 30, 2, 20, 5, 60) AS (x, y)) t";

    pub(crate) const fn scalar(
        usage: Text,
        description: Text,
        example: Text,
        bind: fn(Call) -> Result<TypedExpr>,
    ) -> Self {
        let binder = Binder::Value(bind);
        Self { name: "", kind: Kind::Scalar, usage, description, worked_example: example, aliases: "", binder }
    }

    pub(crate) const fn aggregate(
        usage: Text,
        description: Text,
        example: Text,
        bind: fn(Call) -> Result<TypedExpr>,
    ) -> Self {
        Self { kind: Kind::Aggregate, ..Self::scalar(usage, description, example, bind) }
    }

    pub(crate) const fn window(
        usage: Text,
        description: Text,
        example: Text,
        bind: fn(Call) -> Result<TypedExpr>,
    ) -> Self {
        Self { kind: Kind::Window, ..Self::scalar(usage, description, example, bind) }
    }

    pub(crate) const fn table(
        usage: Text,
        description: Text,
        example: Text,
        bind: fn(Call) -> Result<TableCall>,
    ) -> Self {
        let binder = Binder::Table(bind);
        Self { name: "", kind: Kind::Table, usage, description, worked_example: example, aliases: "", binder }
    }

    /// Names an operator or special form, whose usage line is not a call. Its binder checks its own arguments.
    pub(crate) const fn named(self, name: Text) -> Self {
        Self { name, ..self }
    }

    pub(crate) const fn alias(self, aliases: Text) -> Self {
        Self { aliases, ..self }
    }

    /// The first name, then the aliases.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let first = if self.name.is_empty() { self.usage.split('(').next().unwrap_or_default() } else { self.name };
        std::iter::once(first).chain(self.aliases.split_whitespace().filter(move |alias| *alias != first))
    }
}
