package dev.agentquota.everystore.ledger;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Balance;
import dev.agentquota.Permit;
import dev.agentquota.Quotas;
import dev.agentquota.SpendRow;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.UsageRecord.Kind;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.YearMonth;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Stream;

/**
 * The independent record of a simulation, in exact decimals. A store must satisfy these invariants against it:
 *
 * <ol>
 *   <li>{@code held} is the sum of the open reservations.
 *   <li>The totals are the sum of the records, and {@code spent} is the sum of the period's charges since its last reset.
 *   <li>Credit is the sum of the payments less what the records say that it paid, however often a payment is sent.
 * </ol>
 *
 * A record must also never change or vanish, except by an erasure.
 */
final class LedgerModel {
    private static final LocalDate FIRST_DAY = LocalDate.of(2025, 1, 1);
    private static final LocalDate LAST_DAY = LocalDate.of(2031, 12, 31);

    /** The amounts of one key or of the total. An erasure replaces the key's account. */
    static final class Account {
        BigDecimal total = BigDecimal.ZERO;
        BigDecimal payments = BigDecimal.ZERO;
        final Map<YearMonth, BigDecimal> spentByPeriod = new HashMap<>();
        final Map<String, List<Object>> seenRecordsById = new HashMap<>();

        BigDecimal getSpend(Instant now) {
            return spentByPeriod.getOrDefault(toPeriod(now), BigDecimal.ZERO);
        }

        private void addCharge(Instant time, BigDecimal amount) {
            total = total.add(amount);
            spentByPeriod.merge(toPeriod(time), amount, BigDecimal::add);
        }
    }

    /** A call whose final cost the store does not have yet. */
    static final class Call {
        final int nodeIndex;
        final String key;
        final Account account;
        final Instant admittedAt;
        final BigDecimal estimate;

        /** Null if the call cannot end any more, because it has ended or its node was killed. */
        Permit permit;

        /** The cost at which it ended, while its node is disconnected. */
        BigDecimal undeliveredCost;

        boolean isOrphan;
        boolean isExpired;
        boolean precedesReset;

        /** Whether its node has been disconnected since it was admitted. */
        boolean isAdmittedLocally;

        /** False once the store has lost its hold, and if it was admitted in an outage. */
        boolean hasHold = true;

        /** False while only its disconnected node knows of it. */
        boolean isStored = true;

        Call(int nodeIndex, String key, Account account, Instant admittedAt, BigDecimal estimate) {
            this.nodeIndex = nodeIndex;
            this.key = key;
            this.account = account;
            this.admittedAt = admittedAt;
            this.estimate = estimate;
        }
    }

    final List<Call> calls = new ArrayList<>();
    private final Map<String, Account> accounts = new HashMap<>();
    private final Account totalAccount = new Account();

    static YearMonth toPeriod(Instant time) {
        return YearMonth.from(time.atZone(ZoneOffset.UTC));
    }

    Account getAccount(String key) {
        return accounts.computeIfAbsent(key, _ -> new Account());
    }

    void forgetSeenRecords() {
        accounts.values().forEach(account -> account.seenRecordsById.clear());
    }

    void eraseAccount(String key) {
        accounts.put(key, new Account());
    }

    void addCharge(Account account, Instant time, BigDecimal amount) {
        account.addCharge(time, amount);
        totalAccount.addCharge(time, amount);
    }

    void expireCall(Call call) {
        if (!call.isExpired) {
            call.isExpired = true;
            chargeCall(call, call.estimate);
        }
    }

    void settleCall(Call call, BigDecimal cost) {
        calls.remove(call);
        chargeCall(call, call.isExpired ? cost.subtract(call.estimate) : cost);
    }

    private void chargeCall(Call call, BigDecimal amount) {
        call.account.addCharge(call.precedesReset ? Instant.EPOCH : call.admittedAt, amount);
        totalAccount.addCharge(call.admittedAt, amount);
    }

    void checkAllAccounts(Quotas node, Instant now) {
        accounts.keySet().forEach(key -> checkAccount(node, key, now));
        checkBalance(node.balance("q", null, "usd"), totalAccount, now);
        assertThat(sumAmounts(node.spendReport("q", FIRST_DAY, LAST_DAY).stream(), row -> row.amount("usd")))
                .as("all totals")
                .isEqualByComparingTo(totalAccount.total);
    }

    void checkAccount(Quotas node, String key, Instant now) {
        Account account = getAccount(key);
        List<UsageRecord> records = listRecords(node, UsageQuery.all().key(key));
        List<SpendRow> report = node.spendReport("q", key, FIRST_DAY, LAST_DAY);
        Balance balance = node.balance("q", key, "usd");
        BigDecimal creditPaid = sumAmounts(records.stream(), record -> record.creditAmount("usd"));

        assertThat(sumAmounts(listCharges(records), record -> record.amount("usd")))
                .as("records of %s", key)
                .isEqualByComparingTo(account.total);
        checkRecordsAreImmutable(key, account, records);
        checkBalance(balance, account, now);
        assertThat(sumAmounts(report.stream(), row -> row.amount("usd")))
                .as("totals of %s", key)
                .isEqualByComparingTo(account.total);
        assertThat(sumAmounts(report.stream(), row -> row.creditAmount("usd")))
                .as("credit in the totals of %s", key)
                .isEqualByComparingTo(creditPaid);
        assertThat(balance.credit())
                .as("credit of %s", key)
                .isEqualByComparingTo(account.payments.subtract(creditPaid));
    }

    private void checkBalance(Balance balance, Account account, Instant now) {
        Stream<Call> openCalls = calls.stream()
                .filter(call -> account == totalAccount || call.account == account)
                .filter(call -> call.hasHold && !call.isExpired);
        // The holds of a period that has ended or was reset are not part of the current period's balance.
        if (calls.stream()
                .allMatch(call -> call.isExpired
                        || (toPeriod(call.admittedAt).equals(toPeriod(now))
                                && !(call.precedesReset && call.account == account)))) {
            assertThat(balance.held())
                    .as("held of %s", balance.key())
                    .isEqualByComparingTo(sumAmounts(openCalls, call -> call.estimate));
        }
        assertThat(balance.spent()).as("spent of %s", balance.key()).isEqualByComparingTo(account.getSpend(now));
    }

    private static void checkRecordsAreImmutable(String key, Account account, List<UsageRecord> records) {
        Map<String, List<Object>> recordsById = new HashMap<>();
        for (UsageRecord record : records) {
            List<Object> fields = List.of(
                    record.kind(),
                    record.amount("usd").stripTrailingZeros(),
                    record.creditAmount("usd").stripTrailingZeros());
            assertThat(recordsById.put(record.id(), fields))
                    .as("duplicate of %s", record)
                    .isNull();
        }
        account.seenRecordsById.forEach((id, fields) -> assertThat(recordsById.get(id))
                .as("kind, amount and credit of record %s of %s", id, key)
                .isEqualTo(fields));
        account.seenRecordsById.putAll(recordsById);
    }

    private static List<UsageRecord> listRecords(Quotas node, UsageQuery query) {
        return node.listUsage("q", query.limit(UsageQuery.MAX_LIMIT)).records();
    }

    private static Stream<UsageRecord> listCharges(List<UsageRecord> records) {
        return records.stream().filter(record -> record.kind() != Kind.CREDIT);
    }

    private static <T> BigDecimal sumAmounts(Stream<T> elements, Function<T, BigDecimal> amount) {
        return elements.map(amount).reduce(BigDecimal.ZERO, BigDecimal::add);
    }
}
