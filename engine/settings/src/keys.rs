//! Every known setting, under Hive's or Hadoop's own key. `docs/settings.md` is generated from this table.

use super::Kind::{Codec, Duration, Flag, Integer, Mode, OneOf, Size, Text, Zone};
use super::{Scope, Setting};

macro_rules! settings {
    ($($scope:ident $name:ident: $key:literal $(| $alias:literal)*, $kind:expr, $default:literal, $effect:literal;)*) => {
        $(pub const $name: Setting = Setting {
            key: $key,
            aliases: &[$($alias),*],
            kind: $kind,
            default: $default,
            scope: Scope::$scope,
            effect: $effect,
        };)*
        pub const ALL: &[&Setting] = &[$(&$name),*];
    };
}

settings! {
    Server DEFAULT_FS: "fs.defaultFS" | "fs.default.name", Text, "file:///",
        "The store of paths without a scheme, such as `s3a://bucket`. With `file:///` they are in the data directory.";
    Server WORK_DIRS: "skep.storage.work.dirs", Text, "",
        "For each store, the directory that holds its staged files and its trash, as URIs separated by commas.";
    Server SETTLING_TIME: "skep.storage.settling.time", Duration, "5s",
        "How long a rollback first waits for a store to finish the requests that were in progress.";
    Server WAREHOUSE_DIR: "hive.metastore.warehouse.dir", Text, "/user/hive/warehouse",
        "The directory of managed tables.";
    Server TRASH_MINUTES: "fs.trash.interval", Integer, "1440",
        "For how many minutes dropped and overwritten files can be restored.";
    Server RESTRICTED: "hive.conf.restricted.list", Text, "",
        "The keys, or key prefixes, that SET cannot change, separated by commas.";
    Server HIDDEN: "hive.conf.hidden.list", Text, "",
        "The keys, or key prefixes, whose values users cannot see, besides those that are named like secrets.";
    Session FETCH_SIZE: "hive.server2.thrift.resultset.default.fetch.size", Integer, "10000",
        "The number of rows that JDBC asks for at a time.";
    Session QUERY_TIMEOUT: "hive.query.timeout.seconds", Duration, "0s",
        "Cancels a statement that runs longer; 0 never does.";

    Session SUBSTITUTE: "hive.variable.substitute", Flag, "true",
        "Replaces `${…}` in statements.";
    Session TIME_ZONE: "hive.local.time.zone", Zone, "LOCAL",
        "The session's time zone; LOCAL is the server's.";
    Session UNIQUE_COLUMN_NAMES: "hive.resultset.use.unique.column.names", Flag, "true",
        "Names the columns of `SELECT *` as `table.column`.";
    Session QUOTED_IDENTIFIERS: "hive.support.quoted.identifiers", OneOf(&["column", "none", "standard"]), "column",
        "With `none`, a name in backticks in the select list is a regular expression over column names.";
    Session GROUP_BY_POSITION: "hive.groupby.position.alias" | "hive.groupby.orderby.position.alias", Flag, "false",
        "`GROUP BY 1` means the first select item. When off, it still does where a constant key would be an error.";
    Session ORDER_BY_POSITION: "hive.orderby.position.alias", Flag, "true",
        "`ORDER BY 1` means the first select item.";
    Session NULLS_LAST: "hive.default.nulls.last", Flag, "false",
        "NULL sorts as the largest value, as in Hive 4, where a sort key has no NULLS FIRST or NULLS LAST.";
    Session DECODE_PARTITION_NAME: "hive.decode.partition.name", Flag, "false",
        "SHOW PARTITIONS shows values without their `%XX` escapes.";
    Session DDL_OUTPUT_FORMAT: "hive.ddl.output.format", OneOf(&["text"]), "text",
        "SHOW and DESCRIBE return rows. Hive's `json` is refused; the REST catalog returns JSON.";

    Session DEFAULT_FILE_FORMAT: "hive.default.fileformat",
        OneOf(&["TextFile", "SequenceFile", "RCfile", "ORC", "Parquet"]), "TextFile",
        "The format of a table created without STORED AS.";
    Session DEFAULT_MANAGED_FILE_FORMAT: "hive.default.fileformat.managed",
        OneOf(&["none", "TextFile", "SequenceFile", "RCfile", "ORC", "Parquet"]), "none",
        "The same for managed tables alone.";
    Session RCFILE_SERDE: "hive.default.rcfile.serde", Text,
        "org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe",
        "The SerDe of STORED AS RCFILE.";
    Session CHECK_FILE_FORMAT: "hive.fileformat.check", Flag, "true",
        "LOAD DATA refuses a file that plainly does not fit the table.";

    Session COMPRESS_OUTPUT: "hive.exec.compress.output", Flag, "false",
        "Compresses the text, SequenceFile, RCFile and Avro files that a statement writes.";
    Session OUTPUT_CODEC: "mapreduce.output.fileoutputformat.compress.codec" | "mapred.output.compression.codec", Codec,
        "org.apache.hadoop.io.compress.DefaultCodec",
        "The codec for compressed output.";
    Session OUTPUT_COMPRESSION_TYPE:
        "mapreduce.output.fileoutputformat.compress.type" | "mapred.output.compression.type",
        OneOf(&["NONE", "RECORD", "BLOCK"]), "RECORD",
        "What a SequenceFile compresses at a time.";
    Ignored HADOOP_COMPRESS_OUTPUT: "mapreduce.output.fileoutputformat.compress" | "mapred.output.compress", Flag, "false",
        "As in Hive, `hive.exec.compress.output` alone decides.";
    Session COMPRESS_INTERMEDIATE: "hive.exec.compress.intermediate", Flag, "false",
        "Compresses spill files, and the rows that workers exchange.";
    Session COMPRESS_MAP_OUTPUT: "mapreduce.map.output.compress" | "mapred.compress.map.output", Flag, "false",
        "Does the same.";
    Session MAP_OUTPUT_CODEC: "mapreduce.map.output.compress.codec" | "mapred.map.output.compression.codec", Codec,
        "org.apache.hadoop.io.compress.DefaultCodec",
        "Snappy, LZ4 and LZO give LZ4 for those, and the denser codecs Zstandard.";

    Session DYNAMIC_PARTITION: "hive.exec.dynamic.partition", Flag, "true",
        "Lets an insert take partition values from its rows.";
    Session DYNAMIC_PARTITION_MODE: "hive.exec.dynamic.partition.mode", Mode(&["strict", "nonstrict"]),
        "nonstrict",
        "With `strict`, an insert must give at least one partition value.";
    Session MAX_DYNAMIC_PARTITIONS: "hive.exec.max.dynamic.partitions", Integer, "1000",
        "The most partitions that one insert may write.";
    Session MAX_CREATED_FILES: "hive.exec.max.created.files", Integer, "100000",
        "The most files that one insert may write.";
    Session ERROR_ON_EMPTY_PARTITION: "hive.error.on.empty.partition", Flag, "false",
        "Fails a dynamic-partition insert that has no rows.";
    Session DEFAULT_PARTITION_NAME: "hive.exec.default.partition.name", Text, "__HIVE_DEFAULT_PARTITION__",
        "The partition of rows whose partition value is NULL or empty.";
    Session REDUCERS: "mapreduce.job.reduces" | "mapred.reduce.tasks", Integer, "-1",
        "The number of files that DISTRIBUTE BY writes; -1 works it out from the input's size.";
    Session BYTES_PER_REDUCER: "hive.exec.reducers.bytes.per.reducer", Size, "256000000",
        "Input bytes for each file of DISTRIBUTE BY.";
    Session MAX_REDUCERS: "hive.exec.reducers.max", Integer, "1009",
        "The most files that DISTRIBUTE BY works out.";
    Session MERGE_MAP_FILES: "hive.merge.mapfiles", Flag, "true",
        "All cores fill one file for each partition. With this and the other merge switches off, each writes its own.";
    Session MERGE_REDUCE_FILES: "hive.merge.mapredfiles" | "hive.merge.tezfiles" | "hive.merge.sparkfiles", Flag, "false",
        "The same as `hive.merge.mapfiles`.";
    Session MERGE_SIZE: "hive.merge.size.per.task", Size, "256000000",
        "The size at which an insert or CONCATENATE starts another file.";
    Session SMALL_FILE_SIZE: "hive.merge.smallfiles.avgsize", Size, "16000000",
        "The size below which SHOW STORAGE counts a file as small.";
    Session ARCHIVE_ENABLED: "hive.archive.enabled", Flag, "false",
        "Allows ALTER TABLE … ARCHIVE.";
    Session HAR_PART_SIZE: "har.partfile.size", Size, "2147483648",
        "The size at which an archive starts another part file.";

    Session MAPRED_MODE: "hive.mapred.mode", Mode(&["strict", "nonstrict"]), "",
        "When set, turns all of the strict checks on or off.";
    Session STRICT_CARTESIAN: "hive.strict.checks.cartesian.product", Flag, "false",
        "Refuses a join without an equality between its sides.";
    Session STRICT_PARTITION_FILTER: "hive.strict.checks.no.partition.filter" | "hive.strict.checks.large.query", Flag,
        "false",
        "Refuses to read a partitioned table without a filter on a partition column.";
    Session STRICT_ORDER_BY: "hive.strict.checks.orderby.no.limit", Flag, "false",
        "Refuses ORDER BY without LIMIT.";
    Session STRICT_TYPES: "hive.strict.checks.type.safety", Flag, "false",
        "Refuses to compare a bigint with a string or a double.";

    Session AUTO_CONVERT_JOIN: "hive.auto.convert.join", Flag, "true",
        "Shares one hash table of a join's small side between all cores. When off, both sides are partitioned.";
    Session SMALL_TABLE_SIZE: "hive.mapjoin.smalltable.filesize" | "hive.smalltable.filesize", Size, "25000000",
        "The estimated size up to which a join's side counts as small. On one machine there is no limit unless this is set.";
    Session MAP_AGGREGATION: "hive.map.aggr", Flag, "true",
        "Aggregates on each core before rows are exchanged.";
    Session MAP_AGGREGATION_INTERVAL: "hive.groupby.mapaggr.checkinterval", Integer, "100000",
        "The number of rows after which a core stops aggregating early, if that has not reduced them.";
    Session DATAFUSION_OPERATORS: "skep.datafusion.operators",
        OneOf(&["none", "join", "aggregate", "sort", "window", "all"]), "none",
        "Replaces Skep's operators of this kind with DataFusion's, to check a result or measure a gain. The statement runs in the server, and RANGE frames follow the SQL standard where Hive does not.";
    Session SKEWED_GROUPS: "hive.groupby.skewindata", Flag, "false",
        "Never skips partial aggregation, so that a frequent key cannot load one core.";
    Session PARALLEL: "hive.exec.parallel", Flag, "true",
        "Runs the branches of a multi-insert at the same time.";
    Session PARALLEL_BRANCHES: "hive.exec.parallel.thread.number", Integer, "8",
        "The most branches that run at the same time.";
    Session MAX_SPLIT_SIZE: "mapreduce.input.fileinputformat.split.maxsize" | "mapred.max.split.size", Size, "256000000",
        "The most bytes of a file that one core takes at a time.";
    Session MIN_SPLIT_SIZE: "mapreduce.input.fileinputformat.split.minsize" | "mapred.min.split.size", Size, "1",
        "The fewest bytes that a file is cut into.";
    Session INPUT_FORMAT: "hive.input.format", Text, "org.apache.hadoop.hive.ql.io.CombineHiveInputFormat",
        "With CombineHiveInputFormat, small files count together when cores are allotted; otherwise each counts as a split.";
    Session FETCH_CONVERSION: "hive.fetch.task.conversion", OneOf(&["none", "minimal", "more"]), "more",
        "Unless `none`, a query that only filters and selects returns rows in the order of the files.";
    Session ANSWER_FROM_STATISTICS: "hive.compute.query.using.stats", Flag, "true",
        "Answers an unfiltered `count(*)` from the footers of ORC and Parquet files.";
    Session COLUMN_CACHE: "hive.llap.io.enabled", Flag, "true",
        "Keeps decoded columns in a quarter of the server's memory limit, for later queries on the same files.";
    Session LOCAL_MODE: "hive.exec.mode.local.auto", Flag, "true",
        "Keeps small statements in a server that has a cluster. When off, all that read a table's files go to the workers.";
    Session LOCAL_MODE_BYTES: "hive.exec.mode.local.auto.inputbytes.max", Size, "134217728",
        "The most bytes that a small statement reads.";
    Session LOCAL_MODE_FILES: "hive.exec.mode.local.auto.input.files.max", Integer, "4",
        "The most files that a small statement reads.";
    Session THREADS: "skep.query.threads", Integer, "0",
        "The most cores that one statement uses; 0 is all of them.";

    Ignored EXECUTION_ENGINE: "hive.execution.engine", OneOf(&["mr", "tez", "spark"]), "tez",
        "Skep has one engine.";
    Ignored VECTORIZED: "hive.vectorized.execution.enabled", Flag, "true",
        "Execution is always vectorised.";
    Ignored COST_BASED: "hive.cbo.enable", Flag, "true",
        "Joins are always ordered by cost.";
    Ignored PUSH_DOWN: "hive.optimize.ppd", Flag, "true",
        "Filters are always pushed down.";
    Ignored INDEX_FILTER: "hive.optimize.index.filter", Flag, "true",
        "File indexes are always used.";
    Ignored ENFORCE_BUCKETING: "hive.enforce.bucketing" | "hive.enforce.sorting", Flag, "true",
        "Inserts always follow the table's buckets and their order.";
    Ignored MAX_PARTITIONS_PER_NODE: "hive.exec.max.dynamic.partitions.pernode", Integer, "100",
        "Only the limit on the whole insert applies.";
    Ignored RECURSIVE_INPUT: "mapreduce.input.fileinputformat.input.dir.recursive" | "mapred.input.dir.recursive", Flag,
        "true",
        "Directories inside a table or partition are always read.";
    Ignored JVM_REUSE: "mapreduce.job.jvm.numtasks" | "mapred.job.reuse.jvm.num.tasks", Integer, "1",
        "There is no JVM.";
    Ignored MAP_SPECULATION: "mapreduce.map.speculative" | "mapred.map.tasks.speculative.execution", Flag, "true",
        "A task runs again only when its worker is lost.";
    Ignored REDUCE_SPECULATION: "mapreduce.reduce.speculative" | "mapred.reduce.tasks.speculative.execution"
        | "hive.mapred.reduce.tasks.speculative.execution", Flag, "true",
        "A task runs again only when its worker is lost.";
}
