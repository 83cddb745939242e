package dev.agentquota.actuate;

import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.spi.QuotaIntegration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.json.JsonWriter;
import org.springframework.core.io.Resource;

/** Renders a spend report as JSON or CSV. */
record SpendReportWriter(QuotaIntegration quotas, String quota, ReportRequest request) {
    record JsonBody(String from, String to, List<Map<String, Object>> rows) implements OperationResponseBody {}

    JsonBody toJsonBody() {
        return new JsonBody(
                request.from().toString(),
                request.to().toString(),
                streamRows(request.by()).map(this::toJsonFields).toList());
    }

    /** Returns the same JSON as {@link #toJsonBody}, without holding all rows in memory. */
    Resource toJsonStream() {
        JsonWriter<Object> jsonWriter = JsonWriter.standard();
        AtomicBoolean hasPreviousRow = new AtomicBoolean();
        return SpooledResponse.spoolText(Stream.of(
                        Stream.of("{\"from\":\"" + request.from() + "\",\"to\":\"" + request.to() + "\",\"rows\":["),
                        streamRows(request.by())
                                .map(row -> (hasPreviousRow.getAndSet(true) ? "," : "")
                                        + jsonWriter.writeToString(toJsonFields(row))),
                        Stream.of("]}"))
                .flatMap(parts -> parts));
    }

    Resource toCsvStream() {
        AmountColumns columns =
                AmountColumns.of(streamRows(List.of()).toList(), SpendRow::amounts, SpendRow::creditAmounts);
        return SpooledResponse.spoolText(Stream.concat(
                Stream.of(columns.formatHeader(request.by().stream().map(SpendReportWriter::getColumnName))),
                streamRows(request.by())
                        .map(row -> columns.formatRow(
                                request.by().stream().map(by -> Objects.toString(getGroupValue(row, by), "")),
                                row.amounts(),
                                row.creditAmounts()))));
    }

    private Stream<SpendRow> streamRows(List<SpendBy> groupBy) {
        return quotas.streamSpendReport(
                quota, request.key(), request.from(), request.to(), groupBy.toArray(SpendBy[]::new));
    }

    private Map<String, Object> toJsonFields(SpendRow row) {
        Map<String, Object> fields = new LinkedHashMap<>();
        request.by().forEach(by -> fields.compute(getColumnName(by), (_, _) -> getGroupValue(row, by)));
        fields.put("amounts", row.amounts());
        if (!row.creditAmounts().isEmpty()) {
            fields.put("creditAmounts", row.creditAmounts());
        }
        return fields;
    }

    private static String getColumnName(SpendBy by) {
        return by.name().toLowerCase(Locale.ROOT);
    }

    private static @Nullable String getGroupValue(SpendRow row, SpendBy by) {
        return switch (by) {
            case KEY -> row.key();
            case USER -> row.user();
            case AGENT -> row.agent();
            case MODEL -> row.model();
            case TOOL -> row.tool();
            case DAY -> Objects.toString(row.day(), null);
        };
    }
}
