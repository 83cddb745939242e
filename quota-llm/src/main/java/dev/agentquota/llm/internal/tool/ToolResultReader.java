package dev.agentquota.llm.internal.tool;

import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Reads a framework's result type.
 *
 * @param toText gives the result's content, or the message of an error
 */
public record ToolResultReader<T extends @Nullable Object>(Predicate<T> isError, Function<T, String> toText) {
    /** Returns the reader for tools that report errors only by throwing. */
    public static <T extends @Nullable Object> ToolResultReader<T> forPlainValues() {
        return new ToolResultReader<T>(_ -> false, String::valueOf);
    }
}
