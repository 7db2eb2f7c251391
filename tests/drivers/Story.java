// The story of test_drivers.py, through JDBC. The arguments are a URL and a schema.
import java.math.BigDecimal;
import java.sql.*;
import java.time.OffsetDateTime;
import java.util.*;

public class Story {
    public static void main(String[] arguments) throws SQLException {
        String schema = arguments[1];
        String totals = "SELECT k, sum(v) AS total FROM " + schema + ".s < VISIBLE '1 min' ADVANCE '1 min' > GROUP BY k";
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            Statement sql = connection.createStatement();
            sql.execute("CREATE STREAM " + schema + ".s (k text, v integer, ts timestamptz CQTIME) TYPE ARCHIVED");
            sql.execute("CREATE ACTIVE TABLE " + schema + ".totals APPEND AS " + totals);
            sql.execute("CREATE TABLE " + schema + ".t (id serial PRIMARY KEY, price numeric(8, 2))");
            sql.execute("CREATE VIEW " + schema + ".v AS SELECT id FROM " + schema + ".t");
            sql.execute("DECLARE c CURSOR FOR " + totals);
            PreparedStatement feed = connection.prepareStatement("INSERT INTO " + schema + ".s VALUES (?, ?, ?)");
            for (int v = 1; v <= 3; v++) {
                feed.setString(1, "a");
                feed.setInt(2, v);
                feed.setObject(3, OffsetDateTime.parse("2026-01-05T09:00:00Z"));
                feed.addBatch();
            }
            same("[1, 1, 1]", Arrays.toString(feed.executeBatch()));
            sql.execute("ADVANCE STREAM " + schema + ".s BY '1 minute'");
            try {
                sql.executeQuery("SELECT 1 / 0");
                throw new AssertionError("there was no error");
            } catch (SQLException error) {
                same("22012", error.getSQLState());
            }
            same("[6]", column(sql.executeQuery("FETCH 1 FROM c"), "total"));
            // From its sixth run on, a statement is named and its results are binary.
            PreparedStatement read = connection.prepareStatement("SELECT * FROM " + schema + ".totals WHERE total > ?");
            for (int run = 0; run < 8; run++) {
                read.setBigDecimal(1, new BigDecimal("5.5"));
                same("[6]", column(read.executeQuery(), "total"));
            }

            connection.setAutoCommit(false);
            sql.setFetchSize(2);
            ResultSet rows = sql.executeQuery("SELECT v FROM " + schema + ".s < NOW START AT '2026-01-05 09:00:00' >");
            rows.next();
            same("1", rows.getString(1));
            rows.close();
            String insert = "INSERT INTO " + schema + ".t (price) VALUES (1.5)";
            sql.executeUpdate(insert, Statement.RETURN_GENERATED_KEYS);
            same("[1]", column(sql.getGeneratedKeys(), "id"));
            Savepoint one = connection.setSavepoint();
            sql.executeUpdate(insert);
            connection.rollback(one);
            connection.commit();
            same("[1.50]", column(sql.executeQuery("SELECT * FROM " + schema + ".t"), "price"));

            DatabaseMetaData about = connection.getMetaData();
            String[] kinds = {"TABLE", "VIEW"};
            same("[s, t, totals, v]", column(about.getTables(null, schema, "%", kinds), "TABLE_NAME"));
            same("[text, int4, timestamptz]", column(about.getColumns(null, schema, "s", "%"), "TYPE_NAME"));
            same("[id]", column(about.getPrimaryKeys(null, schema, "t"), "COLUMN_NAME"));
            same("[id]", column(about.getIndexInfo(null, schema, "t", false, true), "COLUMN_NAME"));
            same("[]", column(about.getImportedKeys(null, schema, "t"), "FK_NAME"));
            same("[" + schema + "]", column(about.getSchemas(null, schema), "TABLE_SCHEM"));
            same("true", "" + column(about.getTypeInfo(), "TYPE_NAME").contains("jsonb"));
        }
        System.out.println("done");
    }

    static String column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getString(name));
        return values.toString();
    }

    static void same(String expected, String got) {
        if (!expected.equals(got)) throw new AssertionError("expected " + expected + ", got " + got);
    }
}
