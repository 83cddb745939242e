package dev.agentquota.actuate;

import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Stream;

/** The amount columns of a CSV table: one for each unit, and {@code UNIT-credit} for each unit in which credit paid. */
record AmountColumns(Set<String> units, Set<String> creditUnits) {
    static <T> AmountColumns of(
            List<T> rows,
            Function<T, Map<String, BigDecimal>> amounts,
            Function<T, Map<String, BigDecimal>> creditAmounts) {
        AmountColumns columns = new AmountColumns(new TreeSet<>(), new TreeSet<>());
        for (T row : rows) {
            columns.units.addAll(amounts.apply(row).keySet());
            columns.creditUnits.addAll(creditAmounts.apply(row).keySet());
        }
        return columns;
    }

    String formatHeader(Stream<String> leadingNames) {
        return CsvEncoder.BYTE_ORDER_MARK
                + CsvEncoder.formatLine(Stream.of(
                                leadingNames,
                                units.stream(),
                                creditUnits.stream().map(unit -> unit + "-credit"))
                        .flatMap(names -> names)
                        .map(CsvEncoder::value));
    }

    String formatRow(
            Stream<String> leadingValues, Map<String, BigDecimal> amounts, Map<String, BigDecimal> creditAmounts) {
        return CsvEncoder.formatLine(Stream.of(
                        leadingValues.map(CsvEncoder::value),
                        formatAmounts(units, amounts),
                        formatAmounts(creditUnits, creditAmounts))
                .flatMap(cells -> cells));
    }

    private static Stream<String> formatAmounts(Set<String> columnUnits, Map<String, BigDecimal> amounts) {
        return columnUnits.stream()
                .map(unit -> amounts.getOrDefault(unit, BigDecimal.ZERO).toPlainString());
    }
}
