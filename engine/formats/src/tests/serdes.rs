//! The rules of each text SerDe. Expected values follow the sources of Hive 3.1, opencsv 2.3, Joda-Time and OpenX's SerDe.

use super::text::read_rows;
use super::*;

const OPENX: &str = "TEXTFILE org.openx.data.jsonserde.JsonSerDe";
const OPEN_CSV: &str = "TEXTFILE OpenCSVSerde";
const REGEX: &str = "TEXTFILE RegexSerDe";
const CONTRIB_REGEX: &str = "TEXTFILE org.apache.hadoop.hive.contrib.serde2.RegexSerDe";

type Properties<'a> = &'a [(&'a str, &'a str)];

fn create_format(name: &str, properties: Properties, fields: &str) -> Arc<dyn Format> {
    format(name, properties, &columns(fields), &Options::default())
}

#[track_caller]
fn assert_read(name: &str, properties: Properties, fields: &str, contents: &str, expected: &[&str]) {
    assert_eq!(read_rows(name, properties, fields, contents.as_bytes()), expected);
}

#[track_caller]
fn assert_rejected(format: &Arc<dyn Format>, contents: &str, expected: &str) {
    let error = format.validate_file(&source_of("file", contents.as_bytes())).unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
}

fn create_string_batch(fields: &str, values: &[Vec<String>]) -> RecordBatch {
    let arrays = values.iter().map(|column| Arc::new(StringViewArray::from_iter_values(column)) as ArrayRef);
    RecordBatch::try_new(arrow_schema(&columns(fields)), arrays.collect()).unwrap()
}

#[test]
fn unknown_classes_are_rejected_by_full_name() {
    let open_with =
        |descriptor: Descriptor| open(&descriptor, &columns("a:int"), &Options::default()).err().unwrap().message;
    for name in ["TEXTFILE", "ORC"] {
        let message = open_with(Descriptor { serde: "com.example.JsonSerDe".into(), ..stored_as(name).unwrap() });
        assert!(message.contains("SerDe com.example.JsonSerDe"), "{message}");
    }
    let descriptor =
        Descriptor { input_format: "com.example.TextInputFormat".into(), ..stored_as("TEXTFILE").unwrap() };
    assert!(open_with(descriptor).contains("input format com.example.TextInputFormat"));
    assert!(validate_output_format("com.example.TextOutputFormat").is_err());
}

#[test]
fn hive_json_converts_values_as_jackson_does() {
    let lines = "{\"n\":2.5e3,\"b\":\"TRUE\"},\n\n  \n{\"n\":-7.9,\"b\":1}\n{\"_col0\":4,\"n2\":5}";
    assert_read("JSONFILE", &[], "n:int,b:boolean", lines, &["2500|true", "-7|false", "4|NULL"]);
    assert_read("JSONFILE", &[], "s:string", r#"{"s":"\udc00\t\ud83d\ude00\ud83d\u0041"}"#, &["?\t😀?A"]);
    assert_read("JSONFILE", &[], "m:map<string,int>", r#"{"m":{"K":1,"a":2,"K":3}}"#, &[r#"{"K":3,"a":2}"#]);
    assert_read(
        "JSONFILE",
        &[],
        "y:binary",
        "{\"y\":\"aGk=\"}\n{\"y\":\"two words\"}\n{\"y\":true}",
        &["hi", "two words", "true"],
    );
    assert_read("JSONFILE", &[("json.binary.format", "rawstring")], "y:binary", r#"{"y":"abcd"}"#, &["abcd"]);
    let times = "{\"t\":\"2024-03-01T10:00:00Z\"}\n{\"t\":\"2024-03-01T10:00:00.25+05:30\"}";
    assert_read("JSONFILE", &[], "t:timestamp", times, &["2024-03-01 10:00:00", "2024-03-01 04:30:00.25"]);
    assert_read("JSONFILE", &[("mapping.a", "x")], "a:int", "{\"a\":1,\"x\":2}\n{\"x\":3}", &["1", "3"]);
}

#[test]
fn openx_json_accepts_lenient_syntax() {
    let lines = "{n=0x1F; 's'=>'it\\'s',} trailing\n{N: 2, s: two words }\n[3, x]\nnot json";
    assert_read(OPENX, &[], "n:int,s:string", lines, &["31|it's", "2|two words", "3|x", "NULL|NULL"]);
    let arrays = "{a:[1,,NULL;2,]}\n{a:5}\n{a:''}";
    assert_read(OPENX, &[], "a:array<int>", arrays, &["[1,null,null,2]", "[5]", "NULL"]);
    let malformed = "{n:1,other:{k:1,K:2}}\n{n:2,s:'\\x'}\n{n:3\n{n:4}";
    assert_read(OPENX, &[("ignore.malformed.json", "true")], "n:int", malformed, &["NULL", "NULL", "NULL", "4"]);
    assert_rejected(&create_format(OPENX, &[], "n:int"), malformed, "duplicate key K");
}

#[test]
fn openx_json_applies_its_properties_at_every_level() {
    let properties = [("mapping.src", "From"), ("mapping.copy", "id"), ("dots.in.keys", "true")];
    let line = r#"{"ID":1,"r":{"FROM":"x","geo.lat":2}}"#;
    let fields = "id:int,copy:int,r:struct<src:string,geo_lat:int>";
    assert_read(OPENX, &properties, fields, line, &[r#"1|1|{"src":"x","geo_lat":2}"#]);
    let line = r#"{"m":{"b":1,"A":2},"N":3}"#;
    assert_read(OPENX, &[], "m:map<string,int>,n:int", line, &[r#"{"a":2,"b":1}|3"#]);
    assert_read(OPENX, &[("case.insensitive", "false")], "m:map<string,int>,n:int", line, &[r#"{"A":2,"b":1}|NULL"#]);
}

#[test]
fn openx_json_converts_values() {
    let line = r#"{"s": {"B": [1, TRUE, null], "a": "</"}}"#;
    assert_read(OPENX, &[], "s:string", line, &[r#"{"a":"<\/","b":["1",true,"null"]}"#]);
    let lines = "{t:86400,d:'2024-02-29T01:00:00Z'}\n{t:1.5}\n{t:1000000000001}\n{t:'2024-01-01T00:00:00-0800'}";
    let expected = [
        "1970-01-02 00:00:00|2024-02-29",
        "1970-01-01 00:00:01.5|NULL",
        "2001-09-09 01:46:40.001|NULL",
        "2024-01-01 08:00:00|NULL",
    ];
    assert_read(OPENX, &[], "t:timestamp,d:date", lines, &expected);
    let unions = "{u:1}\n{u:[2]}\n{u:1.5}";
    assert_read(OPENX, &[], "u:uniontype<int,array<int>,string>", unions, &["{0:1}", "{1:[2]}", r#"{2:"1.5"}"#]);
    assert_read(OPENX, &[], "r:struct<a:int>", "{r:''}\n{r:[]}\n{r:[7]}", &["NULL", r#"{"a":null}"#, r#"{"a":7}"#]);
}

#[test]
fn json_dialects_agree_on_standard_json_and_survive_mutations() {
    let mut rng = StdRng::seed_from_u64(11);
    let line = r#"{"s":"a\"\u00e9\\","l":[[1],[]],"r":{"x":-1.5e3,"skip":{"y":[true,null]}}}"#;
    let fields = "s:string,l:array<array<int>>,r:struct<x:double>";
    assert_eq!(read_rows(OPENX, &[], fields, line.as_bytes()), read_rows("JSONFILE", &[], fields, line.as_bytes()));
    let mut lines = Vec::new();
    for _ in 0..3000 {
        let mut mutated = line.as_bytes().to_vec();
        (0..2).for_each(|_| *mutated.choose_mut(&mut rng).unwrap() = *b"{}[]\"'\\:,=u 1".choose(&mut rng).unwrap());
        lines.extend(mutated.into_iter().chain(*b"\n"));
    }
    for name in [OPENX, "JSONFILE"] {
        assert_eq!(read_rows(name, &[("ignore.malformed.json", "true")], fields, &lines).len(), 3000);
    }
}

#[test]
fn open_csv_follows_its_properties() {
    let fields = "a:string,b:string";
    let disabled = [("quoteChar", "\0"), ("escapeChar", "\0")];
    assert_read(OPEN_CSV, &disabled, fields, r#"3" pipe,D:\new"#, &[r#"3" pipe|D:\new"#]);
    assert_read(OPEN_CSV, &[("escapeChar", "\0")], fields, r#""a\","b""c""#, &[r#"a\|b"c"#]);
    assert_read(OPEN_CSV, &[("separatorChar", "§"), ("quoteChar", "þ")], fields, "þa§©þ§é", &["a§©|é"]);
    assert_read(OPEN_CSV, &[], fields, "éé\"x\",y\nabc,  \"d\"\na,\"open", &["ééx|y", "abc|d", "a|NULL"]);
}

#[test]
fn open_csv_reads_what_it_writes() {
    let mut rng = StdRng::seed_from_u64(12);
    let alphabet = ['a', ' ', ',', '"', '\'', '\\', '§', '©', '~'];
    let mut create_value = || (0..rng.random_range(1..6)).map(|_| alphabet.choose(&mut rng).unwrap()).collect();
    let values = [(); 2].map(|()| (0..2000).map(|_| create_value()).collect());
    let batch = create_string_batch("a:string,b:string", &values);
    let property_sets: [Properties; 4] =
        [&[], &[("escapeChar", "\0")], &[("quoteChar", "'"), ("escapeChar", "~")], &[("separatorChar", "§")]];
    for properties in property_sets {
        let format = create_format(OPEN_CSV, properties, "a:string,b:string");
        let batches = read(&format, &write(&format, &batch), 1, &ReadRequest::for_columns(vec![0, 1])).unwrap();
        assert_rows(&batches, &batch, &format!("{properties:?}"));
    }
    let writer = create_format(OPEN_CSV, &[], "a:string").create_writer(tempfile::tempfile().unwrap()).unwrap();
    let error = writer
        .create_thread_writer()
        .unwrap()
        .write(&create_string_batch("a:string", &[vec!["x\ny".into()]]))
        .unwrap_err();
    assert!(error.message.contains("column a: it contains a line break"), "{error}");
}

#[test]
fn regex_groups_are_converted_as_java_converts_them() {
    let regex = [("input.regex", r"(\S+)(?: (\S+))?")];
    let lines = "+5 TRUE\n2.0 yes\n7\na b c";
    assert_read(REGEX, &regex, "n:int,b:boolean", lines, &["5|true", "NULL|false", "7|false", "NULL|NULL"]);
    assert_read(CONTRIB_REGEX, &regex, "a:string,b:string,c:string", "x y", &["x|y|NULL"]);
    assert_read(CONTRIB_REGEX, &regex, "a:string", "x y", &["x"]);
    assert_rejected(&create_format(REGEX, &regex, "a:string"), "x y", "2 groups");

    let format = create_format(CONTRIB_REGEX, &[("output.format.string", "%2$s 5%% %-3s|%4.2s")], "a:string,b:string");
    let source = write(&format, &create_string_batch("a:string,b:string", &[vec!["x".into()], vec!["yes".into()]]));
    assert_eq!(source.read(0..source.size()).unwrap(), "yes 5% x  |  ye\n");
}

#[test]
fn timestamp_formats_follow_joda_time() {
    for (pattern, value, expected) in [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSSSSSSS", "2011-01-01T01:01:01.123456789", "2011-01-01 01:01:01.123"),
        ("yyyyMMddHHmmssSSS", "202402291213145", "2024-02-29 12:13:14.5"),
        ("dd/MMM/yyyy:HH:mm:ss Z", "10/OCT/2000:13:55:36 -0700", "2000-10-10 20:55:36"),
        ("EEE\\, d MMMM yy h:mm a z", "Tue, 4 July 23 12:05 AM EDT", "2023-07-04 04:05:00"),
        ("yyyy.DDD kk ZZZ", "2024.060 24 Asia/Tokyo", "2024-02-28 15:00:00"),
        ("MM/dd/yy", "01/02/1930", "1930-01-02 00:00:00"),
        ("HH 'o''clock'", "07 o'clock", "1970-01-01 07:00:00"),
        ("yyyy-MM-dd HH", "2024-01-02  03", "NULL"),
        ("yyyy-dd-MM,yyyy-MM-dd", "2024-01-13", "NULL"),
        ("millis", "2024-01-02 03:04:05.000006", "2024-01-02 03:04:05.000006"),
    ] {
        assert_read("TEXTFILE", &[("timestamp.formats", pattern)], "t:timestamp", value, &[expected]);
    }
}

#[test]
fn load_rejects_files_that_would_lose_values() {
    let json = create_format("JSONFILE", &[], "id:int,day:date");
    assert_rejected(&json, "{\"key\":1,\"date\":\"2024-01-01\"}", "none of its columns (key, date)");
    assert_rejected(&json, "{\"id\":1,\"day\":\"01/02/2024\"}", "such as '01/02/2024'");
    assert_rejected(&json, "{\"id\":1}\n\n{\"id\":2}{\"id\":3}", "line 3: it has several JSON objects");
    assert_rejected(&json, &("{\"id\":1}\n".repeat(150_000) + "{\"id\":"), "line 150001");
    json.validate_file(&source_of("file", b"{\"id\":null}\n\n{}\n")).unwrap();
    assert_rejected(&create_format(OPENX, &[], "id:int"), "id\n1\n", "no line is a JSON object");
    assert_rejected(
        &create_format(REGEX, &[("input.regex", r"(d+)")], "id:int"),
        "1\n2\n",
        "no line matches input.regex",
    );

    let multiline = "1,\"a\"\n".repeat(200_000) + "2,\"first\n\nlast\"\n";
    for format in [
        create_format(OPEN_CSV, &[], "id:string,note:string"),
        create_format("TEXTFILE", &[("field.delim", ",")], "id:int,note:string"),
    ] {
        assert_rejected(&format, &multiline, "line 200001 has a quoted field that does not end");
    }
}

#[test]
fn load_rejects_binary_files_without_a_matching_column() {
    let batch = random_batch(&columns("city:string,tags:array<int>"), 5, 13);
    for name in ["PARQUET", "ORC", "AVRO"] {
        let source = write(&create_format(name, &[], "city:string,tags:array<int>"), &batch);
        create_format(name, &[], "id:int,city:string").validate_file(&source).unwrap();
        let error = create_format(name, &[], "names:array<string>,id:int").validate_file(&source).unwrap_err();
        assert!(error.message.contains("none of its columns (city, tags)"), "{name}: {error}");
    }
}

#[test]
fn load_warns_about_irregular_lines() {
    let format = create_format("TEXTFILE", &[("field.delim", ",")], "id:int,name:string");
    let find_warnings = |contents: &[u8]| format.find_load_warnings(&source_of("file", contents)).unwrap();
    assert_eq!(find_warnings(b"1,ann\n\\N,\n3,cy,\n"), [""; 0]);
    for (contents, expected) in [
        (&b"1,a\n\n"[..], "Line 2 has no values"),
        (b"1,a\n2\n", "Line 2 has fewer fields"),
        (b"1,a,b\n", "Line 1 has more fields"),
        (b"1, a\n", "white space"),
        (b"1,\"a\"\n", "quotes"),
        (b"1,Zo\xeb\n", "not UTF-8"),
        (b"1,Zoe\xcc\x88\n", "combining accent"),
        (b"1,a\nn/a,b\n", "1 value of column id (int) is malformed, and is read as NULL: 'n/a' in file"),
    ] {
        assert!(matches!(&find_warnings(contents)[..], [warning] if warning.contains(expected)), "{expected}");
    }
}

#[test]
fn scans_report_malformed_values_and_lines_from_the_cache_too() {
    let format = create_format(REGEX, &[("input.regex", r"(\w+) (\w+)")], "name:string,n:int");
    let (source, cache) = (source_of("log", b"a 1\nb x\n???\nc y\n"), Arc::new(ColumnCache::new(1 << 20)));
    for _ in 0..2 {
        let request = ReadRequest { cache: Some(cache.clone()), ..ReadRequest::for_columns(vec![0, 1]) };
        read(&format, &source, 1, &request).unwrap();
        let expected = [
            "1 line does not match the table's SerDe, so values are missing: '???' in log",
            "2 values of column n (int) are malformed, and are read as NULL: 'x' in log",
        ];
        assert_eq!(request.malformed.lock().format_warnings(), expected);
    }
}
