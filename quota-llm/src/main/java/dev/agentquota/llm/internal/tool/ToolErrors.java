package dev.agentquota.llm.internal.tool;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.internal.finalanswer.FinalAnswerState;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.agentquota.spi.ProviderResponseException;
import java.io.InterruptedIOException;
import java.nio.channels.ClosedByInterruptException;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Classifies the errors of tools. */
public final class ToolErrors {
    private static final int MAX_CAUSE_DEPTH = 32;

    /**
     * An MCP error result has only a message. The status must start it, after the prefixes that Spring AI adds, so that
     * an argument which the message quotes cannot trigger backoff.
     */
    private static final Pattern TOO_MANY_REQUESTS = Pattern.compile(
            "(?:Error calling tool: \\[TextContent\\[annotations=null, text=)?(?:Error invoking method: \\w+\\R)?"
                    + "(?:HTTP )?429(?: Too Many Requests| -|:)");

    private static final Pattern TIMED_OUT = Pattern.compile("(?i:timed out)|TimeoutException");

    private ToolErrors() {}

    /** Returns whether {@code error} is a refusal or a skip after which the tool loop continues. */
    public static boolean isMessageForModel(@Nullable Throwable error) {
        return error instanceof ToolCallSkippedException
                || (error instanceof QuotaExceededException refusal
                        && refusal.reason() != QuotaExceededException.Reason.RUN_LIMIT);
    }

    /**
     * If {@code error} would end a run that can still give a final answer, makes the run's next request final and
     * returns the message for the model. Otherwise returns null.
     */
    public static @Nullable ToolCallSkippedException findFinalAnswerSkip(Caller caller, Throwable error) {
        FinalAnswerState state = FinalAnswerState.find(caller);
        return state == null
                ? null
                : streamCauses(error)
                        .filter(cause -> cause instanceof QuotaExceededException refusal
                                && refusal.reason() == QuotaExceededException.Reason.RUN_LIMIT)
                        .findFirst()
                        .map(refusal -> state.trySkipTool(((QuotaExceededException) refusal).limit()))
                        .orElse(null);
    }

    /** Returns false for a timeout or a cancellation, after which the provider may have done the work. */
    static boolean isRefundable(Throwable error) {
        return streamCauses(error)
                .noneMatch(cause -> cause instanceof TimeoutException
                        || cause instanceof CancellationException
                        || cause instanceof InterruptedException
                        || cause instanceof InterruptedIOException
                        || cause instanceof ClosedByInterruptException
                        // HTTP clients have timeout classes with no common supertype.
                        || cause.getClass().getSimpleName().endsWith("TimeoutException"));
    }

    static boolean isRefusal(Throwable error) {
        return streamCauses(error).anyMatch(QuotaExceededException.class::isInstance);
    }

    /** Returns the exception that stands for an error result. */
    static Throwable fromMessage(String message) {
        if (TOO_MANY_REQUESTS.matcher(message).lookingAt()) {
            return new ProviderResponseException(429, _ -> null, message);
        }
        return TIMED_OUT.matcher(message).find()
                ? new TimeoutException("The tool reported a timeout")
                : new IllegalStateException("The tool returned an error");
    }

    /** Returns the 429 that a remote tool's error result reports, and otherwise {@code error}. */
    static Throwable toProviderError(Throwable error) {
        String message = error.getMessage();
        return message != null
                        && message.startsWith("Error calling tool: ")
                        && TOO_MANY_REQUESTS.matcher(message).lookingAt()
                ? fromMessage(message)
                : error;
    }

    private static Stream<Throwable> streamCauses(Throwable error) {
        return Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(MAX_CAUSE_DEPTH);
    }
}
