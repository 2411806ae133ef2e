import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Drives Hive's JDBC driver at the URL given, with a query that never ends, and prints "ok" if all is as JDBC says. */
public class JdbcCheck {
    public static void main(String[] arguments) throws Exception {
        Class.forName("org.apache.hive.jdbc.HiveDriver");
        try (Connection connection = DriverManager.getConnection(arguments[0], "ada", "secret")) {
            Statement statement = connection.createStatement();
            statement.execute("create database shop");
            connection.setSchema("shop");
            statement.execute("create table city(id int, name varchar(9) comment 'its name', primary key (id) disable)");
            statement.execute("create table sale_2(city int, price decimal(7,2), at timestamp, tags array<string>,"
                + " constraint to_city foreign key (city) references city(id) disable) partitioned by (day date)");
            statement.execute("create view names as select name from city");
            checkMetadata(connection.getMetaData());
            checkPreparedStatement(connection);
            checkScrolling(connection);
            checkTimeoutAndCancel(connection, arguments[1]);
        }
        System.out.println("ok");
    }

    static void checkMetadata(DatabaseMetaData data) throws SQLException {
        assertEquals("Apache Hive 3", data.getDatabaseProductName() + " " + data.getDatabaseMajorVersion());
        assertEquals("[]", formatRows(data.getCatalogs(), "TABLE_CAT"));
        assertEquals("[default, shop]", formatRows(data.getSchemas(), "TABLE_SCHEM"));
        assertEquals("[TABLE, VIEW]", formatRows(data.getTableTypes(), "TABLE_TYPE"));
        assertEquals("[city TABLE, names VIEW, sale_2 TABLE]", formatRows(data.getTables(null, "sh_p", "%", null), "TABLE_NAME", "TABLE_TYPE"));
        assertEquals("[names]", formatRows(data.getTables(null, null, null, new String[] {"VIEW"}), "TABLE_NAME"));
        assertEquals("[sale_2]", formatRows(data.getTables(null, "shop", "%\\_%", null), "TABLE_NAME"));
        assertEquals("[city 4 10 0 1, price 3 7 2 2, at 93 29 9 3, tags 2003 null null 4, day 91 10 null 5]",
            formatRows(data.getColumns(null, "shop", "sale_2", null),
                "COLUMN_NAME", "DATA_TYPE", "COLUMN_SIZE", "DECIMAL_DIGITS", "ORDINAL_POSITION"));
        assertEquals("[VARCHAR(9) its name]", formatRows(data.getColumns(null, "shop", "city", "n%"), "TYPE_NAME", "REMARKS"));
        assertEquals("[id 1]", formatRows(data.getPrimaryKeys(null, "shop", "city"), "COLUMN_NAME", "KEY_SEQ"));
        assertEquals("[id city to_city]",
            formatRows(data.getCrossReference(null, "shop", "city", null, "shop", "sale_2"), "PKCOLUMN_NAME", "FKCOLUMN_NAME", "FK_NAME"));
        assertEquals("[lpad, rpad]", formatRows(data.getFunctions(null, null, "_pad"), "FUNCTION_NAME"));
        assertEquals(true, formatRows(data.getTypeInfo(), "TYPE_NAME", "DATA_TYPE", "CASE_SENSITIVE").contains("INT 4 false, BIGINT -5 false"));
    }

    static void checkPreparedStatement(Connection connection) throws SQLException {
        PreparedStatement insert = connection.prepareStatement("insert into sale_2 partition (day) select ?, ?, ?, array(?), ?");
        Timestamp at = Timestamp.valueOf("9999-12-31 23:59:59.123456789");
        insert.setInt(1, 7);
        insert.setBigDecimal(2, new BigDecimal("12.5"));
        insert.setTimestamp(3, at);
        insert.setString(4, "it's 北京");
        insert.setDate(5, java.sql.Date.valueOf("2024-02-29"));
        insert.executeUpdate();
        ResultSet result = connection.createStatement().executeQuery("select * from sale_2");
        assertEquals(true, result.next());
        assertEquals(List.of(7, new BigDecimal("12.50"), at, "[\"it's 北京\"]", java.sql.Date.valueOf("2024-02-29")),
            List.of(result.getObject("city"), result.getObject(2), result.getObject(3), result.getObject(4), result.getObject(5)));
        ResultSetMetaData columns = result.getMetaData();
        assertEquals("sale_2.price 7 2", columns.getColumnName(2) + " " + columns.getPrecision(2) + " " + columns.getScale(2));
        assertEquals(false, result.next());
    }

    static void checkScrolling(Connection connection) throws SQLException {
        Statement statement = connection.createStatement(ResultSet.TYPE_SCROLL_INSENSITIVE, ResultSet.CONCUR_READ_ONLY);
        statement.setFetchSize(2);
        ResultSet result = statement.executeQuery("select explode(array(1, null, 3)) as n");
        assertEquals("[1, null, 3]", formatRows(result, "n"));
        result.beforeFirst();
        assertEquals("[1, null, 3]", formatRows(result, "n"));
    }

    static void checkTimeoutAndCancel(Connection connection, String endless) throws Exception {
        Statement slow = connection.createStatement();
        slow.setQueryTimeout(1);
        assertEquals(SQLTimeoutException.class, expectFailure(slow, endless).getClass());

        Statement cancelled = connection.createStatement();
        Timer timer = new Timer(true);
        timer.schedule(new TimerTask() {
            public void run() {
                try {
                    cancelled.cancel();
                } catch (SQLException error) {
                    error.printStackTrace();
                }
            }
        }, 2000);
        assertEquals("01000", expectFailure(cancelled, endless).getSQLState());
        assertEquals(10001, expectFailure(connection.createStatement(), "select * from nowhere").getErrorCode());
    }

    static SQLException expectFailure(Statement statement, String sql) {
        try {
            statement.execute(sql);
        } catch (SQLException error) {
            return error;
        }
        throw new AssertionError("succeeded: " + sql);
    }

    static String formatRows(ResultSet result, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) {
                row.add(result.getString(column));
            }
            rows.add(row.toString());
        }
        return rows.toString();
    }

    static void assertEquals(Object expected, Object actual) {
        if (!expected.equals(actual)) {
            throw new AssertionError("expected " + expected + " but found " + actual);
        }
    }
}
