//! DESCRIBE FUNCTION, from the function registry, which also serves the binder and the manual.

pub(super) fn describe_function(name: &str, extended: bool) -> Vec<String> {
    let Some(function) = skep_functions::lookup(&name.to_lowercase()) else {
        return vec![format!("Function '{name}' does not exist.")];
    };
    let mut lines = vec![format!("{} - {}", function.usage, function.description)];
    if extended {
        if let Some((query, result)) = function.example() {
            lines.extend(["Example:".into(), format!("  > SELECT {query};"), format!("  {result}")]);
        }
        lines.push("Function type:BUILTIN".into());
    }
    lines
}
