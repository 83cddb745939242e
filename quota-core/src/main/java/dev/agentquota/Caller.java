package dev.agentquota;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.call.AncestorCalls;
import dev.agentquota.internal.call.CallerFields;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.call.DecoratingExecutorService;
import dev.agentquota.internal.call.OrphanState;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.call.RunEndListeners;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The identity and priority of the caller, applied to every quota below this point of a call chain. Immutable.
 *
 * <pre>{@code
 * try (Scope scope = Caller.agent("research").withPriority(Priority.LOW).enter()) {
 *     planner.run();
 * }
 * }</pre>
 *
 * <p>When callers are nested, the innermost value of each attribute wins, with two exceptions: the lowest priority wins
 * unless one is {@code CRITICAL}, and the outermost {@linkplain #withRun(String) run} wins.
 *
 * <p>A virtual thread that is created for one task inherits its creator's caller while the creator's scope is open. For
 * a pool, or for work that outlives the scope, use {@link #wrapTask} and its variants or {@link #wrapExecutor}.
 */
public final class Caller extends CallerFields {
    private static final Caller NONE = createEmpty(OrphanState.NONE);
    private static final Caller POOLED_NONE = createEmpty(OrphanState.POOLED);
    private static final Caller ORPHANED_NONE = createEmpty(OrphanState.ORPHANED);

    private final @Nullable String agent;
    private final @Nullable String tenant;
    private final @Nullable String user;
    private final @Nullable String tier;
    private final @Nullable Priority priority;
    private final @Nullable Duration maxWait;

    private Caller(
            @Nullable String agent,
            @Nullable String tenant,
            @Nullable String user,
            @Nullable String tier,
            @Nullable Priority priority,
            @Nullable Duration maxWait,
            @Nullable Run run,
            AncestorCalls ancestors,
            OrphanState orphanState) {
        super(run == null || tenant == null ? run : run.bindToTenant(tenant), ancestors, orphanState);
        this.agent = agent;
        this.tenant = tenant;
        this.user = user;
        this.tier = tier;
        this.priority = priority;
        this.maxWait = maxWait;
    }

    private static Caller createEmpty(OrphanState orphanState) {
        return new Caller(null, null, null, null, null, null, null, AncestorCalls.NONE, orphanState);
    }

    /** Returns a caller with no attributes. */
    public static Caller none() {
        return NONE;
    }

    /** Returns a caller with the given agent. */
    public static Caller agent(String agent) {
        return NONE.withAgent(agent);
    }

    /** Returns a caller with the given tenant. */
    public static Caller tenant(String tenant) {
        return NONE.withTenant(tenant);
    }

    /** Captures the current thread's caller, which can be {@linkplain #restore restored} on another thread. */
    public static Caller current() {
        Caller caller = capture();
        return caller == ORPHANED_NONE || caller == POOLED_NONE ? NONE : caller;
    }

    private static Caller capture() {
        ContextFrame frame = ContextFrame.getCurrent();
        Caller caller = ContextFrame.getCaller(frame, NONE);
        if (ContextFrame.getPermit(frame) == null) {
            return caller;
        }
        return new Caller(
                caller.agent,
                caller.tenant,
                caller.user,
                caller.tier,
                caller.priority,
                caller.maxWait,
                caller.run,
                caller.ancestors.appendFrame(frame),
                caller.orphanState);
    }

    /** Sets the agent. In every {@code with} method, a null or blank value is inherited from the enclosing caller. */
    public Caller withAgent(@Nullable String agent) {
        return new Caller(blankToNull(agent), tenant, user, tier, priority, maxWait, run, ancestors, orphanState);
    }

    public Caller withTenant(@Nullable String tenant) {
        return new Caller(agent, blankToNull(tenant), user, tier, priority, maxWait, run, ancestors, orphanState);
    }

    /** Sets the user within the tenant. With {@code key-by: user} the key is {@code TENANT/USER}. */
    public Caller withUser(@Nullable String user) {
        return new Caller(agent, tenant, blankToNull(user), tier, priority, maxWait, run, ancestors, orphanState);
    }

    public Caller withTier(@Nullable String tier) {
        return new Caller(agent, tenant, user, blankToNull(tier), priority, maxWait, run, ancestors, orphanState);
    }

    public Caller withPriority(@Nullable Priority priority) {
        return new Caller(agent, tenant, user, tier, priority, maxWait, run, ancestors, orphanState);
    }

    public Caller withMaxWait(@Nullable Duration maxWait) {
        if (maxWait != null && maxWait.isNegative()) {
            throw new IllegalArgumentException("maxWait is negative: " + maxWait);
        }
        return new Caller(agent, tenant, user, tier, priority, maxWait, run, ancestors, orphanState);
    }

    /**
     * Assigns this caller to a run: one agent task, with all its calls on any thread or node. A run is identified by
     * its id and the tenant that started it, so a later request with the same id continues it. A caller that already
     * has a run keeps it, and nested callers inherit it.
     *
     * @throws IllegalArgumentException if {@code id} is longer than {@link QuotaRequest#MAX_KEY_LENGTH}
     */
    public Caller withRun(@Nullable String id) {
        return run != null || id == null || id.isBlank() ? this : replaceRun(Run.createNamed(id));
    }

    /**
     * Like {@link #withRun(String)}, with a new anonymous run that ends when no caller references it. Cheap enough for
     * every call.
     */
    public Caller withRun() {
        return run != null ? this : replaceRun(Run.createAnonymous(false));
    }

    @Override
    protected Caller withImplicitRun() {
        return run != null ? this : replaceRun(Run.createAnonymous(true)).withOrphanState(orphanState);
    }

    /**
     * Ends this caller's run, if it has one, so that its space in a {@code kv-cache} is free for a new run at once. An {@code
     * AgentRun} method and a tool loop end their own runs. The run's spend and its {@code per-run} limit are kept.
     */
    public void endRun() {
        if (run != null) {
            RunEndListeners.notifyRunEnded(run.bindToTenant(tenant));
        }
    }

    Caller replaceRun(Run newRun) {
        return new Caller(
                agent,
                tenant,
                user,
                tier,
                priority,
                maxWait,
                newRun,
                ancestors,
                run != null ? orphanState : OrphanState.NONE);
    }

    /** Fixes the tenant of this caller's run. Called when the caller becomes current. */
    Caller bindRunToTenant() {
        Run boundRun = run == null ? null : run.bindToTenant(tenant);
        return boundRun == null || boundRun == run ? this : replaceRun(boundRun);
    }

    /** Returns the run id, which is generated for an anonymous run, or null if there is no run. */
    public @Nullable String run() {
        return run == null ? null : run.getId();
    }

    /**
     * Serializes this caller as message headers for {@link #fromHeaders} on another node. Names start with {@code
     * agent-quota-} and values are printable ASCII. After this call, the run's state is retained for one day after its
     * last call.
     */
    public Map<String, String> toHeaders() {
        return CallerHeaders.serialize(this);
    }

    /**
     * Parses the headers written by {@link #toHeaders} and ignores all others. Names are case-insensitive, and a value
     * may be text, UTF-8 bytes or a list of either. The sender controls the tenant, tier, priority and run, so accept
     * these headers only from trusted services.
     *
     * @throws IllegalArgumentException if a value is malformed or longer than {@link QuotaRequest#MAX_KEY_LENGTH}
     */
    public static Caller fromHeaders(Map<String, ? extends @Nullable Object> headers) {
        return CallerHeaders.deserialize(headers);
    }

    public @Nullable String agent() {
        return agent;
    }

    @Override
    public @Nullable String tenant() {
        return tenant;
    }

    public @Nullable String user() {
        return user;
    }

    public @Nullable String tier() {
        return tier;
    }

    public @Nullable Priority priority() {
        return priority;
    }

    public @Nullable Duration maxWait() {
        return maxWait;
    }

    /** Returns the effective caller when this one is nested in {@code outer}. */
    public Caller mergeWithOuter(Caller outer) {
        if (outer == NONE || this == NONE) {
            return this == NONE ? outer : this;
        }
        return new Caller(
                agent != null ? agent : outer.agent,
                tenant != null ? tenant : outer.tenant,
                user != null ? user : outer.user,
                tier != null ? tier : outer.tier,
                Priority.combine(priority, outer.priority),
                maxWait != null ? maxWait : outer.maxWait,
                outer.run != null ? outer.run : run,
                ancestors.mergeWithOuter(outer.ancestors),
                (outer.run == null && run != null) ? orphanState : outer.orphanState);
    }

    /**
     * Makes this caller current on this thread, {@linkplain #mergeWithOuter merged} with the enclosing caller, until the scope
     * is closed. If it has a different tenant than the caller that this thread inherited, it replaces that caller.
     */
    public Scope enter() {
        return ThreadScope.enter(this);
    }

    /**
     * Makes this caller current without merging until the scope is closed. Use it for work submitted from another
     * thread.
     */
    public Scope restore() {
        return ThreadScope.restore(this);
    }

    /** Returns a task that runs {@code task} as exactly this caller, on any thread and at any time. */
    public Runnable wrapTask(Runnable task) {
        requireNonNull(task, "task");
        return () -> {
            try (Scope _ = restore()) {
                task.run();
            }
        };
    }

    /** Like {@link #wrapTask}, for a {@link Callable}. */
    public <T extends @Nullable Object> Callable<T> wrapCallable(Callable<T> callable) {
        requireNonNull(callable, "callable");
        return () -> {
            try (Scope _ = restore()) {
                return callable.call();
            }
        };
    }

    /** Like {@link #wrapTask}, for a {@link Supplier} such as that of {@code CompletableFuture.supplyAsync}. */
    public <T extends @Nullable Object> Supplier<T> wrapSupplier(Supplier<T> supplier) {
        requireNonNull(supplier, "supplier");
        return () -> {
            try (Scope _ = restore()) {
                return supplier.get();
            }
        };
    }

    /** Like {@link #wrapTask}, for a {@link Function} such as that of a parallel stream's {@code map}. */
    public <T extends @Nullable Object, R extends @Nullable Object> Function<T, R> wrapFunction(
            Function<T, R> function) {
        requireNonNull(function, "function");
        return argument -> {
            try (Scope _ = restore()) {
                return function.apply(argument);
            }
        };
    }

    /**
     * Returns a view of {@code executor} that runs each task as the caller that submitted it. Shutting down the view
     * shuts down {@code executor}.
     */
    public static ExecutorService wrapExecutor(ExecutorService executor) {
        return new DecoratingExecutorService(
                requireNonNull(executor, "executor"), task -> capture().wrapTask(task));
    }

    @Override
    protected Caller withAncestors(AncestorCalls newAncestors) {
        return new Caller(agent, tenant, user, tier, priority, maxWait, run, newAncestors, orphanState);
    }

    @Override
    protected boolean isNone() {
        return this == NONE;
    }

    @Override
    protected Caller withOrphanState(OrphanState newState) {
        if (newState == orphanState) {
            return this;
        }
        if (this == NONE || this == POOLED_NONE || this == ORPHANED_NONE) {
            return switch (newState) {
                case NONE -> NONE;
                case POOLED -> POOLED_NONE;
                case ORPHANED -> ORPHANED_NONE;
            };
        }
        return new Caller(agent, tenant, user, tier, priority, maxWait, run, ancestors, newState);
    }

    private static @Nullable String blankToNull(@Nullable String value) {
        return value == null || value.isBlank() ? null : value;
    }

    @Override
    public String toString() {
        return "Caller[agent=%s, tenant=%s, user=%s, tier=%s, priority=%s, maxWait=%s, run=%s]"
                .formatted(agent, tenant, user, tier, priority, maxWait, run());
    }
}
