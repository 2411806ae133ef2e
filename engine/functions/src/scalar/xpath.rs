//! XPath 1.0 over XML in a string. As in Hive, namespaces are ignored, and XML that is not well formed fails the query.

use std::cell::RefCell;

use skep_types::{Error, HiveType, Result, ViewBuilder};
use sxd_document::dom::{ChildOfElement, ChildOfRoot};
use sxd_xpath::nodeset::Node;
use sxd_xpath::{Context, Factory, Value, XPath};

use crate::batch::{Row, append_bytes};
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast};

/// The library recurses over elements and over a path's parts, so these bound its stack.
const MAX_DEPTH: usize = 200;
const MAX_PATH_BYTES: usize = 2000;
const MAX_PATH_BRACKETS: usize = 40;

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "xpath(string xml, string path)",
        "The values of the text and attribute nodes that the path selects.",
        r#"xpath('<a><b>1</b><b>2</b></a>', 'a/b/text()') => ["1","2"]"#,
        bind_node_values,
    ),
    F::scalar("xpath_string(string xml, string path)", "The text of the first node.", "xpath_string('<a><b>1</b><b>2</b></a>', '//b') => 1", |call| {
        call.bind_kernel(HiveType::String, |batch| {
            let paths = Evaluator::default();
            batch.map_bytes(|row, out| append_bytes(out, paths.evaluate(row, |value| value.string())?))
        })
    }),
    F::scalar("xpath_boolean(string xml, string path)", "Whether the path is true, or selects anything.", "xpath_boolean('<a/>', 'a/b') => false", |call| {
        call.bind_kernel(HiveType::Boolean, |batch| {
            let paths = Evaluator::default();
            batch.map_booleans(|row| paths.evaluate(row, |value| value.boolean()))
        })
    }),
    F::scalar(
        "xpath_double(string xml, string path)",
        "The path's value as a number, of the type in the function's name. What is not a number is NaN, or 0 as an integer.",
        "xpath_double('<a><b>1</b><b>2</b></a>', 'sum(a/b)') => 3.0",
        bind_xpath_number,
    )
    .alias("xpath_number xpath_float xpath_long xpath_int xpath_short"),
];

/// Keeps the last path compiled. It lives for one batch, as a compiled path cannot move between threads.
#[derive(Default)]
struct Evaluator {
    last: RefCell<Option<(String, XPath)>>,
}

impl Evaluator {
    fn evaluate<T>(&self, row: Row, read: impl FnOnce(Value) -> T) -> Option<T> {
        let (xml, path, mut last) = (row.str(0), row.str(1), self.last.borrow_mut());
        if xml.is_empty() || path.is_empty() {
            return None;
        }
        if last.as_ref().is_none_or(|(text, _)| text != path) {
            *last = Some((path.into(), row.check(compile(path))?));
        }
        let package = row.check(parse(xml))?;
        let value = last.as_ref()?.1.evaluate(&Context::new(), package.as_document().root());
        row.check(value.map(read).map_err(|error| Error::execution(format!("Invalid expression '{path}': {error}"))))
    }
}

fn compile(path: &str) -> Result<XPath> {
    let invalid = |cause: &dyn std::fmt::Display| Error::execution(format!("Invalid expression '{path}': {cause}"));
    if path.len() > MAX_PATH_BYTES || path.matches(['(', '[']).count() > MAX_PATH_BRACKETS {
        return Err(invalid(&format!("a path may have {MAX_PATH_BYTES} bytes and {MAX_PATH_BRACKETS} brackets")));
    }
    if path.split(['"', '\'']).step_by(2).any(|unquoted| unquoted.replace("::", "").contains(':')) {
        return Err(invalid(&"namespaces are ignored, so leave out the prefixes"));
    }
    Factory::new().build(path).map_err(|error| invalid(&error))?.ok_or_else(|| invalid(&"it is empty"))
}

fn parse(xml: &str) -> Result<sxd_document::Package> {
    let package = sxd_document::parser::parse(xml)
        .map_err(|error| Error::execution(format!("The XML is not well formed: {error}")))?;
    let top = package.as_document().root().children().into_iter().filter_map(ChildOfRoot::element);
    let mut pending: Vec<_> = top.map(|element| (element, 0)).collect();
    while let Some((element, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(Error::execution(format!("XML may nest at most {MAX_DEPTH} elements deep")));
        }
        element.set_name(element.name().local_part());
        // An entity or a CDATA section starts a new text node here, and does not in Java.
        let mut run: Option<sxd_document::dom::Text> = None;
        for child in element.children() {
            match (child, run) {
                (ChildOfElement::Text(text), Some(first)) => {
                    first.set_text(&[first.text(), text.text()].concat());
                    text.remove_from_parent();
                }
                _ => run = child.text(),
            }
            pending.extend(child.element().map(|element| (element, depth + 1)));
        }
    }
    Ok(package)
}

fn bind_node_values(call: Call) -> Result<TypedExpr> {
    call.bind_kernel(HiveType::array(HiveType::String), |batch| {
        let (paths, mut values) = (Evaluator::default(), ViewBuilder::text(batch.rows));
        let shape = batch.build_list_offsets(|row| {
            paths.evaluate(row, |value| {
                let Value::Nodeset(nodes) = value else {
                    return row
                        .fail(Error::execution(format!("Invalid expression '{}': it selects no nodes", row.str(1))));
                };
                let with_values =
                    nodes.document_order().into_iter().filter(|node| !matches!(node, Node::Root(_) | Node::Element(_)));
                with_values.for_each(|node| values.push(&node.string_value()));
                Some(())
            });
            Some(values.len())
        })?;
        shape.with(values.finish())
    })
}

fn bind_xpath_number(call: Call) -> Result<TypedExpr> {
    let ty = match call.name.as_str() {
        "xpath_float" => HiveType::Float,
        "xpath_long" => HiveType::BigInt,
        "xpath_int" => HiveType::Int,
        "xpath_short" => HiveType::SmallInt,
        _ => HiveType::Double,
    };
    let cx = call.cx;
    let double = call.bind_kernel(HiveType::Double, |batch| {
        let paths = Evaluator::default();
        batch.map_numbers(|row| paths.evaluate(row, |value| value.number()))
    });
    cast(double?, &ty, cx)
}
