use rand::prelude::*;

use super::*;
use crate::ast::*;

/// Formats `expr` as an S-expression.
fn format_tree(expr: &Expr) -> String {
    let format_node =
        |head: &str| format!("({head} {})", expr.children().into_iter().map(format_tree).collect::<Vec<_>>().join(" "));
    match &expr.kind {
        ExprKind::Column(name) => name.name.clone(),
        ExprKind::Number(text) | ExprKind::String(text) => text.clone(),
        ExprKind::Operator(name, _) => format_node(name),
        ExprKind::Call(call) => format_node(&call.name.name),
        ExprKind::Field(_, name) => format_node(&format!(".{}", name.name)),
        ExprKind::Subquery(_) => "query".into(),
        other => format!("{other:?}"),
    }
}

#[test]
fn operators_bind_as_in_hive() {
    for (sql, expected) in [
        ("a + b * c ^ d", "(+ a (* b (^ c d)))"),
        ("a || b + c & d | e", "(| (& (|| a (+ b c)) d) e)"),
        ("not a = b and c or d or e", "(or (and (not (= a b)) c) d e)"),
        ("a not between 1 and 2 and b", "(and (not (between a 1 2)) b)"),
        ("-a[0].b - -1", "(- (negative (.b (index a 0))) -1)"),
        ("a = b in (c) <> d < e", "(<> (= a (in b c)) (< d e))"),
        ("d + 3 days", "(+ d (internal_interval day 3))"),
        ("((select 1) + 1)", "(+ query 1)"),
        ("extract(week from time)", "(weekofyear time)"),
        ("a + b div c mod -d ^ e", "(+ a (% (div b c) (^ (negative d) e)))"),
        ("~a * b", "(* (~ a) b)"),
        ("! a ! like b && c", "(and (not (not (like a b))) c)"),
        ("a is not distinct from b < c", "(< (<=> a b) c)"),
        ("a rlike null - 1", "(rlike a (- Null 1))"),
        ("(a or b) or c[d or e]", "(or (or a b) (index c (or d e)))"),
    ] {
        assert_eq!(format_tree(&parse_expression(sql).unwrap()), expected, "{sql}");
    }
}

#[test]
fn clauses_after_a_union_apply_to_the_combined_result() {
    let query = parse_query("select 1 union all select 2 union all select 3 order by 1 limit 1, 2").unwrap();
    assert_eq!((query.order_limit.offset, query.order_limit.limit), (1, Some(2)));
    let QueryBody::SetOperation { inputs, .. } = query.body else { panic!("not a union") };
    assert_eq!(inputs.iter().map(|input| input.order_limit.limit).collect::<Vec<_>>(), [None; 3]);
}

#[test]
fn raw_commands_keep_their_text() {
    let parse_session = |sql| match parse(sql).unwrap() {
        Statement::Session(statement) => statement,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        parse_session("-- c\nSET a.b = it's /*;"),
        SessionStatement::Set { key: "a.b".into(), value: "it's /*".into() }
    );
    assert_eq!(
        parse_session("dfs -rm /t/* 'a b'"),
        SessionStatement::Dfs(vec!["-rm".into(), "/t/*".into(), "a b".into()])
    );
}

#[test]
fn keywords_of_other_dialects_are_names() {
    for (sql, expected) in [
        ("convert(a, b) + position(a, b) + trim(a, b)", "(+ (+ (convert a b) (position a b)) (trim a b))"),
        ("array(current_time, localtime, interval, all)", "(array current_time localtime interval all)"),
        ("floor(a, b) + substr(a, 1, 2, 3) + extract(a)", "(+ (+ (floor a b) (substr a 1 2 3)) (extract a))"),
        ("floor(a to day) + substring(a from 1 for 2)", "(+ (floor_day a) (substring a 1 2))"),
    ] {
        assert_eq!(format_tree(&parse_expression(sql).unwrap()), expected, "{sql}");
    }
    parse("select a collate, f(a) filter, f(a) ignore, f(a) within, a like b escape from t").unwrap();
}

#[test]
fn unsupported_syntax_is_named() {
    for (sql, expected) in [
        ("a like 'x' escape '!'", "LIKE with ESCAPE"),
        ("sum(a) filter (where b)", "FILTER on an aggregate function"),
        ("f(a) within group (order by b)", "WITHIN GROUP"),
        ("f(a order by b)", "ORDER BY in an argument list"),
        ("f(a where b)", "WHERE in an argument list"),
        ("a[1:2]", "An array slice"),
        ("db.f(a)", "A qualified function name"),
        ("substring(a for 2)", "SUBSTRING with FOR but without FROM"),
    ] {
        let error = parse_expression(sql).unwrap_err();
        assert_eq!((error.message.as_str(), error.unsupported), (expected, true), "{sql}");
    }
}

#[test]
fn errors_and_operators_have_byte_offsets() {
    for (sql, offset, expected) in [
        ("case 'é' when 1 2 end", 17, "'2' 'end' '<EOF>': expected THEN"),
        ("f(1,\n(2 3))", 8, "'3' ')' ')': expected )"),
        ("a is json", 5, "'json' '<EOF>' '<EOF>': expected NULL, TRUE, FALSE or DISTINCT FROM"),
        ("f((select 1 from))", 16, "')' ')' '<EOF>': expected a table name"),
        ("a.&&", 2, "'&&' '<EOF>' '<EOF>': expected an expression"),
        ("a + ", 3, "'<EOF>' '<EOF>' '<EOF>': expected an expression"),
        ("f() over (rows a preceding)", 15, "'a' 'preceding' ')': expected a number in range"),
    ] {
        let error = parse_expression(sql).unwrap_err();
        assert_eq!((error.offset, error.message), (offset, format!("cannot recognize input near {expected}")));
    }
    let expr = parse_expression("a  +  b * c").unwrap();
    assert_eq!([expr.offset, expr.children()[0].offset, expr.children()[1].offset], [3, 0, 8]);
}

/// The prefix and suffix of each construct that can contain itself.
const RECURSIVE_CONSTRUCTS: &[(&str, &str)] = &[
    ("(", ")"),
    ("not ", ""),
    ("- ", ""),
    ("f(", ")"),
    ("a[", "]"),
    ("a.b[0][", "].c"),
    ("a in (", ")"),
    ("a in ((select 1), ", ")"),
    ("case when ", " then 1 end"),
    ("cast(", " as int)"),
    ("substr(", " from 1)"),
    ("(select ", ")"),
    ("f() over (order by (", ") + 1)"),
];

#[test]
fn long_chains_are_flat() {
    for operator in [" or ", " and "] {
        assert_eq!(parse_expression(&vec!["a = 1"; 20_000].join(operator)).unwrap().children().len(), 20_000);
    }
    let query = parse_query(&vec!["select 1"; 20_000].join(" union all ")).unwrap();
    assert!(matches!(query.body, QueryBody::SetOperation { inputs, .. } if inputs.len() == 20_000));
}

#[test]
fn nesting_is_limited() {
    let is_too_deep = |sql: &str| parse_expression(sql).is_err_and(|error| error.message.contains("levels deep"));
    for (prefix, suffix) in RECURSIVE_CONSTRUCTS {
        assert!(is_too_deep(&format!("{}1{}", prefix.repeat(5000), suffix.repeat(5000))), "{prefix}");
    }
    for suffix in [" + 1", ".b", "[0]", " is null"] {
        let chain = |length| format!("a{}", suffix.repeat(length));
        parse_expression(&chain(MAX_NESTING - 1)).unwrap();
        assert!(is_too_deep(&chain(MAX_NESTING)), "{suffix}");
        // Parentheses do not reset the count.
        assert!(is_too_deep(&format!("({}){}", chain(600), suffix.repeat(600))), "{suffix}");
    }
    assert!(is_too_deep(&format!("({}", "select * from (".repeat(5000))));
}

/// Backtracking at each level would take 2^100 steps.
#[test]
fn nested_constructs_do_not_backtrack() {
    for (prefix, suffix) in RECURSIVE_CONSTRUCTS {
        let parse_nested =
            |operand| parse_expression(&format!("{}{operand}{}", prefix.repeat(100), suffix.repeat(100)));
        parse_nested("1").unwrap();
        assert!(parse_nested("1 + from").unwrap_err().message.contains("near 'from'"), "{prefix}");
    }
    assert!(parse_expression(&"a.f(".repeat(100)).is_err());
}

#[test]
fn mutated_statements_never_panic() {
    let statements = [
        "with c as ( select a , sum ( b ) over ( order by a rows 1 preceding ) from t ) select * from c lateral view explode ( x ) e as y",
        "create table t ( a map < string , struct < b : int > > comment 'é' ) partitioned by ( p date ) stored as orc",
        "from t tablesample ( 10m ) insert overwrite table u partition ( p = -1.5 ) select _utf8 0xC3A9 , '\\u00e9' , `a``b`",
        "alter table t drop if exists partition ( p < date '2020-01-01' ) , partition ( q = 1L ) purge",
        "select case a when - 1 then f ( distinct t . * ) end , a [ 0 ] . b not between 1 and 2 , floor ( a to day ) is null",
    ];
    let words: Vec<_> = statements.iter().flat_map(|sql| sql.split(' ')).chain(["'", "`", "/*", "\\", "é"]).collect();
    let mut rng = StdRng::seed_from_u64(1);
    for sql in statements {
        parse(sql).unwrap();
        for _ in 0..2000 {
            let mut mutated: Vec<_> = sql.split(' ').collect();
            for _ in 0..rng.random_range(1..4) {
                let index = rng.random_range(0..mutated.len());
                mutated[index] = words.choose(&mut rng).unwrap();
            }
            mutated.truncate(rng.random_range(1..=mutated.len()));
            let mutated = mutated.join(if rng.random() { " " } else { "" });
            if let Err(error) = parse(&mutated) {
                assert!(mutated.is_char_boundary(error.offset), "{mutated}");
            }
        }
    }
}
