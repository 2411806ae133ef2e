//! A call that is being bound: its arguments, their checks and conversions, and Hive's errors for bad ones.

mod cast;

use datafusion_common::ScalarValue;
use skep_types::{Error, HiveType, Result, can_cast};

pub use self::cast::cast;
use crate::{Context, TypedExpr};

pub struct Call<'a> {
    /// With the arguments and their types, this must determine the kernel: see [`crate::kernel`].
    pub name: String,
    pub args: Vec<TypedExpr>,
    pub cx: &'a Context,
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub is_windowed: bool,
    /// Whether a kernel that works row by row is also shown the rows in which an argument is NULL.
    pub sees_nulls: bool,
    /// Whether the same arguments may produce different results.
    pub volatile: bool,
}

impl<'a> Call<'a> {
    pub fn new(name: impl Into<String>, args: Vec<TypedExpr>, cx: &'a Context) -> Self {
        Self {
            name: name.into(),
            args,
            cx,
            distinct: false,
            ignore_nulls: false,
            is_windowed: false,
            sees_nulls: false,
            volatile: false,
        }
    }

    /// Counts and converts the arguments as the function's usage line says.
    pub fn checked(function_name: &str, usage: &'static str, args: Vec<TypedExpr>, cx: &'a Context) -> Result<Self> {
        let mut call = Self::new(function_name, args, cx);
        let Some((name, parameters)) = usage.strip_suffix(')').and_then(|usage| usage.split_once('(')) else {
            return Ok(call);
        };
        if name.contains(' ') {
            return Ok(call);
        }
        let split =
            |list: &'static str| list.split([',', '[', ']']).map(str::trim).filter(|p| !matches!(*p, "" | "..."));
        let required = split(parameters.split('[').next().unwrap_or_default()).count();
        let types: Vec<Option<HiveType>> = split(parameters).map(|p| p.split_once(' ')?.0.parse().ok()).collect();
        let max_count = if parameters.contains("...") { usize::MAX } else { types.len() };
        let with_usage = |error: Error| error.with_hint(format!("Usage: {usage}"));
        call.check_argument_count(required, max_count).map_err(with_usage)?;
        for index in 0..call.args.len() {
            if let Some(Some(ty)) = types.get(index).or(types.last()) {
                call.convert(index, ty).map_err(with_usage)?;
            }
        }
        Ok(call)
    }

    pub fn check_argument_count(&self, min_count: usize, max_count: usize) -> Result<()> {
        let actual = self.args.len();
        let expected = match max_count {
            _ if (min_count..=max_count).contains(&actual) => return Ok(()),
            usize::MAX => format!("at least {min_count}"),
            _ if min_count == max_count => min_count.to_string(),
            _ => format!("{min_count} to {max_count}"),
        };
        Err(self.wrong_count_error(format!("{} requires {expected} argument(s), got {actual}", self.name)))
    }

    /// Takes the arguments out of the call.
    pub fn take_operands<const N: usize>(&mut self) -> Result<[TypedExpr; N]> {
        self.check_argument_count(N, N)?;
        std::mem::take(&mut self.args).try_into().map_err(|_| Error::internal("the operands were just counted"))
    }

    pub fn ty(&self, index: usize) -> &HiveType {
        &self.args[index].ty
    }

    /// Converts an argument implicitly. Unlike CAST, that makes no number of a date and no date of a number.
    pub fn convert(&mut self, index: usize, to: &HiveType) -> Result<()> {
        let from = self.ty(index);
        let is_implicit =
            from.is_text() || to.is_text() || from.is_numeric() == to.is_numeric() || *from == HiveType::Void;
        if !is_implicit || !can_cast(from, to) {
            return Err(self.wrong_type_error(index, &to.to_string()));
        }
        self.cast(index, to)
    }

    pub fn cast(&mut self, index: usize, to: &HiveType) -> Result<()> {
        let value = std::mem::replace(&mut self.args[index], crate::null());
        self.args[index] = cast(value, to, self.cx)?;
        Ok(())
    }

    pub fn convert_all(&mut self, to: &HiveType) -> Result<()> {
        (0..self.args.len()).try_for_each(|index| self.convert(index, to))
    }

    /// Converts the arguments at `indices` to the type that `meet` finds for them all, and returns that type.
    pub fn unify(&mut self, indices: &[usize], meet: fn(&HiveType, &HiveType) -> Option<HiveType>) -> Result<HiveType> {
        let ty = indices.iter().try_fold(HiveType::Void, |ty, &index| {
            meet(&ty, self.ty(index))
                .ok_or_else(|| self.wrong_type_error(index, &format!("{ty}, like those before it")))
        })?;
        indices.iter().try_for_each(|&index| self.cast(index, &ty))?;
        Ok(ty)
    }

    /// Supplies the argument at `index` if the call has exactly `index` arguments.
    pub fn set_default_argument(&mut self, index: usize, value: TypedExpr) {
        if self.args.len() == index {
            self.args.push(value);
        }
    }

    /// An argument that has to be a constant, as the given type.
    pub fn get_constant(&mut self, index: usize, ty: &HiveType) -> Result<ScalarValue> {
        self.convert(index, ty)?;
        self.args[index].constant().cloned().ok_or_else(|| self.wrong_type_error(index, "a constant"))
    }

    pub fn get_constant_int(&mut self, index: usize) -> Result<i32> {
        match self.get_constant(index, &HiveType::Int)? {
            ScalarValue::Int32(Some(value)) => Ok(value),
            _ => Err(self.wrong_type_error(index, "an integer other than NULL")),
        }
    }

    pub fn get_constant_str(&mut self, index: usize) -> Result<String> {
        match self.get_constant(index, &HiveType::String)? {
            ScalarValue::Utf8View(Some(value)) => Ok(value),
            _ => Err(self.wrong_type_error(index, "a string other than NULL")),
        }
    }

    /// The value of a string argument, if it happens to be a constant other than NULL.
    pub fn as_constant_str(&self, index: usize) -> Option<&str> {
        self.args.get(index)?.constant()?.try_as_str()?
    }

    pub fn with_null_rows(self) -> Self {
        Self { sees_nulls: true, ..self }
    }

    pub fn wrong_type_error(&self, index: usize, expected: &str) -> Error {
        let (name, position, found) = (&self.name, index + 1, self.ty(index));
        let detail = format!("Argument {position} of {name} must be {expected}, but {found} is found");
        Error::coded(10016, format!("Argument type mismatch '{name}': {detail}"))
    }

    pub fn wrong_count_error(&self, detail: impl std::fmt::Display) -> Error {
        Error::coded(10015, format!("Arguments length mismatch '{}': {detail}", self.name))
    }

    pub fn wrong_arguments_error(&self, detail: impl std::fmt::Display) -> Error {
        Error::coded(10014, format!("Wrong arguments '{}': {detail}", self.name))
    }

    pub fn no_matching_method_error(&self) -> Error {
        let types: Vec<_> = self.args.iter().map(|arg| arg.ty.to_string()).collect();
        self.wrong_arguments_error(format!("No matching method for {} with ({})", self.name, types.join(", ")))
    }
}
