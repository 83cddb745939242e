package dev.agentquota.actuate;

import dev.agentquota.UsagePage;
import dev.agentquota.UsageRecord;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.Resource;

/** Renders a page of usage records as JSON or CSV. */
record RecordsPageWriter(UsagePage page) {
    record RecordsBody(List<Map<String, Object>> records, String nextCursor) implements OperationResponseBody {}

    private record Column(String name, Function<UsageRecord, @Nullable Object> getter) {}

    private static final List<Column> COLUMNS = List.of(
            new Column("id", UsageRecord::id),
            new Column("reservationId", UsageRecord::reservationId),
            new Column("kind", record -> record.kind().name()),
            new Column("time", record -> record.time().toString()),
            new Column("key", UsageRecord::key),
            new Column("tenant", UsageRecord::tenant),
            new Column("user", UsageRecord::user),
            new Column("agent", UsageRecord::agent),
            new Column("run", UsageRecord::run),
            new Column("model", UsageRecord::model),
            new Column("tool", UsageRecord::tool),
            new Column("estimated", UsageRecord::estimated),
            new Column("waitMillis", record -> record.waitTime().toMillis()),
            new Column("traceId", UsageRecord::traceId),
            new Column("responseId", UsageRecord::responseId));

    RecordsBody toJsonBody() {
        return new RecordsBody(
                page.records().stream().map(RecordsPageWriter::toJsonFields).toList(), page.nextCursor());
    }

    private static Map<String, Object> toJsonFields(UsageRecord record) {
        Map<String, Object> fields = new LinkedHashMap<>();
        COLUMNS.forEach(column -> fields.compute(column.name, (_, _) -> column.getter.apply(record)));
        fields.put("amounts", record.amounts());
        fields.put("creditAmounts", record.creditAmounts());
        return fields;
    }

    /** An endpoint cannot set a header, so each row repeats the page's cursor. */
    Resource toCsv() {
        AmountColumns amountColumns =
                AmountColumns.of(page.records(), UsageRecord::amounts, UsageRecord::creditAmounts);
        String header =
                amountColumns.formatHeader(Stream.concat(COLUMNS.stream().map(Column::name), Stream.of("nextCursor")));
        String csv = page.records().stream()
                .map(record -> amountColumns.formatRow(
                        Stream.concat(
                                COLUMNS.stream().map(column -> Objects.toString(column.getter.apply(record), "")),
                                Stream.of(page.nextCursor())),
                        record.amounts(),
                        record.creditAmounts()))
                .collect(Collectors.joining("", header, ""));
        return new ByteArrayResource(csv.getBytes(StandardCharsets.UTF_8));
    }
}
