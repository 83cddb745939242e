package dev.agentquota;

import dev.agentquota.internal.support.MessageText;
import java.time.Duration;
import java.util.Optional;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Thrown when a call is refused. It has no stack trace, because refusals are expected and can be frequent. */
public final class QuotaExceededException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    /** Why a call was refused. */
    public enum Reason {
        /** A limit has no capacity, and none is expected within the call's maximum wait. */
        LIMIT,
        /** The call's maximum wait elapsed. */
        TIMEOUT,
        /** Too many calls are waiting. */
        QUEUE_FULL,
        /** The cost exceeds the limit's total capacity. */
        TOO_LARGE,
        /** The quota or the key is paused, by its {@code mode} or by backoff. */
        PAUSED,
        /** The quota is shedding calls of this priority. */
        SHED,
        /** The key is new, and its tier already has {@code max-keys} active keys. */
        TOO_MANY_KEYS,
        /** The store is not responding. */
        STORE_UNAVAILABLE,
        /** The quotas have been closed. */
        SHUTDOWN,
        /** The call's run has reached its {@code per-run} limit. Retrying will not succeed. */
        RUN_LIMIT
    }

    private final Reason reason;
    private final String quota;
    private final @Nullable String key;
    private final String limit;
    private final @Nullable Duration retryAfter;
    private final transient @Nullable Supplier<String> detail;
    private final transient @Nullable Supplier<Balance> balance;

    /** Creates a refusal, for testing code that handles one. */
    public QuotaExceededException(
            Reason reason, String quota, @Nullable String key, String limit, @Nullable Duration retryAfter) {
        this(reason, quota, key, limit, retryAfter, null, null);
    }

    /** Creates a refusal with a message detail and a balance. Both suppliers are evaluated lazily. */
    public QuotaExceededException(
            Reason reason,
            String quota,
            @Nullable String key,
            String limit,
            @Nullable Duration retryAfter,
            @Nullable Supplier<String> detail,
            @Nullable Supplier<Balance> balance) {
        super(null, null, true, false);
        this.reason = reason;
        this.quota = quota;
        this.key = key;
        this.limit = limit;
        this.retryAfter = retryAfter;
        this.detail = detail;
        this.balance = balance;
    }

    public Reason reason() {
        return reason;
    }

    /** The quota that refused. */
    public String quota() {
        return quota;
    }

    /** The call's key on that quota, if it had one. */
    public @Nullable String key() {
        return key;
    }

    /**
     * The limit or setting that caused the refusal, such as {@code 20/min} or {@code concurrency 5}; empty if there is
     * none.
     */
    public String limit() {
        return limit;
    }

    /**
     * The delay until every limit has capacity, assuming no other calls. Empty if it is unpredictable, as for a
     * concurrency limit.
     */
    public Optional<Duration> retryAfter() {
        return Optional.ofNullable(retryAfter);
    }

    /** The balance of the budget that refused the call. Empty if the refusal was not caused by a budget. */
    public Optional<Balance> balance() {
        return Optional.ofNullable(balance).map(Supplier::get);
    }

    /** Omits the key, because the message may be shown to a model or to another customer. */
    @Override
    public String getMessage() {
        return "Quota " + MessageText.quote(quota) + " refused the call: " + reason
                + (limit.isEmpty() ? "" : " (" + limit + ")")
                + (detail == null ? "" : detail.get())
                + (retryAfter == null
                        ? ""
                        : "; retry after " + retryAfter.plusNanos(999_999).toMillis() + " ms");
    }
}
