package dev.agentquota.llm.internal.wire;

import java.util.List;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Read access to the headers of a request or a response. */
@FunctionalInterface
public interface HeaderLookup {
    /**
     * Returns the first value of a header, or null. {@code name} is in lower case and is matched case-insensitively.
     */
    @Nullable
    String getFirst(String name);

    /** Adapts a function that returns all values of a header. */
    static HeaderLookup ofValues(Function<String, List<String>> values) {
        return name -> {
            List<String> headerValues = values.apply(name);
            return headerValues.isEmpty() ? null : headerValues.get(0);
        };
    }
}
