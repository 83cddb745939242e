package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.LOG;

import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.migration.RedisFormat1Migration;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Checks the server before this node sends it batches: migrates its data, and reads its eviction policy. Thread-safe. */
final class ServerCheck {
    /** Thrown while nodes that use format 1 are alive. */
    static final class OldNodesException extends IllegalStateException {
        private static final long serialVersionUID = 1;

        OldNodesException() {
            super(
                    "Nodes of an earlier release are still using this Redis, and its data must be migrated without them. Stop"
                            + " all old nodes before starting new ones, as strategy: Recreate does on Kubernetes");
        }
    }

    private static final Pattern EVICTION_POLICY_PATTERN =
            Pattern.compile("maxmemory_policy:((?:volatile|allkeys)\\S*)");

    private final RedisConnectionManager connection;
    private final Supplier<RedisFormat1Migration> migrationFactory;
    private final Executor executor;
    private @Nullable CompletableFuture<Void> attempt;
    private volatile boolean hasPassed;
    private volatile boolean hasEverPassed;
    private volatile @Nullable String evictionPolicy;

    /** A quota that needs a server that does not evict, if there is one. */
    private volatile @Nullable String costBudgetQuota;

    ServerCheck(
            RedisConnectionManager connection, Supplier<RedisFormat1Migration> migrationFactory, Executor executor) {
        this.connection = connection;
        this.migrationFactory = migrationFactory;
        this.executor = executor;
    }

    /** Runs the check on this thread, and waits up to {@code oldNodeTimeout} for old nodes to stop. */
    void runCheck(Duration oldNodeTimeout) {
        long deadlineNanos = System.nanoTime() + oldNodeTimeout.toNanos();
        while (!migrationFactory.get().tryMigrate()) {
            if (System.nanoTime() - deadlineNanos >= 0) {
                throw new OldNodesException();
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(100));
        }
        readEvictionPolicy();
        if (!hasEverPassed) {
            // If Redis was unreachable at startup, it is too late to fail that, so the node stays in its outage.
            checkEvictionPolicy();
        }
        hasEverPassed = true;
        hasPassed = true;
    }

    private void readEvictionPolicy() {
        String previousPolicy = evictionPolicy;
        try {
            Matcher policy = EVICTION_POLICY_PATTERN.matcher(String.join("\n", connection.readServerInfo("memory")));
            evictionPolicy = policy.find() ? policy.group(1) : null;
        } catch (IllegalStateException e) {
            // Some services and ACLs refuse INFO.
            LOG.log(Level.INFO, "Could not check that maxmemory-policy is noeviction: " + e.getMessage());
        }
        if (evictionPolicy != null && previousPolicy == null) {
            LOG.log(
                    Level.WARNING,
                    costBudgetQuota != null
                            ? describeEviction()
                            : "Redis evicts keys when it is full, which resets limits. Set its maxmemory-policy to noeviction");
        }
    }

    /** Throws if the server is known to evict keys. If it has not been checked yet, the check fails for as long as it does. */
    void requireNoEviction(String quota) {
        costBudgetQuota = quota;
        checkEvictionPolicy();
    }

    private void checkEvictionPolicy() {
        if (costBudgetQuota != null && evictionPolicy != null) {
            throw new IllegalStateException(describeEviction());
        }
    }

    private String describeEviction() {
        return "Quota '" + costBudgetQuota + "' has a cost budget, but Redis has maxmemory-policy=" + evictionPolicy
                + ", which can delete spend and credit. Set it to noeviction, or set agent-quota.redis.allow-eviction=true";
    }

    /** Sends {@code request} once the check has passed, and starts the check if it is not running. */
    <T> CompletableFuture<T> sendAfterCheck(Supplier<CompletableFuture<T>> request) {
        return hasPassed ? request.get() : startAttempt().thenCompose(_ -> request.get());
    }

    private synchronized CompletableFuture<Void> startAttempt() {
        if (attempt == null || attempt.isDone()) {
            attempt = CompletableFuture.runAsync(() -> runCheck(Duration.ZERO), executor);
        }
        return attempt;
    }

    /** Requires another check, because Redis has restarted empty or from a snapshot that may have format 1. */
    void invalidate() {
        hasPassed = false;
    }
}
