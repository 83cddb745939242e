package dev.agentquota.store.jdbc;

import dev.agentquota.store.DaemonThreads;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import java.util.function.ToLongFunction;
import javax.sql.DataSource;
import org.jspecify.annotations.Nullable;

/**
 * Owns the store's connection, and runs transactions on it sequentially on one thread. A failed connection is replaced.
 */
final class TransactionExecutor {
    private static final String THREAD_NAME = "agent-quota-jdbc";
    private static final int MAX_CONFLICT_RETRIES = 50;

    /** Whether a transaction may be retried when it is not known to have been rolled back. */
    enum Idempotency {
        IDEMPOTENT,
        NOT_IDEMPOTENT
    }

    private final DataSource dataSource;
    private final SchemaInitializer schema;
    private final Duration timeout;
    private final DatabaseClock clock;
    private final ToLongFunction<SqlSession> storeClock;
    private final ScheduledThreadPoolExecutor worker =
            new ScheduledThreadPoolExecutor(1, task -> DaemonThreads.newThread(THREAD_NAME, task));
    private final AtomicBoolean connecting = new AtomicBoolean();
    private volatile @Nullable SqlSession currentSession;
    private volatile boolean closed;
    private volatile String lastSetupError = "";

    TransactionExecutor(
            DataSource dataSource,
            SchemaInitializer schema,
            Duration timeout,
            DatabaseClock clock,
            ToLongFunction<SqlSession> storeClock) {
        this.clock = clock;
        this.storeClock = storeClock;
        this.dataSource = dataSource;
        this.schema = schema;
        this.timeout = timeout;
        worker.setExecuteExistingDelayedTasksAfterShutdownPolicy(false);
    }

    boolean isConnected() {
        return currentSession != null;
    }

    CompletableFuture<Void> connect() {
        connecting.set(true);
        return submitTransaction(Idempotency.IDEMPOTENT, session -> true)
                .whenComplete((connected, failure) -> connecting.set(false))
                .thenRun(() -> {});
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a failed attempt is retried by the next call
    void reconnect() {
        if (currentSession == null && !connecting.get()) {
            connect().exceptionally(this::logSetupError);
        }
    }

    /**
     * Logs a setup error, such as missing tables, in a database that was unreachable at startup. The outage message
     * would not show it.
     */
    private @Nullable Void logSetupError(Throwable failure) {
        if (failure.getCause() instanceof JdbcSetupException setupException
                && !setupException.toString().equals(lastSetupError)) {
            lastSetupError = setupException.toString();
            System.getLogger(JdbcStore.class.getName()).log(System.Logger.Level.ERROR, setupException.getMessage());
        }
        return null;
    }

    /**
     * Returns a future that completes after {@code work} is committed. If the future times out while queued, {@code
     * work} is skipped.
     */
    <T> CompletableFuture<T> submitTransaction(Idempotency idempotency, Function<SqlSession, T> work) {
        CompletableFuture<T> result = new CompletableFuture<>();
        try {
            worker.execute(() -> {
                try {
                    if (!result.isDone()) {
                        result.complete(executeWithReconnect(idempotency, work));
                    }
                } catch (RuntimeException | Error e) {
                    result.completeExceptionally(e);
                }
            });
        } catch (RejectedExecutionException rejection) {
            result.completeExceptionally(new IllegalStateException("closed"));
        }
        return result;
    }

    /** Runs idempotent {@code work} on the store's connection, and blocks until it is committed. */
    <T> T runTransaction(Function<SqlSession, T> work) {
        try {
            return submitTransaction(Idempotency.IDEMPOTENT, work).join();
        } catch (CompletionException e) {
            throw e.getCause() instanceof RuntimeException cause ? cause : e;
        }
    }

    /** Runs long {@code work} on the calling thread, using another connection from the pool. What it does not commit is rolled back. */
    <T> T runOnSeparateConnection(Function<SqlSession, T> work) {
        // Opened on a new thread, because a data source may return the connection bound to the caller's transaction or
        // tenant.
        SqlSession session;
        try {
            session = CompletableFuture.supplyAsync(
                            () -> SqlSession.open(dataSource, schema.prefix(), clock, timeout),
                            task -> DaemonThreads.newThread(THREAD_NAME, task).start())
                    .join();
        } catch (CompletionException e) {
            throw e.getCause() instanceof RuntimeException cause ? cause : e;
        }
        try {
            return work.apply(session);
        } finally {
            session.close();
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the task only queues work
    void scheduleTask(long delayNanos, Runnable task) {
        try {
            worker.schedule(task, delayNanos, TimeUnit.NANOSECONDS);
        } catch (RejectedExecutionException ignored) {
            // The executor is closed, so the task is no longer needed.
        }
    }

    private <T> T executeWithReconnect(Idempotency idempotency, Function<SqlSession, T> work) {
        SqlSession existingSession = currentSession;
        try {
            return executeAndCommit(existingSession == null ? openSession() : existingSession, work);
        } catch (UncheckedSqlException e) {
            if (existingSession != null && currentSession == null && idempotency == Idempotency.IDEMPOTENT) {
                return executeAndCommit(openSession(), work);
            }
            throw e;
        }
    }

    private SqlSession openSession() {
        if (closed) {
            throw new IllegalStateException("closed");
        }
        SqlSession session = SqlSession.open(dataSource, schema.prefix(), clock, timeout);
        try {
            executeAndCommit(session, _ -> {
                schema.ensureSchema(session, timeout, () -> storeClock.applyAsLong(session));
                return true;
            });
        } catch (RuntimeException e) {
            session.close();
            throw e;
        }
        currentSession = session;
        return session;
    }

    private <T> T executeAndCommit(SqlSession session, Function<SqlSession, T> work) {
        for (int conflictCount = 0; ; conflictCount++) {
            try {
                session.setTimeouts(timeout);
                T result = work.apply(session);
                session.commit();
                return result;
            } catch (UncheckedSqlException e) {
                boolean isConflict = session.dialect.isConflict(e.sqlException);
                if (isConflict || session.dialect.isLockTimeout(e.sqlException)) {
                    rollBack(session);
                } else {
                    // Even a responsive connection may point to a former primary after a failover.
                    discardSession(session);
                }
                if (!isConflict || conflictCount == MAX_CONFLICT_RETRIES) {
                    throw e;
                }
            } catch (RuntimeException | Error e) {
                rollBack(session);
                throw e;
            }
        }
    }

    private void rollBack(SqlSession session) {
        try {
            session.rollBack();
        } catch (UncheckedSqlException e) {
            discardSession(session);
            throw e;
        }
    }

    private void discardSession(SqlSession session) {
        currentSession = null;
        session.abort();
    }

    /**
     * Waits up to {@code timeout} for queued work. The connection is released after that work, even if the wait times
     * out.
     */
    void close() {
        closed = true;
        worker.execute(() -> {
            SqlSession lastSession = currentSession;
            currentSession = null;
            if (lastSession != null) {
                lastSession.close();
            }
        });
        worker.shutdown();
        try {
            worker.awaitTermination(timeout.toMillis(), TimeUnit.MILLISECONDS);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }
}
