package dev.agentquota.llm.internal.http;

import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Decides after each attempt of an exchange whether to send another, and which outcome the client receives. That is the last one,
 * unless an alternative was at fault: a revoked spare key must not turn a 429, which the client would retry, into a 401.
 *
 * @param <R> the client's response type
 */
public final class FailoverSequence<R> {
    /** A response or an error. */
    public record Outcome<R>(@Nullable R response, @Nullable Throwable error) {}

    private final ModelExchange exchange;
    private final Consumer<R> discard;
    private @Nullable Outcome<R> retainedOutcome;

    /** @param discard closes a response that the client does not receive */
    public FailoverSequence(ModelExchange exchange, Consumer<R> discard) {
        this.exchange = exchange;
        this.discard = discard;
    }

    /** Returns the outcome for the client, or null if the exchange has another attempt to admit and send. */
    public @Nullable Outcome<R> onAttemptEnded(@Nullable R response, @Nullable Throwable error) {
        Outcome<R> outcome = new Outcome<>(response, error);
        Throwable uploadRefusal = exchange.getUploadRefusal();
        if (uploadRefusal != null) {
            // Each client wraps or replaces the error of a request body in its own way.
            discardOutcome(outcome);
            return new Outcome<>(null, uploadRefusal);
        }
        if (error != null) {
            exchange.getAttempt().settleFailed(error);
        }
        if (exchange.tryResendUnchanged()) {
            discardOutcome(outcome);
            return null;
        }
        boolean alternativeAtFault = exchange.getAttempt().isAlternativeAtFault();
        boolean retainable = error != null || exchange.isResponseFullyRead();
        boolean failedOver = exchange.tryFailover();
        boolean prefersEarlier =
                failedOver ? alternativeAtFault || !retainable : alternativeAtFault && retainedOutcome != null;
        discardOutcome(prefersEarlier ? outcome : retainedOutcome);
        retainedOutcome = prefersEarlier ? retainedOutcome : outcome;
        return failedOver ? null : retainedOutcome;
    }

    private void discardOutcome(@Nullable Outcome<R> outcome) {
        if (outcome != null && outcome.response != null) {
            discard.accept(outcome.response);
        }
    }
}
