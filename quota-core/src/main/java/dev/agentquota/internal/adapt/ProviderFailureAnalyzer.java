package dev.agentquota.internal.adapt;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.EngineLog;
import java.io.InterruptedIOException;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Finds provider throttling in a failed call's exception, and attributes it to the innermost call only. */
final class ProviderFailureAnalyzer {
    private static final int MAX_CAUSE_DEPTH = 16;

    private final List<ProviderError.Classifier> classifiers;

    /** The first report of each provider error that may still be propagating to enclosing calls. */
    private final Cache<Throwable, ErrorReport> firstReports =
            Caffeine.newBuilder().weakKeys().executor(Runnable::run).build();

    private record ErrorReport(List<Quota> quotas, long reportedAt) {}

    ProviderFailureAnalyzer(List<ProviderError.Classifier> customClassifiers) {
        classifiers = Stream.concat(customClassifiers.stream(), Stream.of(new DefaultErrorClassifier()))
                .toList();
    }

    /** Returns whether {@code error} is a refusal or a cancellation, which counts as neither failure nor success. */
    static boolean isNeutral(Throwable error) {
        return streamCauses(error)
                .anyMatch(cause -> cause instanceof QuotaExceededException
                        || cause instanceof CancellationException
                        || cause instanceof InterruptedException);
    }

    private static Stream<Throwable> streamCauses(Throwable error) {
        return Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(MAX_CAUSE_DEPTH);
    }

    Optional<ProviderError> findThrottlingError(QuotaPlan[] quotaPlans, Throwable error, long admittedAt, long now) {
        for (Throwable cause : streamCauses(error)
                .takeWhile(cause -> !(cause instanceof QuotaExceededException))
                .toList()) {
            ProviderError providerError = classifyCause(cause);
            if (providerError != null) {
                return !providerError.billing() && isInnermost(quotaPlans, cause, admittedAt, now)
                        ? Optional.of(providerError)
                        : Optional.empty();
            }
        }
        return Optional.empty();
    }

    /** The clients' timeout exceptions share no supertype, so they are recognized by name. */
    boolean isOverload(Throwable error) {
        return !isNeutral(error)
                && streamCauses(error)
                        .anyMatch(cause -> cause.getClass().getSimpleName().endsWith("TimeoutException")
                                || cause instanceof InterruptedIOException
                                || Optional.ofNullable(classifyCause(cause))
                                        .filter(providerError -> providerError.status() == 503)
                                        .isPresent());
    }

    /** Returns the first HTTP status that a known client stored in {@code error} or its causes, or 0. */
    static int getHttpStatus(Throwable error) {
        return streamCauses(error)
                .flatMap(cause -> ProviderErrorResponse.of(cause).stream())
                .mapToInt(ProviderErrorResponse::status)
                .findFirst()
                .orElse(0);
    }

    /** Makes all currently running calls count as enclosing calls for {@code error}. */
    void markReported(Throwable error, long now) {
        streamCauses(error).forEach(cause -> firstReports.put(cause, new ErrorReport(List.of(), now)));
    }

    private @Nullable ProviderError classifyCause(Throwable cause) {
        for (ProviderError.Classifier classifier : classifiers) {
            try {
                Optional<ProviderError> providerError = classifier.classify(cause);
                if (providerError.isPresent()) {
                    return providerError.get();
                }
            } catch (RuntimeException e) {
                EngineLog.warn("A ProviderError.Classifier failed", e);
            }
        }
        return null;
    }

    /**
     * An enclosing call was admitted before the first report and has different quotas. Any other report is a reuse of
     * the exception instance.
     */
    private boolean isInnermost(QuotaPlan[] quotaPlans, Throwable cause, long admittedAt, long now) {
        ErrorReport report =
                new ErrorReport(Stream.of(quotaPlans).map(QuotaPlan::quota).toList(), now);
        AtomicBoolean innermost = new AtomicBoolean();
        firstReports.asMap().compute(cause, (_, first) -> {
            innermost.set(first == null || admittedAt > first.reportedAt || first.quotas.equals(report.quotas));
            return innermost.get() ? report : first;
        });
        return innermost.get();
    }
}
