package dev.agentquota.llm.internal.meter;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.spi.MissingCallerException;
import dev.agentquota.spi.MissingKeyException;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Finds a {@link QuotaExceededException} in the cause chain of a client's exception. */
public final class RefusalExceptions {
    private static final int MAX_CAUSE_DEPTH = 32;

    private RefusalExceptions() {}

    private static Stream<Throwable> getCauses(Throwable error) {
        return Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(MAX_CAUSE_DEPTH);
    }

    public static @Nullable QuotaExceededException findRefusal(Throwable error) {
        return getCauses(error)
                .filter(QuotaExceededException.class::isInstance)
                .map(QuotaExceededException.class::cast)
                .findFirst()
                .orElse(null);
    }

    /** Returns the refusal or the missing caller or key that caused {@code error}, or else {@code error}. */
    public static Throwable unwrapQuotaError(Throwable error) {
        QuotaExceededException refusal = findRefusal(error);
        return refusal != null ? refusal : Objects.requireNonNullElse(findMissingCaller(error), error);
    }

    private static @Nullable RuntimeException findMissingCaller(Throwable error) {
        return getCauses(error)
                .filter(cause -> cause instanceof MissingCallerException || cause instanceof MissingKeyException)
                .map(RuntimeException.class::cast)
                .findFirst()
                .orElse(null);
    }

    /**
     * Throws the refusal in a tool's {@code error} if its reason is a run limit. This ends the tool loop, because every
     * retry by the model would also be refused. A missing caller or key is thrown too, because only the application can fix it.
     */
    public static void throwIfRunLimitReached(Throwable error) {
        RuntimeException missingCaller = findMissingCaller(error);
        if (missingCaller != null) {
            throw missingCaller;
        }
        QuotaExceededException refusal = findRefusal(error);
        if (refusal != null && refusal.reason() == QuotaExceededException.Reason.RUN_LIMIT) {
            throw refusal;
        }
    }
}
