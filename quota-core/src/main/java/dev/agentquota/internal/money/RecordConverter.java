package dev.agentquota.internal.money;

import dev.agentquota.SpendEvent;
import dev.agentquota.UsageRecord;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.internal.plan.ReservationPlanner;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.store.CallDetails;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.StoredRecord;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** Converts stored records to the types of the API. */
final class RecordConverter {
    private RecordConverter() {}

    static UsageRecord toUsageRecord(StoredRecord record) {
        CallDetails details = record.details();
        Map<String, BigDecimal> amounts = new TreeMap<>();
        Map<String, BigDecimal> creditAmounts = new TreeMap<>();
        record.amounts().forEach(amount -> putAmount(amount, amounts, creditAmounts));
        return new UsageRecord(
                record.id(),
                Objects.toString(record.reservationId(), null),
                UsageRecord.Kind.valueOf(record.kind().name()),
                Micros.toInstant(record.timeMicros()),
                emptyToNull(record.key()),
                emptyToNull(details.tenant()),
                emptyToNull(details.user()),
                emptyToNull(details.agent()),
                emptyToNull(details.run()),
                emptyToNull(details.model()),
                emptyToNull(details.tool()),
                Collections.unmodifiableMap(amounts),
                Collections.unmodifiableMap(creditAmounts),
                record.estimated(),
                Duration.ofNanos(TimeUnit.MICROSECONDS.toNanos(record.waitMicros())),
                emptyToNull(details.traceId()),
                emptyToNull(details.responseId()));
    }

    static void putAmount(RecordAmount amount, Map<String, BigDecimal> amounts, Map<String, BigDecimal> creditAmounts) {
        amounts.put(amount.unit(), AmountConverter.normalizeScale(amount.amount()));
        if (amount.creditPaid().signum() != 0) {
            creditAmounts.put(amount.unit(), AmountConverter.normalizeScale(amount.creditPaid()));
        }
    }

    /** A unit that several quotas count is reported once, with its largest amount. */
    static SpendEvent toSpendEvent(List<StoredRecord> records) {
        Map<String, BigDecimal> amounts = new TreeMap<>();
        records.forEach(record -> record.amounts()
                .forEach(amount -> amounts.merge(
                        amount.unit(), AmountConverter.normalizeScale(amount.amount()), BigDecimal::max)));
        StoredRecord first = records.getFirst();
        CallDetails details = first.details();
        return new SpendEvent(
                first.id(),
                Micros.toInstant(first.timeMicros()),
                records.stream().map(StoredRecord::quota).toList(),
                emptyToNull(details.tenant()),
                emptyToNull(details.user()),
                emptyToNull(details.agent()),
                emptyToNull(details.run()),
                emptyToNull(details.model()),
                Collections.unmodifiableMap(amounts),
                first.estimated());
    }

    static CallDetails withResponseId(CallDetails details, String responseId) {
        return new CallDetails(
                details.tenant(),
                details.user(),
                details.agent(),
                details.run(),
                details.model(),
                details.tool(),
                details.traceId(),
                ReservationPlanner.toAttribute(responseId));
    }

    static @Nullable String emptyToNull(String text) {
        return text.isEmpty() ? null : text;
    }
}
