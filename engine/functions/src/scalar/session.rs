//! What the session knows, and the functions that would need a JVM.

use skep_types::{Error, HiveType};

use crate::batch::append_bytes;
use crate::function::Function as F;
use crate::string_literal;

pub const FUNCTIONS: &[F] = &[
    F::scalar("current_database()", "The database in use.", "current_database() => default", |call| {
        Ok(string_literal(&call.cx.database))
    }),
    F::scalar(
        "current_user()",
        "The name that the session was opened with.",
        "current_user() = logged_in_user() => true",
        |call| Ok(string_literal(&call.cx.user)),
    )
    .alias("logged_in_user"),
    F::scalar(
        "version()",
        "The version of Hive that Skep follows, then Skep's own.",
        "substr(version(), 1, 11) => 3.1.3 rskep",
        |_| Ok(string_literal(concat!("3.1.3 rskep-", env!("CARGO_PKG_VERSION")))),
    ),
    // The binder resolves this one, since only it knows the grouping sets.
    F::scalar(
        "grouping(key, ...)",
        "Under ROLLUP, CUBE or GROUPING SETS, a bit for each key: 1 where the row's set leaves it out.",
        "grouping(x) from (select 1 x) t group by x with rollup => 0; 1",
        |call| Err(call.wrong_arguments_error("grouping needs a GROUP BY")),
    ),
    F::scalar("uuid()", "A random UUID for each row.", "length(uuid()) => 36", |mut call| {
        call.volatile = true;
        call.bind_bytes(HiveType::String, |_, out| {
            append_bytes(out, uuid::Uuid::new_v4().hyphenated().encode_lower(&mut [0; 36]))
        })
    }),
    F::scalar("reflect(class, method[, argument, ...])", "Refused: Skep runs no Java.", "", |call| {
        Err(Error::unsupported(format!("{}, which calls Java,", call.name))
            .with_hint("Use a built-in function such as uuid(), CREATE TEMPORARY MACRO, or TRANSFORM with a script."))
    })
    .alias("reflect2 java_method"),
    F::scalar("in_file(text, file)", "Refused: a function does not read the server's files.", "", |_| {
        Err(Error::unsupported("in_file").with_hint("Load the file into a table, and use IN (SELECT ...)."))
    }),
];
