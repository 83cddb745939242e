package dev.agentquota.internal.export;

import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.limit.BalanceSnapshot;
import dev.agentquota.limit.CreditBalance;
import dev.agentquota.store.CallDetails;
import dev.agentquota.store.Costs;
import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoredRecord;
import java.math.BigDecimal;
import java.time.DateTimeException;
import java.time.LocalDate;
import java.util.List;
import java.util.Objects;
import java.util.regex.Pattern;

/** Converts a store's entries to and from the objects of an export. Times are microseconds since the epoch. */
final class StateEntryCodec {
    /** The end of the year 9999. */
    static final long MAX_TIME_MICROS = 253_402_300_800_000_000L;

    private static final int MAX_TEXT_LENGTH = 4096;
    private static final Pattern HASH = Pattern.compile("[0-9a-f]{32}");
    private static final Pattern SCOPE_NAME = Pattern.compile("[a-z-]{1,64}");

    private StateEntryCodec() {}

    static JsonFields createEntry(String type, String quota) {
        return new JsonFields().put("type", type).put("quota", quota);
    }

    static JsonFields encodeEntry(StateEntry entry) {
        return switch (entry) {
            case StateEntry.Balances balances ->
                createEntry("balances", balances.quota())
                        .put("scope", balances.scope())
                        .put("key", balances.key())
                        .put("tier", balances.tier())
                        .put(
                                "budgets",
                                balances.snapshot().budgets().stream()
                                        .map(StateEntryCodec::encodeSpend)
                                        .toList())
                        .put(
                                "credits",
                                balances.snapshot().credits().stream()
                                        .map(StateEntryCodec::encodeCredit)
                                        .toList());
            case StateEntry.Total(LedgerTotal(LedgerTotal.Id id, BigDecimal amount, BigDecimal creditPaid)) ->
                createEntry("total", id.quota())
                        .put("day", LocalDate.ofEpochDay(id.day()).toString())
                        .put("key", id.key())
                        .put("user", id.user())
                        .put("agent", id.agent())
                        .put("model", id.model())
                        .put("tool", id.tool())
                        .put("unit", id.unit())
                        .put("amount", amount)
                        .put("creditPaid", creditPaid);
            case StateEntry.Usage(StoredRecord record) -> encodeRecord(record);
            case IdempotencyEntry hashes ->
                createEntry("id", hashes.quota())
                        .put("idHash", hashes.idHash())
                        .put("contentHash", hashes.contentHash());
        };
    }

    /** Throws {@link IllegalArgumentException} unless every store can import the entry. */
    static StateEntry decodeEntry(JsonFields fields) {
        String quota = fields.getText("quota");
        return switch (fields.getText("type")) {
            case "balances" -> decodeBalances(quota, fields);
            case "total" ->
                new StateEntry.Total(new LedgerTotal(
                        new LedgerTotal.Id(
                                quota,
                                getDay(fields),
                                getKey(fields),
                                getName(fields, "user"),
                                getName(fields, "agent"),
                                getName(fields, "model"),
                                getName(fields, "tool"),
                                getUnit(fields)),
                        fields.getAmount("amount"),
                        fields.getAmount("creditPaid")));
            case "record" -> new StateEntry.Usage(decodeRecord(quota, fields));
            case "id" ->
                new IdempotencyEntry(
                        quota, getMatchingText(fields, "idHash", HASH), getMatchingText(fields, "contentHash", HASH));
            default ->
                throw JsonFields.createInvalidMemberError("type", "balances, total, record, id, override or end");
        };
    }

    private static StateEntry decodeBalances(String quota, JsonFields fields) {
        BalanceSnapshot snapshot = new BalanceSnapshot(
                fields.getList("budgets", StateEntryCodec::decodeSpend),
                fields.getList("credits", StateEntryCodec::decodeCredit));
        // Validates the limits and calendars.
        var _ = snapshot.toStates();
        String key = getKey(fields);
        return new StateEntry.Balances(
                quota,
                getMatchingText(fields, "scope", SCOPE_NAME),
                key.isEmpty() ? null : key,
                getName(fields, "tier"),
                snapshot);
    }

    private static JsonFields encodeSpend(BalanceSnapshot.Spend spend) {
        return new JsonFields()
                .put("limit", spend.limit())
                .put("calendar", spend.calendar())
                .put("spent", spend.spent())
                .put("updatedAt", spend.updatedAt())
                .put("windowEnd", spend.windowEnd());
    }

    private static BalanceSnapshot.Spend decodeSpend(JsonFields fields) {
        return new BalanceSnapshot.Spend(
                fields.getText("limit"),
                fields.getText("calendar"),
                fields.getAmount("spent"),
                getTime(fields, "updatedAt"),
                getTime(fields, "windowEnd"));
    }

    private static JsonFields encodeCredit(BalanceSnapshot.Credit credit) {
        return new JsonFields()
                .put("unit", credit.unit())
                .put("balance", credit.balance())
                .put("granted", credit.granted())
                .put("overdraft", credit.overdraft())
                .put("overdraftEnd", credit.overdraftEnd())
                .put(
                        "draws",
                        credit.draws().stream()
                                .map(draw -> new JsonFields()
                                        .put("periodMicros", draw.periodMicros())
                                        .put("periodEnd", draw.periodEnd())
                                        .put("excluded", draw.excluded())
                                        .put("included", draw.included()))
                                .toList());
    }

    private static BalanceSnapshot.Credit decodeCredit(JsonFields fields) {
        if (fields.hasMember("drawn")) {
            return decodeSingleDrawCredit(fields);
        }
        return new BalanceSnapshot.Credit(
                getUnit(fields),
                fields.getAmount("balance"),
                fields.getBoolean("granted"),
                fields.getAmount("overdraft"),
                getTime(fields, "overdraftEnd"),
                fields.getList(
                        "draws",
                        draw -> new CreditBalance.PeriodDraw(
                                getTime(draw, "periodMicros"),
                                getTime(draw, "periodEnd"),
                                draw.getAmount("excluded"),
                                draw.getAmount("included"))));
    }

    /** Decodes the earlier layout of a credit, which has only the draw on the longest budget. */
    private static BalanceSnapshot.Credit decodeSingleDrawCredit(JsonFields fields) {
        BigDecimal overdraft = fields.getAmount("overdraft");
        long periodEnd = getTime(fields, "periodEnd");
        return new BalanceSnapshot.Credit(
                getUnit(fields),
                fields.getAmount("balance"),
                fields.getBoolean("granted"),
                overdraft,
                overdraft.signum() > 0 ? periodEnd : 0,
                List.of(new CreditBalance.PeriodDraw(
                        getTime(fields, "periodMicros"), periodEnd, fields.getAmount("drawn"), BigDecimal.ZERO)));
    }

    private static JsonFields encodeRecord(StoredRecord record) {
        CallDetails details = record.details();
        return createEntry("record", record.quota())
                .put("id", record.id())
                .put("reservationId", Objects.toString(record.reservationId(), null))
                .put("kind", record.kind().name())
                .put("time", record.timeMicros())
                .put("day", LocalDate.ofEpochDay(record.day()).toString())
                .put("key", record.key())
                .put("tenant", details.tenant())
                .put("user", details.user())
                .put("agent", details.agent())
                .put("run", details.run())
                .put("model", details.model())
                .put("tool", details.tool())
                .put("traceId", details.traceId())
                .put("responseId", details.responseId())
                .put("estimated", record.estimated())
                .put("waitMicros", record.waitMicros())
                .put(
                        "amounts",
                        record.amounts().stream()
                                .map(amount -> new JsonFields()
                                        .put("unit", amount.unit())
                                        .put("amount", amount.amount())
                                        .put("creditPaid", amount.creditPaid()))
                                .toList());
    }

    private static StoredRecord decodeRecord(String quota, JsonFields fields) {
        String id = getName(fields, "id");
        String reservationId = getName(fields, "reservationId");
        RecordKind kind = RecordKind.valueOf(fields.getText("kind"));
        List<RecordAmount> amounts = fields.getList(
                "amounts",
                amount ->
                        new RecordAmount(getUnit(amount), amount.getAmount("amount"), amount.getAmount("creditPaid")));
        if (id.isEmpty()) {
            throw JsonFields.createInvalidMemberError("id", "text");
        }
        if (amounts.isEmpty() && kind != RecordKind.RESET) {
            throw JsonFields.createInvalidMemberError("amounts", "an array that is not empty");
        }
        CallDetails details = new CallDetails(
                getAttribute(fields, "tenant"),
                getAttribute(fields, "user"),
                getAttribute(fields, "agent"),
                getAttribute(fields, "run"),
                getAttribute(fields, "model"),
                getAttribute(fields, "tool"),
                getAttribute(fields, "traceId"),
                getAttribute(fields, "responseId"));
        return new StoredRecord(
                quota,
                id,
                reservationId.isEmpty() ? null : ReservationId.parse(reservationId),
                kind,
                getTime(fields, "time"),
                getDay(fields),
                getKey(fields),
                details,
                amounts,
                fields.getBoolean("estimated"),
                getTime(fields, "waitMicros"));
    }

    private static long getTime(JsonFields fields, String name) {
        return fields.getLong(name, 0, MAX_TIME_MICROS);
    }

    private static long getDay(JsonFields fields) {
        try {
            LocalDate date = LocalDate.parse(fields.getText("day"));
            if (date.getYear() >= 1969 && date.getYear() <= 9999) {
                return date.toEpochDay();
            }
        } catch (DateTimeException _) {
            // Reported below.
        }
        throw JsonFields.createInvalidMemberError("day", "a date such as 2027-01-31");
    }

    private static String getKey(JsonFields fields) {
        return fields.getOptionalText("key", QuotaKeys.MAX_LENGTH);
    }

    private static String getName(JsonFields fields, String name) {
        return fields.getOptionalText(name, LedgerTotal.Id.MAX_NAME_LENGTH);
    }

    private static String getAttribute(JsonFields fields, String name) {
        return fields.getOptionalText(name, MAX_TEXT_LENGTH);
    }

    private static String getUnit(JsonFields fields) {
        return Costs.normalizeUnit(fields.getText("unit"));
    }

    private static String getMatchingText(JsonFields fields, String name, Pattern pattern) {
        String text = fields.getText(name);
        if (!pattern.matcher(text).matches()) {
            throw JsonFields.createInvalidMemberError(name, "text that matches " + pattern);
        }
        return text;
    }
}
