package dev.agentquota.actuate;

import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;

/**
 * The ledger's totals for one date range and unit. Its size is bounded regardless of the number of keys.
 *
 * @param units all units with spend in the range: usd first, requests last
 */
record SpendSummary(
        String from,
        String to,
        String unit,
        List<String> units,
        BigDecimal total,
        Map<String, BigDecimal> days,
        Ranking keys,
        Ranking agents,
        Ranking models,
        Ranking tools)
        implements OperationResponseBody {
    private static final int MAX_SHARE_COUNT = 8;

    /** The largest shares and the total number of shares. */
    record Ranking(int count, List<Share> largest) {}

    /**
     * The spend of one key, agent, model or tool. {@code name} is empty for calls without one. Only keys have {@code
     * balances}.
     */
    record Share(String name, BigDecimal amount, List<EndpointResponses.Balance> balances) {}

    static SpendSummary fromLedger(
            Quotas quotas, String quota, LocalDate from, LocalDate to, @Nullable String requestedUnit) {
        List<SpendRow> keyRows = quotas.spendReport(quota, from, to, SpendBy.KEY);
        List<SpendRow> detailRows =
                quotas.spendReport(quota, from, to, SpendBy.DAY, SpendBy.AGENT, SpendBy.MODEL, SpendBy.TOOL);
        List<String> units = detailRows.stream()
                .flatMap(row -> row.amounts().keySet().stream())
                .distinct()
                .sorted(Comparator.comparing((String unit) -> !unit.equals(Limit.USD))
                        .thenComparing(unit -> unit.equals(Limit.REQUESTS))
                        .thenComparingInt(String::length))
                .toList();
        String unit = requestedUnit != null && !requestedUnit.isBlank()
                ? Costs.normalizeUnit(requestedUnit)
                : units.isEmpty() ? Limit.USD : units.get(0);
        Map<String, BigDecimal> days = sumByGroup(detailRows, unit, SpendRow::day);
        return new SpendSummary(
                from.toString(),
                to.toString(),
                unit,
                units,
                days.values().stream().reduce(BigDecimal.ZERO, BigDecimal::add),
                new TreeMap<>(days),
                rankShares(
                        sumByGroup(keyRows, unit, SpendRow::key),
                        key -> key.isEmpty()
                                ? List.of()
                                : EndpointResponses.Balance.of(
                                        quotas.snapshot(quota, key).balances())),
                rankShares(sumByGroup(detailRows, unit, SpendRow::agent), agent -> List.of()),
                rankShares(sumByGroup(detailRows, unit, SpendRow::model), model -> List.of()),
                rankShares(
                        sumByGroup(
                                detailRows.stream()
                                        .filter(row -> row.tool() != null)
                                        .toList(),
                                unit,
                                SpendRow::tool),
                        tool -> List.of()));
    }

    private static Map<String, BigDecimal> sumByGroup(
            List<SpendRow> rows, String unit, Function<SpendRow, @Nullable Object> classifier) {
        return rows.stream()
                .collect(Collectors.toMap(
                        row -> Objects.toString(classifier.apply(row), ""),
                        row -> row.amounts().getOrDefault(unit, BigDecimal.ZERO),
                        BigDecimal::add));
    }

    private static Ranking rankShares(
            Map<String, BigDecimal> totals, Function<String, List<EndpointResponses.Balance>> balances) {
        return new Ranking(
                totals.size(),
                totals.entrySet().stream()
                        .sorted(Map.Entry.<String, BigDecimal>comparingByValue()
                                .reversed()
                                .thenComparing(Map.Entry.comparingByKey()))
                        .limit(MAX_SHARE_COUNT)
                        .map(entry -> new Share(entry.getKey(), entry.getValue(), balances.apply(entry.getKey())))
                        .toList());
    }
}
