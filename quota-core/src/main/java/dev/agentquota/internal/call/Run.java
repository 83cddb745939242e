package dev.agentquota.internal.call;

import java.math.BigInteger;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * One agent task, as referenced by callers on this node. Instances with the same {@link #key} denote the same run.
 *
 * <p>A run is identified by its id and the tenant that started it. A named run is <i>unbound</i> until its caller gets
 * a tenant or becomes current.
 */
public final class Run {

    /** The state that stays readable after the run has been garbage collected. */
    public static final class RunRetention {
        private volatile boolean outlivesCallers;

        /** Whether the run is named or was exported, so that a later caller may continue it. */
        public boolean outlivesCallers() {
            return outlivesCallers;
        }
    }

    /** An account that is notified when a model request of the run is sent as its final answer. */
    public interface FinalAnswerListener {
        void onFinalAnswer(Run run);
    }

    /** A holder class, initialized on the first anonymous run. */
    private static final class IdGenerator {
        static final String PROCESS_PREFIX = new BigInteger(96, new SecureRandom()).toString(Character.MAX_RADIX) + "-";
        static final AtomicLong COUNTER = new AtomicLong();
    }

    public final RunRetention retention = new RunRetention();
    private final String id;
    private final @Nullable String tenant;
    private final boolean isUnbound;
    private final String key;

    /** Whether a tool loop or a workflow started the run, rather than the application. */
    final boolean isImplicit;

    private volatile boolean started;
    private volatile boolean hasWaited;
    private volatile Map<Object, Object> accounts = Map.of();

    private Run(String id, @Nullable String tenant, boolean isUnbound, boolean outlivesCallers, boolean isImplicit) {
        this.isImplicit = isImplicit;
        this.id = id;
        this.tenant = tenant;
        this.isUnbound = isUnbound;
        this.key = QuotaKeys.qualifyWithTenant(tenant, id);
        this.retention.outlivesCallers = outlivesCallers;
    }

    public static Run createAnonymous(boolean isImplicit) {
        return new Run(
                IdGenerator.PROCESS_PREFIX + Long.toString(IdGenerator.COUNTER.incrementAndGet(), Character.MAX_RADIX),
                null,
                false,
                false,
                isImplicit);
    }

    public static Run createNamed(String id) {
        if (id.length() > QuotaKeys.MAX_LENGTH) {
            throw new IllegalArgumentException(
                    "A run's id has at most " + QuotaKeys.MAX_LENGTH + " characters, but this one has " + id.length());
        }
        return new Run(id, null, true, true, false);
    }

    /**
     * Returns this run bound to {@code tenantName}, which may be null. A run that is already bound is returned
     * unchanged.
     */
    public Run bindToTenant(@Nullable String tenantName) {
        return isUnbound ? new Run(id, tenantName, false, true, isImplicit) : this;
    }

    public String getId() {
        return id;
    }

    public @Nullable String getTenant() {
        return tenant;
    }

    public String getKey() {
        return key;
    }

    public void markExported() {
        retention.outlivesCallers = true;
    }

    /** Whether this node knows of an admitted call in this run. */
    public boolean hasStarted() {
        return started;
    }

    public void markStarted() {
        started = true;
    }

    /**
     * Whether a call was queued before the run started. The call sets this before it reads {@link #hasStarted}, so no
     * start is missed.
     */
    public boolean hasWaited() {
        return hasWaited;
    }

    public void setWaited(boolean waited) {
        hasWaited = waited;
    }

    public void markFinalAnswer() {
        for (Object account : accounts.values()) {
            if (account instanceof FinalAnswerListener listener) {
                listener.onFinalAnswer(this);
            }
        }
    }

    /** Returns the quota's state for this run, which lives as long as a caller references the run. */
    public @Nullable Object findAccount(Object quota) {
        return accounts.get(quota);
    }

    public synchronized Object getOrCreateAccount(Object quota, Supplier<Object> factory) {
        Map<Object, Object> updated = new HashMap<>(accounts);
        Object account = updated.computeIfAbsent(quota, _ -> factory.get());
        accounts = updated;
        return account;
    }
}
