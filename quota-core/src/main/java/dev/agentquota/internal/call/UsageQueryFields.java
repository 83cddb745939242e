package dev.agentquota.internal.call;

import dev.agentquota.store.RecordKind;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The fields of a {@code UsageQuery}, which the engine reads through {@link InternalFieldAccess}. */
public abstract class UsageQueryFields {
    /** The filters of a query. A null filter selects all. */
    public record Filter(
            @Nullable String key,
            @Nullable String run,
            @Nullable Set<RecordKind> kinds,
            long fromMicros,
            long toMicros) {}

    protected final Filter filter;
    protected final @Nullable String cursor;
    protected final boolean isNewestFirst;
    protected final int pageSize;

    protected UsageQueryFields(Filter filter, @Nullable String cursor, boolean isNewestFirst, int pageSize) {
        this.filter = filter;
        this.cursor = cursor;
        this.isNewestFirst = isNewestFirst;
        this.pageSize = pageSize;
    }
}
