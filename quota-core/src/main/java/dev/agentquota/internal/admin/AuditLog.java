package dev.agentquota.internal.admin;

import dev.agentquota.Quotas.Change;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.limit.Quantity;
import dev.agentquota.spi.AuditRecord;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.UnknownOutcomeException;
import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Logs each administrative write as one line and notifies the write listeners. */
public final class AuditLog {
    private static final System.Logger LOG = System.getLogger("dev.agentquota.audit");
    private static final Pattern UNSAFE_CHARACTERS = Pattern.compile("[\\p{Cc}\\p{Cf}\\p{Zl}\\p{Zp}'\\\\]");
    private static final ScopedValue<String> CURRENT_AUTHOR = ScopedValue.newInstance();

    private final List<Consumer<AuditRecord>> listeners = new CopyOnWriteArrayList<>();

    public static <T> T callAsAuthor(String author, Supplier<T> action) {
        return ScopedValue.where(CURRENT_AUTHOR, author).call(action::get);
    }

    public void addListener(Consumer<AuditRecord> listener) {
        listeners.add(listener);
    }

    void recordOverrideSet(Change change, @Nullable Duration ttl) {
        Map<String, String> details = describeChange(change);
        if (ttl != null) {
            details.put("ttl", ttl.toString());
        }
        recordWrite("QUOTA_OVERRIDE_SET", change.quota(), details);
    }

    void recordOverrideDropped(Change change) {
        recordWrite("QUOTA_OVERRIDE_DROPPED", change.quota(), describeChange(change));
    }

    void recordUsageReset(String quota, @Nullable String key) {
        recordWrite("QUOTA_USAGE_RESET", quota, key == null ? Map.of("all", "true") : Map.of("key", key));
    }

    void recordAmountChange(String type, StoredRecord record, Quantity quantity) {
        Map<String, String> details = new LinkedHashMap<>();
        details.put("key", record.key());
        details.put("amount", AmountConverter.normalizeScale(quantity.amount()).toPlainString());
        details.put("unit", quantity.unit());
        details.put("id", record.id());
        recordWrite(type, record.quota(), details);
    }

    void recordErasure(String quota, String key) {
        recordWrite("QUOTA_KEY_ERASED", quota, Map.of("key", key));
    }

    public void recordImport(String quota) {
        recordWrite("QUOTA_STATE_IMPORTED", quota, Map.of());
    }

    void recordAdaptationsReset(String quota) {
        recordWrite("QUOTA_ADAPTATIONS_RESET", quota, Map.of());
    }

    /** Executes {@code write}, and records it as unconfirmed if its outcome is unknown. */
    <T> T executeWrite(String quota, String description, Supplier<T> write) {
        try {
            return write.get();
        } catch (UnknownOutcomeException e) {
            recordWrite("QUOTA_WRITE_UNCONFIRMED", quota, Map.of("write", description));
            throw e;
        }
    }

    private static Map<String, String> describeChange(Change change) {
        Map<String, String> details = new LinkedHashMap<>();
        details.put("setting", change.setting());
        details.put("old", Objects.toString(change.before(), "(default)"));
        details.put("new", Objects.toString(change.after(), "(default)"));
        return details;
    }

    private void recordWrite(String type, String quota, Map<String, String> changeDetails) {
        Map<String, String> details = new LinkedHashMap<>(Map.of("quota", quota));
        details.putAll(changeDetails);
        AuditRecord write = new AuditRecord(type, CURRENT_AUTHOR.orElse("code"), Collections.unmodifiableMap(details));
        LOG.log(System.Logger.Level.INFO, () -> formatLogLine(write));
        for (Consumer<AuditRecord> listener : listeners) {
            try {
                listener.accept(write);
            } catch (RuntimeException e) {
                // The write has succeeded, so a listener's exception must not make it appear to have failed.
                EngineLog.warn("Write listener " + listener.getClass().getName() + " threw an exception", e);
            }
        }
    }

    private static String formatLogLine(AuditRecord write) {
        StringBuilder logLine = new StringBuilder(write.type()).append(" by ").append(quoteValue(write.author()));
        write.details()
                .forEach((name, value) ->
                        logLine.append(' ').append(name).append('=').append(quoteValue(value)));
        return logLine.toString();
    }

    /** Quotes and escapes user-supplied text, so that it cannot terminate the log line or its field. */
    private static String quoteValue(String text) {
        return "'"
                + UNSAFE_CHARACTERS
                        .matcher(text)
                        .replaceAll(match -> "\\\\u%04x".formatted(match.group().codePointAt(0)))
                + "'";
    }
}
