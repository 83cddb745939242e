package dev.agentquota.internal.money;

import static dev.agentquota.internal.money.RecordConverter.emptyToNull;
import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.TotalsQuery;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Reads a quota's records, and aggregates its totals into report rows. */
public record LedgerReader(QuotaStore store) {
    private static final LocalDate MAX_DATE = LocalDate.of(9999, 12, 31);

    private record GroupKey(long day, String key, String user, String agent, String model, String tool) {}

    private static final Comparator<GroupKey> ROW_ORDER = Comparator.comparingLong(GroupKey::day)
            .thenComparing(GroupKey::key)
            .thenComparing(GroupKey::user)
            .thenComparing(GroupKey::agent)
            .thenComparing(GroupKey::model)
            .thenComparing(GroupKey::tool);

    public UsagePage listUsage(Quota quota, UsageQuery query) {
        RecordPage page = store.listRecords(InternalFieldAccess.toRecordQuery(query, quota.getConfig().totalScope));
        checkKeepsLedger(quota, page.records().isEmpty());
        return new UsagePage(
                page.records().stream().map(RecordConverter::toUsageRecord).toList(), page.nextCursor());
    }

    public List<SpendRow> createReport(
            Quota quota, @Nullable String key, LocalDate from, LocalDate to, SpendBy... groupBy) {
        List<SpendRow> rows =
                readRows(createQuery(quota, key, from, to, groupBy)).toList();
        checkKeepsLedger(quota, rows.isEmpty());
        return rows;
    }

    /** Like {@link #createReport}, but creates rows as they are consumed, and holds at most one day's totals if grouped by day. */
    public Stream<SpendRow> streamReport(
            Quota quota, @Nullable String key, LocalDate from, LocalDate to, SpendBy... groupBy) {
        TotalsQuery query = createQuery(quota, key, from, to, groupBy);
        if (!query.groupBy().contains(TotalsQuery.Dimension.DAY)
                || query.groupBy().size() == 1) {
            return readRows(query);
        }
        return createReport(quota, key, from, to, SpendBy.DAY).stream()
                .map(dayRow -> requireNonNull(dayRow.day()))
                .flatMap(day -> readRows(createQuery(quota, key, day, day, groupBy)));
    }

    /** What was recorded before the ledger was disabled remains readable. */
    private static void checkKeepsLedger(Quota quota, boolean isResultEmpty) {
        if (isResultEmpty && !quota.getConfig().mayKeepLedger()) {
            throw new QuotaConfigurationException(
                    quota.name, "ledger", "the quota keeps no ledger. Give it a cost budget, or set ledger to true");
        }
    }

    private static TotalsQuery createQuery(
            Quota quota, @Nullable String key, LocalDate from, LocalDate to, SpendBy... groupBy) {
        if (to.isBefore(from)) {
            throw new IllegalArgumentException("Invalid date range: to=" + to + " is before from=" + from);
        }
        Set<TotalsQuery.Dimension> dimensions = EnumSet.noneOf(TotalsQuery.Dimension.class);
        Stream.of(groupBy).forEach(dimension -> dimensions.add(TotalsQuery.Dimension.valueOf(dimension.name())));
        return new TotalsQuery(
                quota.getConfig().totalScope, toClampedEpochDay(from), toClampedEpochDay(to), key, dimensions);
    }

    private static long toClampedEpochDay(LocalDate date) {
        return Math.clamp(date.toEpochDay(), -1, MAX_DATE.toEpochDay());
    }

    private Stream<SpendRow> readRows(TotalsQuery query) {
        Map<GroupKey, List<RecordAmount>> sums = new HashMap<>();
        store.readTotals(
                query,
                total -> addTotal(
                        sums.computeIfAbsent(createGroupKey(query.groupBy(), total.id()), _ -> new ArrayList<>(2)),
                        total));
        boolean hasDay = query.groupBy().contains(TotalsQuery.Dimension.DAY);
        return sums.entrySet().stream()
                .sorted(Map.Entry.comparingByKey(ROW_ORDER))
                .map(sum -> createRow(sum.getKey(), hasDay, sum.getValue()));
    }

    /** A row has few units, so a list is smaller and faster than a map. */
    private static void addTotal(List<RecordAmount> sums, LedgerTotal total) {
        for (int i = 0; i < sums.size(); i++) {
            RecordAmount sum = sums.get(i);
            if (sum.unit().equals(total.id().unit())) {
                sums.set(
                        i,
                        new RecordAmount(
                                sum.unit(),
                                sum.amount().add(total.amount()),
                                sum.creditPaid().add(total.creditPaid())));
                return;
            }
        }
        sums.add(new RecordAmount(total.id().unit(), total.amount(), total.creditPaid()));
    }

    private static GroupKey createGroupKey(Set<TotalsQuery.Dimension> groupBy, LedgerTotal.Id id) {
        return new GroupKey(
                groupBy.contains(TotalsQuery.Dimension.DAY) ? id.day() : 0,
                groupBy.contains(TotalsQuery.Dimension.KEY) ? id.key() : "",
                groupBy.contains(TotalsQuery.Dimension.USER) ? id.user() : "",
                groupBy.contains(TotalsQuery.Dimension.AGENT) ? id.agent() : "",
                groupBy.contains(TotalsQuery.Dimension.MODEL) ? id.model() : "",
                groupBy.contains(TotalsQuery.Dimension.TOOL) ? id.tool() : "");
    }

    private static SpendRow createRow(GroupKey group, boolean hasDay, List<RecordAmount> sums) {
        Map<String, BigDecimal> amounts = new TreeMap<>();
        Map<String, BigDecimal> creditAmounts = new TreeMap<>();
        sums.forEach(sum -> RecordConverter.putAmount(sum, amounts, creditAmounts));
        return new SpendRow(
                emptyToNull(group.key),
                emptyToNull(group.user),
                emptyToNull(group.agent),
                emptyToNull(group.model),
                emptyToNull(group.tool),
                hasDay ? LocalDate.ofEpochDay(group.day) : null,
                Collections.unmodifiableMap(amounts),
                creditAmounts.isEmpty() ? Map.of() : Collections.unmodifiableMap(creditAmounts));
    }
}
