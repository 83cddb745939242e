package dev.agentquota;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.RequestFields;
import dev.agentquota.store.Costs;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The quotas, keys and costs of a call. Immutable; a reused request is faster because it caches its plan.
 *
 * <p>Each method applies to all quotas combined so far. To set a key or a cost for one quota only, do so before {@link
 * #and} or {@link #or}.
 */
public final class QuotaRequest extends RequestFields<QuotaRequest, Caller> {
    /** The maximum length of a key, in characters. */
    public static final int MAX_KEY_LENGTH = QuotaKeys.MAX_LENGTH;

    private static final RequestOptions<Caller> DEFAULT_OPTIONS =
            new RequestOptions<>(Caller.none(), null, null, null, null, null, null);
    private static final int MAX_ALTERNATIVE_COUNT = 32;

    private QuotaRequest(
            String quota,
            @Nullable String key,
            Costs costs,
            @Nullable QuotaRequest next,
            RequestOptions<Caller> options) {
        super(quota, key, costs, next, options, List.of());
    }

    private QuotaRequest(QuotaRequest first, List<QuotaRequest> alternatives) {
        super(first.quota, first.key, first.costs, first.next, first.options, alternatives);
    }

    private QuotaRequest mapAlternatives(UnaryOperator<QuotaRequest> update) {
        List<QuotaRequest> updated = alternatives.stream().map(update).toList();
        return new QuotaRequest(updated.get(0), updated);
    }

    /** Creates a request for one call on {@code quota}, with a cost of one request. */
    public static QuotaRequest of(String quota) {
        return new QuotaRequest(requireNonNull(quota, "quota"), null, Costs.NONE, null, DEFAULT_OPTIONS);
    }

    /**
     * Sets the key. If it is unset, null or blank, the quota's {@code key-by} derives it from the caller.
     *
     * @throws IllegalArgumentException if {@code key} is longer than {@link #MAX_KEY_LENGTH}
     */
    public QuotaRequest key(@Nullable String key) {
        return !alternatives.isEmpty()
                ? mapAlternatives(alternative -> alternative.key(key))
                : new QuotaRequest(
                        quota, QuotaKeys.normalizeKey(key), costs, next == null ? null : next.key(key), options);
    }

    /**
     * Reserves {@code estimate} in {@code unit}; {@link Permit#settle} can correct it later. Units are
     * case-insensitive.
     *
     * @throws IllegalArgumentException if {@code estimate} is negative or not finite
     */
    public QuotaRequest cost(String unit, double estimate) {
        return cost(unit, estimate, estimate);
    }

    /**
     * Like {@link #cost(String, double)}, with the call's maximum cost. A budget admits the call if {@code estimate}
     * fits, then holds {@code atMost} while it runs, so that concurrent calls cannot spend the same remainder. Other
     * limits reserve {@code estimate}. If {@code atMost} is below {@code estimate}, it is raised to {@code estimate}.
     *
     * @throws IllegalArgumentException if an amount is negative or not finite
     */
    public QuotaRequest cost(String unit, double estimate, double atMost) {
        return !alternatives.isEmpty()
                ? mapAlternatives(alternative -> alternative.cost(unit, estimate, atMost))
                : new QuotaRequest(
                        quota,
                        key,
                        costs.with(unit, estimate, atMost < 0 ? atMost : Math.max(estimate, atMost)),
                        next == null ? null : next.cost(unit, estimate, atMost),
                        options);
    }

    /** Sets the model name that is recorded in the ledger and in spend events. */
    public QuotaRequest model(@Nullable String model) {
        return updateOptions(current -> new RequestOptions<>(
                current.requestCaller(),
                current.enclosingCaller(),
                current.defaultMaxWait(),
                model,
                current.tool(),
                current.rank(),
                current.maxWaitByQuota()));
    }

    /** Sets the tool name that is recorded in the ledger. */
    public QuotaRequest tool(@Nullable String tool) {
        return updateOptions(current -> new RequestOptions<>(
                current.requestCaller(),
                current.enclosingCaller(),
                current.defaultMaxWait(),
                current.model(),
                tool,
                current.rank(),
                current.maxWaitByQuota()));
    }

    /** Sets the priority. A lower-priority caller lowers it, unless it is {@code CRITICAL}. */
    public QuotaRequest priority(Priority priority) {
        return updateCaller(requestCaller -> requestCaller.withPriority(requireNonNull(priority, "priority")));
    }

    /** Sets the key's tier, overriding the caller's. */
    public QuotaRequest tier(@Nullable String tier) {
        return updateCaller(requestCaller -> requestCaller.withTier(tier));
    }

    /** Sets the maximum wait, overriding the caller's and the quota's. With zero, the call is never queued. */
    public QuotaRequest maxWait(Duration maxWait) {
        return updateCaller(requestCaller -> requestCaller.withMaxWait(requireNonNull(maxWait, "maxWait")))
                .updateOptions(current -> current.withMaxWaitByQuota(null));
    }

    /** Sets the maximum wait for when the request, the caller and the quota set none. The default is 30 seconds. */
    public QuotaRequest defaultMaxWait(Duration maxWait) {
        return updateOptions(current -> new RequestOptions<>(
                current.requestCaller(),
                current.enclosingCaller(),
                maxWait,
                current.model(),
                current.tool(),
                current.rank(),
                current.maxWaitByQuota()));
    }

    /** Sets the caller, overriding the current thread's. */
    public QuotaRequest caller(Caller caller) {
        return updateOptions(current -> new RequestOptions<>(
                current.requestCaller(),
                caller,
                current.defaultMaxWait(),
                current.model(),
                current.tool(),
                current.rank(),
                current.maxWaitByQuota()));
    }

    /**
     * Combines two requests: the call acquires all their quotas atomically. If both set a maximum wait, the shorter
     * applies, except that of a request whose quotas are all in shadow mode. If one has alternatives, the other is combined with each of them.
     *
     * @throws IllegalArgumentException if both name the same quota, or both have alternatives
     */
    public QuotaRequest and(QuotaRequest other) {
        if (!alternatives.isEmpty() && !other.alternatives.isEmpty()) {
            throw new IllegalArgumentException("Both requests have alternatives. List each combination with or()");
        }
        if (!alternatives.isEmpty() || !other.alternatives.isEmpty()) {
            return alternatives.isEmpty()
                    ? other.mapAlternatives(this::and)
                    : mapAlternatives(alternative -> alternative.and(other));
        }
        RequestOptions<Caller> merged = other.options.equals(DEFAULT_OPTIONS)
                ? options
                : mergeOptions(
                        options,
                        other.options,
                        options.model() != null ? options.model() : other.options.model(),
                        options.rank() != null ? options.rank() : other.options.rank());
        if (merged.requestCaller().maxWait() != null) {
            // Only the planner knows which quotas are in shadow mode.
            Map<String, Duration> maxWaits = new HashMap<>();
            addMaxWaitsTo(maxWaits);
            other.addMaxWaitsTo(maxWaits);
            merged = merged.withMaxWaitByQuota(maxWaits);
        }
        return mergeSorted(this, other, merged);
    }

    private void addMaxWaitsTo(Map<String, Duration> maxWaits) {
        Duration maxWait = options.requestCaller().maxWait();
        if (options.maxWaitByQuota() != null) {
            maxWaits.putAll(options.maxWaitByQuota());
        } else if (maxWait != null) {
            for (QuotaRequest current = this; current != null; current = current.next) {
                maxWaits.put(current.quota, maxWait);
            }
        }
    }

    private static RequestOptions<Caller> mergeOptions(
            RequestOptions<Caller> first,
            RequestOptions<Caller> second,
            @Nullable String model,
            @Nullable AlternativeRank rank) {
        Caller requestCaller = first.requestCaller().mergeWithOuter(second.requestCaller());
        Duration secondMaxWait = second.requestCaller().maxWait();
        if (secondMaxWait != null && secondMaxWait.compareTo(requireNonNull(requestCaller.maxWait())) < 0) {
            requestCaller = requestCaller.withMaxWait(secondMaxWait);
        }
        return new RequestOptions<>(
                requestCaller,
                first.enclosingCaller() != null ? first.enclosingCaller() : second.enclosingCaller(),
                first.defaultMaxWait() != null ? first.defaultMaxWait() : second.defaultMaxWait(),
                model,
                first.tool() != null ? first.tool() : second.tool(),
                rank,
                secondMaxWait == null ? first.maxWaitByQuota() : null);
    }

    /**
     * Adds an alternative. The call is admitted on the first alternative with capacity, or waits for the first to get
     * capacity, and is charged only for that one; see {@link Permit#choice}. If all refuse, the refusal with the
     * earliest retry time is reported. An alternative inherits the first request's caller, priority, tier and maximum
     * wait, but has its own keys and costs.
     *
     * @throws IllegalArgumentException if there would be more than 32 alternatives
     */
    public QuotaRequest or(QuotaRequest other) {
        return or(other, Duration.ZERO);
    }

    /**
     * Like {@link #or(QuotaRequest)}, but eligible only after {@code afterWaiting}, or once no earlier alternative can
     * be admitted in time.
     */
    public QuotaRequest or(QuotaRequest other, Duration afterWaiting) {
        if (afterWaiting.isNegative()) {
            throw new IllegalArgumentException("afterWaiting is negative: " + afterWaiting);
        }
        List<QuotaRequest> combined = new ArrayList<>(
                alternatives.isEmpty()
                        ? List.of(updateOptions(current -> mergeOptions(
                                current, DEFAULT_OPTIONS, current.model(), new AlternativeRank(0, Duration.ZERO))))
                        : alternatives);
        for (QuotaRequest alternative : other.alternatives.isEmpty() ? List.of(other) : other.alternatives) {
            AlternativeRank nestedRank = alternative.options.rank();
            AlternativeRank rank = new AlternativeRank(
                    combined.size(),
                    nestedRank == null || nestedRank.eligibleAfter().compareTo(afterWaiting) < 0
                            ? afterWaiting
                            : nestedRank.eligibleAfter());
            combined.add(alternative.updateOptions(current -> mergeOptions(current, options, current.model(), rank)));
        }
        if (combined.size() > MAX_ALTERNATIVE_COUNT) {
            throw new IllegalArgumentException("A call has at most " + MAX_ALTERNATIVE_COUNT + " alternatives");
        }
        return new QuotaRequest(combined.get(0), List.copyOf(combined));
    }

    private static QuotaRequest mergeSorted(QuotaRequest left, QuotaRequest right, RequestOptions<Caller> options) {
        int comparison = left.quota.compareTo(right.quota);
        if (comparison == 0) {
            throw new IllegalArgumentException(
                    "A call names quota '" + left.quota + "' twice. For two kinds of key, define two quotas.");
        }
        QuotaRequest first = comparison < 0 ? left : right;
        QuotaRequest second = comparison < 0 ? right : left;
        return new QuotaRequest(
                first.quota,
                first.key,
                first.costs,
                first.next == null ? second : mergeSorted(first.next, second, options),
                options);
    }

    private QuotaRequest updateCaller(UnaryOperator<Caller> update) {
        return updateOptions(current -> new RequestOptions<>(
                update.apply(current.requestCaller()),
                current.enclosingCaller(),
                current.defaultMaxWait(),
                current.model(),
                current.tool(),
                current.rank(),
                current.maxWaitByQuota()));
    }

    private QuotaRequest updateOptions(UnaryOperator<RequestOptions<Caller>> update) {
        return alternatives.isEmpty()
                ? new QuotaRequest(quota, key, costs, next, update.apply(options))
                : mapAlternatives(alternative -> alternative.updateOptions(update));
    }

    @Override
    public String toString() {
        return !alternatives.isEmpty()
                ? alternatives.stream().map(QuotaRequest::toString).collect(Collectors.joining(" or "))
                : quota + (key == null ? "" : "[" + key + "]") + (next == null ? "" : " and " + next);
    }
}
