// The subset of HiveServer2's protocol, TCLIService, that Skep and its client use.
// Run `server/wire/generate` after changing this file.
//
// Only field IDs and types appear in an encoded message, so the names are Skep's own, and methods whose requests or
// responses have the same layout share a struct. Decoders skip the fields that are not declared here.
// There is no `service`, because the generated processor is blocking: `MessageHeader` encodes calls and replies.
// The protocol's unions are declared as structs of optional fields, which have the same encoding, because the
// generated decoder of a `union` panics on an unknown variant.

/** V6 introduced columnar results. */
enum ProtocolVersion { V6 = 5, V10 = 9 }

enum StatusCode { SUCCESS = 0, SUCCESS_WITH_INFO = 1, ERROR = 3 }

enum OperationState { INITIALIZED = 0, RUNNING = 1, FINISHED = 2, CANCELED = 3, ERROR = 5, PENDING = 7, TIMED_OUT = 8 }

enum OperationKind {
  EXECUTE_STATEMENT = 0, GET_TYPE_INFO = 1, GET_CATALOGS = 2, GET_SCHEMAS = 3, GET_TABLES = 4, GET_TABLE_TYPES = 5,
  GET_COLUMNS = 6, GET_FUNCTIONS = 7, UNKNOWN = 8
}

enum InfoKind {
  SERVER_NAME = 13, DBMS_NAME = 17, DBMS_VERSION = 18, MAX_COLUMN_NAME_LENGTH = 30, MAX_SCHEMA_NAME_LENGTH = 32,
  MAX_TABLE_NAME_LENGTH = 35, KEYWORDS = 10006
}

enum ProgressStatus { IN_PROGRESS = 0 }

enum FetchOrientation { NEXT = 0, FIRST = 4 }

const i16 FETCH_KIND_ROWS = 0
const i16 FETCH_KIND_LOG = 1

struct Status {
  1: required StatusCode code
  3: optional string sql_state
  4: optional i32 error_code
  5: optional string message
}

/** The response of CloseSession, SetClientInfo, CancelOperation and CloseOperation. */
struct StatusResponse { 1: required Status status }

struct HandleId {
  1: required binary guid
  2: required binary secret
}

// Sessions

struct SessionHandle { 1: required HandleId id }

struct OpenSessionRequest {
  1: required ProtocolVersion protocol
  2: optional string user
  3: optional string password
  4: optional map<string, string> configuration
}

struct OpenSessionResponse {
  1: required Status status
  2: required ProtocolVersion protocol
  3: optional SessionHandle session
  4: optional map<string, string> configuration
}

/** The request of CloseSession and SetClientInfo. */
struct SessionRequest { 1: required SessionHandle session }

struct InfoRequest {
  1: required SessionHandle session
  2: required InfoKind kind
}

/** A union. */
struct InfoValue {
  1: optional string text
  6: optional i64 length
}

struct InfoResponse {
  1: required Status status
  2: required InfoValue value
}

// Operations

struct OperationHandle {
  1: required HandleId id
  2: required OperationKind kind
  3: required bool has_result_set
  4: optional double modified_rows
}

struct ExecuteRequest {
  1: required SessionHandle session
  2: required string statement
  3: optional map<string, string> overlay
  4: optional bool run_async
  5: optional i64 timeout_seconds
}

/** The request of GetTypeInfo, GetCatalogs, GetSchemas, GetTables, GetTableTypes, GetFunctions and GetPrimaryKeys. */
struct MetadataRequest {
  1: required SessionHandle session
  3: optional string schema
  /** The name of a table or function. */
  4: optional string name
  5: optional list<string> table_types
}

struct ColumnsRequest {
  1: required SessionHandle session
  3: optional string schema
  4: optional string table
  5: optional string column
}

struct CrossReferenceRequest {
  1: required SessionHandle session
  3: optional string parent_schema
  4: optional string parent_table
  6: optional string foreign_schema
  7: optional string foreign_table
}

/** The response of ExecuteStatement and the metadata methods. */
struct OperationResponse {
  1: required Status status
  2: optional OperationHandle operation
}

/** The request of CancelOperation, CloseOperation, GetResultSetMetadata and GetQueryId. */
struct OperationRequest { 1: required OperationHandle operation }

struct QueryIdResponse { 1: required string id }

struct OperationStatusRequest {
  1: required OperationHandle operation
  2: optional bool include_progress
}

struct Progress {
  1: required list<string> headers
  2: required list<list<string>> rows
  3: required double fraction
  4: required ProgressStatus status
  5: required string summary
  6: required i64 started_millis
}

struct OperationStatusResponse {
  1: required Status status
  2: optional OperationState state
  3: optional string sql_state
  4: optional i32 error_code
  5: optional string message
  7: optional i64 started_millis
  8: optional i64 completed_millis
  9: optional bool has_result_set
  10: optional Progress progress
  11: optional i64 modified_rows
}

// Result schemas

/** A union. */
struct Qualifier { 1: optional i32 number }

struct Qualifiers { 1: required map<string, Qualifier> values }

struct PrimitiveType {
  /** An index into `TYPE_NAMES`. */
  1: required i32 id
  2: optional Qualifiers qualifiers
}

/** A union. Hive describes nested types as primitive ones too. */
struct TypeEntry { 1: optional PrimitiveType primitive }

struct TypeDescription { 1: required list<TypeEntry> entries }

struct ColumnDescription {
  1: required string name
  2: required TypeDescription data_type
  /** Starts at 1. */
  3: required i32 position
}

struct Schema { 1: required list<ColumnDescription> columns }

struct SchemaResponse {
  1: required Status status
  2: optional Schema schema
}

// Result rows

struct BoolColumn { 1: required list<bool> values, 2: required binary nulls }
struct ByteColumn { 1: required list<i8> values, 2: required binary nulls }
struct ShortColumn { 1: required list<i16> values, 2: required binary nulls }
struct IntColumn { 1: required list<i32> values, 2: required binary nulls }
struct LongColumn { 1: required list<i64> values, 2: required binary nulls }
struct DoubleColumn { 1: required list<double> values, 2: required binary nulls }
struct BinaryColumn { 1: required list<binary> values, 2: required binary nulls }

/**
 * A union. `values` has a placeholder for each NULL. `nulls` has one bit for each row, least significant first, which
 * is set for NULL; its trailing zero bytes may be omitted.
 */
struct Column {
  1: optional BoolColumn bools
  2: optional ByteColumn bytes
  3: optional ShortColumn shorts
  4: optional IntColumn ints
  5: optional LongColumn longs
  6: optional DoubleColumn doubles
  /** Decoded as bytes, because a table's files can contain invalid UTF-8. */
  7: optional BinaryColumn strings
  8: optional BinaryColumn binaries
}

/** The row format of protocols before V6, which Skep does not support. */
struct Row {}

struct RowSet {
  1: required i64 start_offset
  2: required list<Row> rows
  3: optional list<Column> columns
}

struct FetchRequest {
  1: required OperationHandle operation
  2: required FetchOrientation orientation
  3: required i64 max_rows
  /** `FETCH_KIND_ROWS`, which is the default, or `FETCH_KIND_LOG`. */
  4: optional i16 kind
}

struct FetchResponse {
  1: required Status status
  2: optional bool has_more_rows
  3: optional RowSet rows
}
