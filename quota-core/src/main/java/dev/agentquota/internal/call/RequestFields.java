package dev.agentquota.internal.call;

import dev.agentquota.store.Costs;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The fields of a {@code QuotaRequest}, which the engine reads through {@link InternalFieldAccess}.
 *
 * @param <R> the request class
 * @param <C> the caller class
 */
public abstract class RequestFields<R, C> {
    /**
     * Options that apply to all quotas of a call.
     *
     * @param requestCaller the caller attributes set on the request
     * @param enclosingCaller the explicit caller, or null to use the current thread's
     * @param maxWaitByQuota the maximum waits of the combined requests, or null if that of {@code requestCaller} was set for all quotas
     */
    public record RequestOptions<C>(
            C requestCaller,
            @Nullable C enclosingCaller,
            @Nullable Duration defaultMaxWait,
            @Nullable String model,
            @Nullable String tool,
            @Nullable AlternativeRank rank,
            @Nullable Map<String, Duration> maxWaitByQuota) {
        public RequestOptions<C> withMaxWaitByQuota(@Nullable Map<String, Duration> maxWaits) {
            return new RequestOptions<>(requestCaller, enclosingCaller, defaultMaxWait, model, tool, rank, maxWaits);
        }
    }

    /**
     * A request's position among a call's alternatives.
     *
     * @param eligibleAfter how long the call waits for earlier alternatives before it may use this one
     */
    public record AlternativeRank(int index, Duration eligibleAfter) {}

    protected final String quota;
    protected final @Nullable String key;
    protected final Costs costs;

    /** The remaining quotas, sorted by name, which is the order in which a store locks them. */
    protected final @Nullable R next;

    protected final RequestOptions<C> options;

    /** All alternatives of the call, or empty. If not empty, the other fields are those of the first alternative. */
    protected final List<R> alternatives;

    /** The latest plan for this request. The data race is benign: a plan is immutable and validated before use. */
    @Nullable
    Object cachedPlan;

    protected RequestFields(
            String quota,
            @Nullable String key,
            Costs costs,
            @Nullable R next,
            RequestOptions<C> options,
            List<R> alternatives) {
        this.alternatives = alternatives;
        this.quota = quota;
        this.key = key;
        this.costs = costs;
        this.next = next;
        this.options = options;
    }
}
