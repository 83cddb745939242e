package dev.agentquota.store.jdbc;

import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * The columns of a table, in the order of a row's values.
 *
 * @param keyColumns the primary key columns
 * @param insertOnlyColumns the columns that are written only on insert
 * @param mutableColumns the columns that {@link WriteMode#PUT} replaces and {@link WriteMode#ADD} increments
 */
record TableDefinition(
        String name, List<String> keyColumns, List<String> insertOnlyColumns, List<String> mutableColumns) {
    /** What a write does if a row with the same primary key exists. */
    enum WriteMode {
        /** Fails with a {@linkplain SqlDialect#isConflict conflict}. */
        INSERT,
        PUT,
        ADD
    }

    /** Creates a definition from space-separated lists of column names. */
    static TableDefinition of(String name, String keyColumns, String insertOnlyColumns, String mutableColumns) {
        return new TableDefinition(
                name, splitNames(keyColumns), splitNames(insertOnlyColumns), splitNames(mutableColumns));
    }

    private static List<String> splitNames(String columnNames) {
        return columnNames.isEmpty() ? List.of() : List.of(columnNames.split(" "));
    }

    List<String> getColumns() {
        return Stream.of(keyColumns, insertOnlyColumns, mutableColumns)
                .flatMap(List::stream)
                .toList();
    }

    String formatColumnList() {
        return "(" + String.join(", ", getColumns()) + ")";
    }

    /**
     * Returns the SET clause of an upsert. The two functions map a column name to the SQL for its stored and its new
     * value.
     */
    String formatAssignments(
            WriteMode mode, Function<String, String> toStoredValueSql, Function<String, String> toNewValueSql) {
        return mutableColumns.stream()
                .map(column -> column + " = " + (mode == WriteMode.ADD ? toStoredValueSql.apply(column) + " + " : "")
                        + toNewValueSql.apply(column))
                .collect(Collectors.joining(", "));
    }
}
