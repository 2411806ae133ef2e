//! Describes a kernel or accumulator as data, so that another process can create it again.
//!
//! A closure cannot be serialized, but the [`BindCall`] that created it can. [`FunctionBinding`] repeats that call over
//! placeholder arguments, and selects the function with the same identity and constant arguments from the result.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;
use serde::{Deserialize, Serialize};
use skep_types::{Error, HiveType, Result};

use crate::{Context, TypedExpr};

/// A public bind function of this crate, with its parameters other than the argument expressions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum EntryPoint {
    Scalar { name: String },
    Aggregate { name: String, distinct: bool },
    Window { name: String, distinct: bool, ignore_nulls: bool },
    Table { name: String },
    Cast(HiveType),
    Field(String),
}

/// One call of an [`EntryPoint`].
#[derive(Debug)]
pub struct BindCall {
    pub entry_point: EntryPoint,
    pub arguments: Vec<(HiveType, Argument)>,
}

/// Everything about an argument's expression that a binder may depend on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Argument<Value = ScalarValue> {
    Literal(Value),
    Column,
    Deterministic,
    /// Volatile, or too large to copy.
    NotCopyable,
}

impl<Value> Argument<Value> {
    pub fn try_map<T, E>(&self, convert: impl FnOnce(&Value) -> Result<T, E>) -> Result<Argument<T>, E> {
        Ok(match self {
            Self::Literal(value) => Argument::Literal(convert(value)?),
            Self::Column => Argument::Column,
            Self::Deterministic => Argument::Deterministic,
            Self::NotCopyable => Argument::NotCopyable,
        })
    }
}

/// Whether functions keep the calls that bind them.
#[derive(Debug, Clone, Default)]
pub enum BindRecording {
    /// For statements that run in this process only.
    #[default]
    Disabled,
    Enabled,
    /// Enabled, and inside the given call.
    Active(Arc<BindCall>),
}

/// Identifies one function among those that a [`BindCall`] creates, within one statement.
#[derive(Debug, Clone)]
pub struct FunctionBinding {
    pub call: Arc<BindCall>,
    pub signature: FunctionSignature,
    /// The value of each literal argument, which the closure may have captured.
    pub constants: Vec<Option<ScalarValue>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionSignature {
    pub name: String,
    pub parameters: Vec<HiveType>,
    pub result: HiveType,
}

const MAX_COPIED_NODES: usize = 32;

/// Whether `expr` is deterministic, and small enough to copy.
pub fn is_copyable(expr: &Expr) -> bool {
    let mut node_count = 0;
    let is_excluded = |node: &Expr| {
        node_count += 1;
        Ok(node_count > MAX_COPIED_NODES || node.is_volatile_node())
    };
    expr.exists(is_excluded).is_ok_and(|is_excluded| !is_excluded)
}

impl BindCall {
    pub(crate) fn new(entry_point: EntryPoint, args: &[TypedExpr]) -> Arc<Self> {
        let classify = |expr: &Expr| match expr {
            Expr::Literal(value, _) => Argument::Literal(value.clone()),
            Expr::Column(_) | Expr::OuterReferenceColumn(..) => Argument::Column,
            _ if !is_copyable(expr) => Argument::NotCopyable,
            _ => Argument::Deterministic,
        };
        let arguments = args.iter().map(|arg| (arg.ty.clone(), classify(&arg.expr))).collect();
        Arc::new(Self { entry_point, arguments })
    }
}

impl Context {
    /// Returns the context in which to run a bind call. `entry_point` is evaluated only if recording is enabled.
    pub(crate) fn enter_call(&self, entry_point: impl FnOnce() -> EntryPoint, args: &[TypedExpr]) -> Cow<'_, Self> {
        match self.recording {
            BindRecording::Disabled => Cow::Borrowed(self),
            _ => Cow::Owned(Self {
                recording: BindRecording::Active(BindCall::new(entry_point(), args)),
                ..self.clone()
            }),
        }
    }

    pub(crate) fn record_binding(&self, signature: &FunctionSignature, args: &[TypedExpr]) -> Option<FunctionBinding> {
        let BindRecording::Active(call) = &self.recording else { return None };
        Some(FunctionBinding::new(call.clone(), signature, args))
    }
}

impl FunctionBinding {
    pub(crate) fn new(call: Arc<BindCall>, signature: &FunctionSignature, args: &[TypedExpr]) -> Self {
        Self { call, signature: signature.clone(), constants: args.iter().map(|arg| arg.constant().cloned()).collect() }
    }

    /// Finds this function in `expr`. `extract` returns a node's function and binding, if it has them.
    pub(crate) fn find_function<T: Clone>(
        &self,
        expr: &Expr,
        extract: impl Fn(&Expr) -> Option<(&T, &Self)>,
    ) -> Result<T> {
        let mut function = None;
        // The visitor never fails.
        let _ = expr.apply(|node| {
            function = extract(node)
                .filter(|(_, other)| other.signature == self.signature && other.constants == self.constants)
                .map(|(function, _)| function.clone());
            Ok(if function.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        function.ok_or_else(|| {
            Error::internal(format!("binding {:?} again did not create {:?}", self.call.entry_point, self.signature))
        })
    }
}
