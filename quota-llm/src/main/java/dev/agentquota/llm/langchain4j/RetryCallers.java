package dev.agentquota.llm.langchain4j;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.Expiry;
import com.github.benmanes.caffeine.cache.RemovalCause;
import com.github.benmanes.caffeine.cache.Ticker;
import dev.agentquota.Caller;
import dev.agentquota.spi.CallerContext;
import dev.agentquota.spi.MissingCallerException;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.internal.RetryUtils;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * Finds the caller of an asynchronous retry. LangChain4j sends it from a timer, with no context, so it is matched to a
 * failed attempt by its URL and body. A retry is not sent unless all attempts that it could follow have the same tenant
 * and user.
 */
final class RetryCallers {
    private static final String RETRY_POLICY_CLASS = "dev.langchain4j.internal.RetryUtils$RetryPolicy";

    /** How long a failure is kept beyond twice its backoff. */
    private static final Duration RETENTION_MARGIN = Duration.ofMinutes(1);

    private static final int MAX_CALLER_COUNT = 1024;

    /** @param retryCount an upper bound on the number of earlier attempts of the same call */
    record RequestAttempt(Caller caller, int retryCount) {}

    /** The failures of one request that no retry has followed yet. Modified only in the cache's {@code compute}. */
    private static final class FailedAttempts {
        private final Deque<Caller> callers = new ArrayDeque<>();
        private boolean isAmbiguous;
        private int maxRetryCount;

        void addAttempt(RequestAttempt attempt) {
            Caller caller = attempt.caller();
            isAmbiguous |= callers.size() == MAX_CALLER_COUNT
                    || (!callers.isEmpty() && !hasSameIdentity(caller, callers.getLast()));
            maxRetryCount = Math.max(maxRetryCount, attempt.retryCount());
            if (isAmbiguous) {
                callers.clear();
            } else {
                callers.addLast(caller);
            }
        }

        private static boolean hasSameIdentity(Caller first, Caller second) {
            return Objects.equals(first.tenant(), second.tenant()) && Objects.equals(first.user(), second.user());
        }

        Duration computeRetention() {
            int backoffMillis = (int) RetryUtils.DEFAULT_RETRY_POLICY.rawDelayMs(maxRetryCount);
            return RETENTION_MARGIN.plusMillis(2L * backoffMillis);
        }
    }

    private final Ticker ticker;
    private final Cache<Integer, FailedAttempts> failuresByRequestHash;

    /** Until this time, a retry may follow a failure that was evicted. */
    private final AtomicLong incompleteUntilNanos;

    private volatile boolean hasSeenCaller;

    RetryCallers() {
        this(Ticker.systemTicker(), 100_000);
    }

    RetryCallers(Ticker ticker, int maxRequestCount) {
        this.ticker = ticker;
        this.incompleteUntilNanos = new AtomicLong(ticker.read());
        this.failuresByRequestHash = Caffeine.newBuilder()
                .ticker(ticker)
                .maximumSize(maxRequestCount)
                .expireAfter(Expiry.<Integer, FailedAttempts>writing((_, failures) -> failures.computeRetention()))
                .evictionListener((_, failures, cause) -> recordEviction(failures, cause))
                .executor(Runnable::run)
                .build();
    }

    private void recordEviction(@Nullable FailedAttempts failures, RemovalCause cause) {
        if (failures != null && cause == RemovalCause.SIZE) {
            incompleteUntilNanos.accumulateAndGet(
                    ticker.read() + failures.computeRetention().toNanos(), Math::max);
        }
    }

    /** Returns the attempt that the current thread is making, which is that of {@code threadCaller} unless it is a retry. */
    RequestAttempt startAttempt(HttpRequest request, Caller threadCaller) {
        if (!CallerContext.isEmpty(threadCaller)) {
            hasSeenCaller = true;
        } else if (hasSeenCaller && isRetry()) {
            return takeRetry(request);
        }
        return new RequestAttempt(threadCaller, 0);
    }

    void recordFailure(HttpRequest request, RequestAttempt attempt) {
        failuresByRequestHash.asMap().compute(hashRequest(request), (_, existing) -> {
            FailedAttempts failures = existing != null ? existing : new FailedAttempts();
            failures.addAttempt(attempt);
            return failures;
        });
    }

    /** Takes the latest failure, because an earlier one may have had no retry left. */
    RequestAttempt takeRetry(HttpRequest request) {
        @Nullable RequestAttempt[] retry = new RequestAttempt[1];
        failuresByRequestHash.asMap().computeIfPresent(hashRequest(request), (_, failures) -> {
            if (failures.isAmbiguous) {
                return failures;
            }
            retry[0] = new RequestAttempt(failures.callers.removeLast(), failures.maxRetryCount + 1);
            return failures.callers.isEmpty() ? null : failures;
        });
        RequestAttempt attempt = retry[0];
        if (attempt == null || ticker.read() - incompleteUntilNanos.get() < 0) {
            throw new MissingCallerException("LangChain4j retried an asynchronous request without its caller, and the"
                    + " failed attempts with the same body do not identify one tenant and user. Set maxRetries(0) on"
                    + " the model, and retry in your code");
        }
        return attempt;
    }

    /** A collision can only make a retry ambiguous. */
    private static int hashRequest(HttpRequest request) {
        return Objects.hash(request.url(), request.body());
    }

    /** A first attempt is called by {@code withRetryAsync}, and a retry by the policy's own lambda. */
    private static boolean isRetry() {
        return StackWalker.getInstance()
                .walk(frames -> frames.filter(frame -> frame.getClassName().equals(RETRY_POLICY_CLASS))
                        .limit(2)
                        .anyMatch(frame -> frame.getMethodName().startsWith("lambda$attemptAsync")));
    }
}
