package dev.agentquota.store;

import java.math.BigDecimal;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One immutable entry of a quota's ledger. A call on several quotas has one record in each, all with the same id.
 *
 * @param id unique in its quota for the records of calls; for a credit or a correction, the id that the user gave
 * @param timeMicros the admission time of a call, or else the time of the operation, on the store's wall clock
 * @param day the day of {@code timeMicros} in the quotas' time zone, in days since 1970-01-01
 * @param key empty if the quota has no keys, if a reset applies to all keys, or if the key was erased
 * @param amounts at most one for each unit
 */
public record StoredRecord(
        String quota,
        String id,
        @Nullable ReservationId reservationId,
        RecordKind kind,
        long timeMicros,
        long day,
        String key,
        CallDetails details,
        List<RecordAmount> amounts,
        boolean estimated,
        long waitMicros) {

    /** Creates the record of a credit, a correction or a reset. */
    public static StoredRecord ofOperation(
            String quota,
            String id,
            RecordKind kind,
            long timeMicros,
            long day,
            String key,
            List<RecordAmount> amounts) {
        return new StoredRecord(quota, id, null, kind, timeMicros, day, key, CallDetails.NONE, amounts, false, 0);
    }

    public @Nullable RecordAmount findAmount(String unit) {
        for (int i = 0; i < amounts.size(); i++) {
            if (amounts.get(i).unit().equals(unit)) {
                return amounts.get(i);
            }
        }
        return null;
    }

    public StoredRecord withAmounts(RecordKind newKind, List<RecordAmount> newAmounts) {
        return new StoredRecord(
                quota, id, reservationId, newKind, timeMicros, day, key, details, newAmounts, estimated, waitMicros);
    }

    /** Returns this record with {@code creditPaid} added to the part of its amount in {@code unit} that credit paid. */
    public StoredRecord withCreditPaid(String unit, BigDecimal creditPaid) {
        return creditPaid.signum() == 0
                ? this
                : withAmounts(
                        kind,
                        amounts.stream()
                                .map(amount -> amount.unit().equals(unit)
                                        ? new RecordAmount(
                                                unit,
                                                amount.amount(),
                                                amount.creditPaid().add(creditPaid))
                                        : amount)
                                .toList());
    }

    /** Returns this record without its key and the details that identify a customer. */
    public StoredRecord anonymize() {
        return new StoredRecord(
                quota,
                id,
                reservationId,
                kind,
                timeMicros,
                day,
                "",
                details.anonymize(),
                amounts,
                estimated,
                waitMicros);
    }
}
