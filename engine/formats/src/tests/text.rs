//! Text as people save it, with the values that Hive reads from it.

use skep_types::{TimeZone, text};

use super::*;

pub fn read_rows(name: &str, properties: &[(&str, &str)], fields: &str, contents: &[u8]) -> Vec<String> {
    let columns = columns(fields);
    let format = format(name, properties, &columns, &Options::default());
    let batches = read(&format, &source_of("file", contents), 3, &all_columns(&columns)).unwrap();
    let batch = concat_batches(&arrow_schema(&columns), &batches).unwrap();
    let row = |row: usize| {
        let cell = |(array, column): (&ArrayRef, &Column)| {
            let mut cell = Vec::new();
            if array.is_valid(row) {
                text::create_writer(array, &column.ty, TimeZone::UTC)(row, &mut cell)
            } else {
                cell.extend(b"NULL")
            }
            String::from_utf8(cell).unwrap()
        };
        batch.columns().iter().zip(&columns).map(cell).collect::<Vec<_>>().join("|")
    };
    (0..batch.num_rows()).map(row).collect()
}

const COMMAS: (&str, &str) = ("field.delim", ",");

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    for contents in ["1,a\n2,b\n", "1,a\r\n2,b\r\n", "1,a\r2,b\r", "\u{feff}1,a\n2,b"] {
        assert_eq!(read_rows("TEXTFILE", &[COMMAS], "n:int,s:string", contents.as_bytes()), ["1|a", "2|b"]);
        let framed = format!("{}\r\nend", contents.trim_end().replace("1,a", "n,s\r\n1,a"));
        let properties = [COMMAS, ("skip.header.line.count", "1"), ("skip.footer.line.count", "1")];
        assert_eq!(read_rows("TEXTFILE", &properties, "n:int,s:string", framed.as_bytes()), ["1|a", "2|b"]);
    }
}

#[test]
fn a_line_that_straddles_blocks_is_read_once() {
    let block = 1 << 20;
    for first in [block - 2, block - 1, block, 2 * block + 5] {
        for extension in ["\n", "\r\n"] {
            let contents = format!("1,{}{extension}2{extension}{extension}3", "x".repeat(first - 2));
            assert_eq!(read_rows("TEXTFILE", &[COMMAS], "n:int", contents.as_bytes()), ["1", "2", "NULL", "3"]);
        }
    }
}

#[test]
fn odd_cells_are_read_as_hive_reads_them() {
    assert_eq!(
        read_rows("TEXTFILE", &[COMMAS], "n:int,s:string", b"x,\\N\n1.9\n,,extra\n"),
        ["NULL|NULL", "1|NULL", "NULL|"]
    );
    let escaped = [COMMAS, ("escape.delim", "\\")];
    assert_eq!(read_rows("TEXTFILE", &escaped, "a:string,b:string", b"x\\,y\\\\,z\\n\n"), ["x,y\\|z\n"]);
    let rest = [COMMAS, ("serialization.last.column.takes.rest", "true")];
    assert_eq!(read_rows("TEXTFILE", &rest, "a:string,b:string", b"a,b,c\n"), ["a|b,c"]);
    assert_eq!(
        read_rows("TEXTFILE", &[], "m:map<int,string>", b"1\x03a\x021\x03b\x02x\x03c\x022\n"),
        [r#"{1:"a",2:null}"#]
    );
    assert_eq!(
        read_rows("TEXTFILE", &[("serialization.encoding", "GBK")], "s:string", b"\xd6\xd0\xce\xc4\n"),
        ["中文"]
    );
    let formats = [("timestamp.formats", "yyyy-MM-dd'T'HH:mm:ss,dd/MMM/yyyy,millis")];
    assert_eq!(
        read_rows("TEXTFILE", &formats, "t:timestamp", b"2020-01-02T03:04:05\n02/Jan/2020\n1500\n"),
        ["2020-01-02 03:04:05", "2020-01-02 00:00:00", "1970-01-01 00:00:01.5"]
    );
}

#[test]
fn quoted_json_and_matched_lines_are_read() {
    let csv = b"\"a,b\",\"say \"\"hi\"\"\"\nx,\n\n";
    assert_eq!(
        read_rows("TEXTFILE OpenCSVSerde", &[], "a:string,b:string", csv),
        ["a,b|say \"hi\"", "x|", "NULL|NULL"]
    );
    let json = br#"{"N": 1, "other": [], "m": {"2": "\u00e9"}, "s": null}"#;
    assert_eq!(read_rows("JSONFILE", &[], "s:string,n:int,m:map<int,string>", json), [r#"NULL|1|{2:"é"}"#]);
    let regex = [("input.regex", r"(\w+) \[(\d+)\]")];
    assert_eq!(read_rows("TEXTFILE RegexSerDe", &regex, "s:string,n:int", b"a [1]\na [1] b\n"), ["a|1", "NULL|NULL"]);
}

#[test]
fn files_that_plainly_do_not_fit_are_refused() {
    let format = format("TEXTFILE", &[COMMAS], &columns("id:int,name:string"), &Options::default());
    let get_error =
        |contents: &[u8]| format.validate_file(&source_of("file", contents)).err().map(|error| error.to_string());
    for (contents, words) in [
        (&b"1\tann\n2\tbob\n"[..], "FIELDS TERMINATED BY '\\t'"),
        (b"1;ann\r\n2;bob\r\n", "separated by"),
        (b"1|ann|\n2|bob|\n", "separated by"),
        (b"1\tann\n2\tbob, jr\n3\tcy\n", "separated by"),
        (b"\"1\",\"ann\"\n\"2\",\"bob\"\n", "OpenCSVSerde"),
        (b"\xff\xfe1\0,\0a\0", "UTF-16"),
        (b"\xef\xbb\xbf\"ID\",\"Name\"\r\n1,ann\r\n", "skip.header.line.count"),
        (b"Sales report\n\nid,name\n1,ann\n", "'skip.header.line.count'='3'"),
        (b"name,id\nann,1\n", "another order"),
        (b"1,ann\n2,\"Doe, Bob\"\n", "inside quotes"),
        (b"$1,ann\n\\N,cy\n$2,bob\n", "such as '$1'"),
        (b"PAR1\x15\x04", "STORED AS PARQUET"),
        (b"\x1f\x8b\x08\0", "extension .gz"),
    ] {
        assert!(get_error(contents).is_some_and(|message| message.contains(words)), "{words}");
    }
    for contents in ["", "1,ann\nbad line\n", "1\n2\n", "ORC,x\n", "$1,\"a\"\n2,5\" nail,x\n"] {
        assert_eq!(get_error(contents.as_bytes()), None);
    }
}

#[test]
fn a_skipped_header_and_the_spelling_of_dates_are_checked() {
    let properties = [COMMAS, ("skip.header.line.count", "1")];
    let format = format("TEXTFILE", &properties, &columns("id:int,day:date"), &Options::default());
    let get_error = |contents: &str| {
        format.validate_file(&source_of("file", contents.as_bytes())).err().map(|error| error.to_string())
    };
    assert_eq!(get_error("id,day\n1,2024-01-15\n2,n/a\n"), None);
    assert!(get_error("day,id\n2024-01-15,1\n").unwrap().contains("another order: day, id"));
    assert!(get_error("sep=,\nid,day\n1,2024-01-15\n").unwrap().contains("'skip.header.line.count'='2'"));
    assert!(get_error("id,day\n1,15/01/2024\n2,\n3,29/02/2024\n").unwrap().contains("such as '15/01/2024'"));
}
