package dev.agentquota.store;

import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;

/**
 * A sum of charges in one unit. This class is the only place that derives totals from records.
 *
 * @param creditPaid the part of {@code amount} that credit paid
 */
public record LedgerTotal(LedgerTotal.Id id, BigDecimal amount, BigDecimal creditPaid) {

    /**
     * The dimensions of a total. An absent value is empty.
     *
     * @param day days since 1970-01-01 in the quotas' time zone; for a monthly total, the first day of its month
     */
    public record Id(
            String quota, long day, String key, String user, String agent, String model, String tool, String unit) {
        /** The maximum length of a user, agent, model or tool name in a total. */
        public static final int MAX_NAME_LENGTH = 256;

        /** Returns the id of the monthly total that includes this daily one. */
        public Id toMonthly() {
            return new Id(quota, toMonthStart(day), key, user, agent, model, tool, unit);
        }

        /** Returns the id of the total that receives this one when its key is erased. */
        public Id anonymize() {
            return new Id(quota, day, "", "", agent, model, tool, unit);
        }
    }

    /** Passes what {@code record} adds to the daily totals, which for a credit is only the overdraft that it paid. */
    public static void forEachTotal(StoredRecord record, Consumer<LedgerTotal> consumer) {

        CallDetails details = record.details();
        for (RecordAmount amount : record.amounts()) {
            BigDecimal charged = record.kind().isCharge() ? amount.amount() : BigDecimal.ZERO;
            if (charged.signum() != 0 || amount.creditPaid().signum() != 0) {
                consumer.accept(new LedgerTotal(
                        new Id(
                                record.quota(),
                                record.day(),
                                record.key(),
                                truncateName(details.user()),
                                truncateName(details.agent()),
                                truncateName(details.model()),
                                truncateName(details.tool()),
                                amount.unit()),
                        charged,
                        amount.creditPaid()));
            }
        }
    }

    /** Returns what {@code records} add to the daily totals, with one element for each id. */
    public static Collection<LedgerTotal> sumRecords(Iterable<StoredRecord> records) {
        Map<Id, LedgerTotal> totals = new HashMap<>();
        records.forEach(record -> forEachTotal(record, total -> totals.merge(total.id, total, LedgerTotal::plus)));
        return totals.values();
    }

    private static String truncateName(String name) {
        return name.substring(0, Math.min(name.length(), Id.MAX_NAME_LENGTH));
    }

    /** Returns the first day of the month that contains {@code day}. */
    public static long toMonthStart(long day) {
        return day - LocalDate.ofEpochDay(day).getDayOfMonth() + 1;
    }

    public LedgerTotal plus(LedgerTotal other) {
        return new LedgerTotal(id, amount.add(other.amount), creditPaid.add(other.creditPaid));
    }

    public LedgerTotal withId(Id newId) {
        return new LedgerTotal(newId, amount, creditPaid);
    }
}
