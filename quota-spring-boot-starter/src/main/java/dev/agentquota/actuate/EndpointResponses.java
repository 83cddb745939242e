package dev.agentquota.actuate;

import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.QuotaStats;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.util.MimeTypeUtils;

/**
 * The endpoint's response bodies. Each body is an {@link OperationResponseBody}, so the
 * application's JSON settings do not affect the format.
 */
final class EndpointResponses {
    private static final int MAX_ADAPTATION_COUNT = 50;

    private EndpointResponses() {}

    record AllQuotas(StoreStatus store, List<Quota> quotas) implements OperationResponseBody {}

    record ErrorResponse(String message) implements OperationResponseBody {
        /** Returns this error as JSON, regardless of the request's Accept header. */
        WebEndpointResponse<Object> withStatus(int status) {
            return new WebEndpointResponse<>(this, status, MimeTypeUtils.APPLICATION_JSON);
        }
    }

    /**
     * The response to a credit request.
     *
     * @param applied false if a credit with the same id was already applied
     */
    record CreditResponse(boolean applied, String key, List<Balance> balances) implements OperationResponseBody {}

    record Balance(
            String budget,
            String unit,
            BigDecimal limit,
            BigDecimal spent,
            BigDecimal held,
            BigDecimal credit,
            BigDecimal remaining,
            @Nullable String beganAt,
            String resetsAt) {
        static List<Balance> of(List<dev.agentquota.Balance> balances) {
            return mapList(
                    balances,
                    it -> new Balance(
                            it.budget(),
                            it.unit(),
                            it.limit(),
                            it.spent(),
                            it.held(),
                            it.credit(),
                            it.remaining(),
                            formatInstant(it.beganAt()),
                            it.resetsAt().toString()));
        }
    }

    /**
     * One quota.
     *
     * @param keys null in the list of all quotas
     * @param today the date in the quotas' time zone
     * @param changes non-null only in the response to a write
     */
    record Quota(
            String name,
            @Nullable List<Quotas.Change> changes,
            String mode,
            List<LimitUsage> total,
            List<Balance> balances,
            List<String> perKey,
            long inFlight,
            Map<Priority, Integer> waiting,
            Counts counts,
            List<QuotaSnapshot.Adaptation> adaptations,
            List<QuotaSnapshot.Overridden> overrides,
            Map<String, String> settings,
            boolean ledger,
            QuotaSnapshot.@Nullable Pushback pushback,
            QuotaSnapshot.@Nullable HeaderLimit headerLimit,
            @Nullable QueueDelay queueDelay,
            QuotaSnapshot.@Nullable KvCache kvCache,
            List<QuotaSnapshot.Alternative> alternatives,
            List<QuotaSnapshot.Run> runs,
            @Nullable List<Key> keys,
            List<String> fleetFigures,
            String today,
            String time)
            implements OperationResponseBody {

        static Quota ofSummary(QuotaSnapshot quota, QuotaIntegration quotas) {
            Map<String, String> settings = new LinkedHashMap<>(quota.settings());
            settings.keySet().removeIf(path -> path.startsWith("keys"));
            return of(quota, quotas, settings, null, null);
        }

        static Quota ofDetails(QuotaSnapshot quota, QuotaIntegration quotas, @Nullable List<Quotas.Change> changes) {
            return of(quota, quotas, quota.settings(), mapList(quota.keys(), Key::of), changes);
        }

        private static Quota of(
                QuotaSnapshot quota,
                QuotaIntegration quotas,
                Map<String, String> settings,
                @Nullable List<Key> keys,
                @Nullable List<Quotas.Change> changes) {
            return new Quota(
                    quota.name(),
                    changes,
                    quota.mode(),
                    mapList(quota.total(), LimitUsage::of),
                    Balance.of(quota.balances()),
                    quota.perKey(),
                    quota.inFlight(),
                    quota.waiting(),
                    Counts.of(quotas.stats(quota.name())),
                    limitAdaptations(quota.adaptations()),
                    quota.overrides(),
                    settings,
                    quota.ledger(),
                    quota.pushback(),
                    quota.headerLimit(),
                    quota.queueDelay() == null ? null : QueueDelay.of(quota.queueDelay()),
                    quota.kvCache(),
                    quota.alternatives(),
                    quota.runs(),
                    keys,
                    quota.shared() && StoreStatus.isReachable(quotas.getStore(), quota)
                            ? List.of(
                                    "total",
                                    "balances",
                                    "keys.limits",
                                    "keys.balances",
                                    "overrides",
                                    "adaptations.backoff")
                            : List.of(),
                    quotas.getCurrentDate().toString(),
                    Instant.EPOCH
                            .plus(
                                    quotas.getTimeSource().nowMicros()
                                            - quotas.getTimeSource().wallClockLagMicros(),
                                    ChronoUnit.MICROS)
                            .toString());
        }
    }

    record LimitUsage(
            String limit,
            String unit,
            double amount,
            @Nullable Double periodSeconds,
            double capacity,
            double used,
            double remaining,
            String source,
            String layer,
            boolean loan) {

        static LimitUsage of(QuotaSnapshot.Use usage) {
            return new LimitUsage(
                    usage.limit(),
                    usage.unit(),
                    usage.amount(),
                    usage.period() == null ? null : usage.period().toMillis() / 1e3,
                    usage.capacity(),
                    usage.used(),
                    usage.remaining(),
                    usage.source(),
                    usage.layer(),
                    usage.loan());
        }
    }

    /** This node's counters since startup. Reasons with a count of zero are omitted. */
    record Counts(
            long admitted,
            Map<Reason, Long> refused,
            Map<Reason, Long> shadowed,
            long borrowed,
            long yielded,
            Map<String, Double> spent) {

        static Counts of(QuotaStats stats) {
            return new Counts(
                    sumOverPriorities(stats::admitted),
                    countByReason(reason -> sumOverPriorities(priority -> stats.refused(priority, reason))),
                    countByReason(reason -> sumOverPriorities(priority -> stats.shadowed(priority, reason))),
                    stats.borrowed(),
                    stats.yielded(),
                    stats.spent());
        }

        private static long sumOverPriorities(ToLongFunction<Priority> count) {
            return Arrays.stream(Priority.values()).mapToLong(count).sum();
        }

        private static Map<Reason, Long> countByReason(ToLongFunction<Reason> count) {
            Map<Reason, Long> counts = new EnumMap<>(Reason.class);
            for (Reason reason : Reason.values()) {
                counts.put(reason, count.applyAsLong(reason));
            }
            counts.values().removeIf(calls -> calls == 0);
            return counts;
        }
    }

    /** The breaker can affect any number of keys, so the list is truncated to the adaptations with the lowest factors. */
    private static List<QuotaSnapshot.Adaptation> limitAdaptations(List<QuotaSnapshot.Adaptation> adaptations) {
        return adaptations.stream()
                .sorted(Comparator.comparing(
                                (QuotaSnapshot.Adaptation it) -> it.kind().equals("breaker"))
                        .thenComparingDouble(QuotaSnapshot.Adaptation::factor))
                .limit(MAX_ADAPTATION_COUNT)
                .toList();
    }

    record QueueDelay(long currentMillis, long targetMillis) {
        static QueueDelay of(QuotaSnapshot.QueueDelay snapshot) {
            return new QueueDelay(
                    snapshot.current().toMillis(), snapshot.target().toMillis());
        }
    }

    record Key(
            String key,
            String status,
            @Nullable String tier,
            String mode,
            double weight,
            List<LimitUsage> limits,
            List<Balance> balances,
            List<String> spentBudgets,
            int waiting,
            long recentCalls,
            long recentRefusals,
            @Nullable Priority priority,
            long waitedMillis,
            boolean seen,
            List<QuotaSnapshot.Adaptation> adaptations)
            implements OperationResponseBody {

        static Key of(QuotaSnapshot.Key key) {
            return new Key(
                    key.key(),
                    key.status(),
                    key.tier(),
                    key.mode(),
                    key.weight(),
                    mapList(key.limits(), LimitUsage::of),
                    Balance.of(key.balances()),
                    key.spentBudgets(),
                    key.waiting(),
                    key.recentCalls(),
                    key.recentRefusals(),
                    key.priority(),
                    key.waited().toMillis(),
                    key.seen(),
                    limitAdaptations(key.adaptations()));
        }
    }

    private static <A, B> List<B> mapList(List<A> list, Function<A, B> mapper) {
        return list.stream().map(mapper).toList();
    }

    private static @Nullable String formatInstant(@Nullable Instant time) {
        return Objects.toString(time, null);
    }
}
