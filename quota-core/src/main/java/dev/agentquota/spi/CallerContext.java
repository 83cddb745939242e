package dev.agentquota.spi;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.call.DecoratingExecutorService;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.OrphanState;
import dev.agentquota.internal.call.RunUsage;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;

/**
 * Caller propagation for adapters of frameworks and model clients.
 *
 * <p>A caller is an <i>orphan</i> if its thread may be working for a run that it cannot see, as described by {@link
 * OrphanState}. A quota with {@code per-run} rejects an orphan with {@link MissingCallerException}. The application
 * clears that state by capturing a caller or starting a run. These methods preserve it, so that an adapter does not
 * hide the error.
 */
public final class CallerContext {
    private static final Scope NO_OP_SCOPE = () -> {};

    private CallerContext() {}

    /** Like {@link Caller#current}, but preserves the orphan state. */
    public static Caller capture() {
        ContextFrame frame = ContextFrame.getCurrent();
        return ContextFrame.markIfPooled(
                frame,
                ContextFrame.getPermit(frame) == null
                        ? ContextFrame.getCaller(frame, Caller.none())
                        : Caller.current());
    }

    private static Caller getThreadCaller() {
        ContextFrame frame = ContextFrame.getCurrent();
        return ContextFrame.markIfPooled(frame, ContextFrame.getCaller(frame, Caller.none()));
    }

    /** Whether {@code caller} is {@link Caller#none}, as an orphan or not. */
    public static boolean isEmpty(Caller caller) {
        return InternalFieldAccess.withOrphanState(caller, OrphanState.NONE).equals(Caller.none());
    }

    /** Like {@link Caller#withRun()}, but preserves the orphan state. */
    public static Caller withImplicitRun(Caller caller) {
        return InternalFieldAccess.withImplicitRun(caller);
    }

    /**
     * Enters {@code caller} for a tool loop or a workflow, with a new run unless there is one. An inherited caller does
     * not expire within this scope, so work that has started is charged to one tenant throughout.
     */
    @SuppressWarnings("CheckReturnValue") // closing the outer scope closes the inner one
    public static Scope enterImplicitRun(Caller caller) {
        Scope scope = caller.enter();
        withImplicitRun(getThreadCaller()).restore();
        return scope;
    }

    /**
     * Records that a tool is running until the scope is closed, exactly once. Meanwhile, an unwrapped task of any pool may be its sub-agent. A tool
     * loop that is itself such a task does not count, so that a pool can run independent tool loops.
     */
    public static Scope enterTool() {
        if (!RunUsage.hasRunLimit() || isPooled(getThreadCaller())) {
            return NO_OP_SCOPE;
        }
        RunUsage.recordToolStart();
        return RunUsage::recordToolEnd;
    }

    private static boolean isPooled(Caller caller) {
        return InternalFieldAccess.getOrphanState(caller) != OrphanState.NONE && caller.tenant() == null;
    }

    /** Returns {@code task} with the current caller, or with the information that it has none. */
    public static Runnable wrapTask(Runnable task) {
        Caller caller = capture();
        return caller.equals(Caller.none()) && !RunUsage.hasRunLimit() ? task : caller.wrapTask(task);
    }

    /**
     * For a scheduler whose tasks may serve other callers than their submitter. If the current thread may be in a run,
     * returns a task that is an orphan unless it has a caller from elsewhere.
     */
    public static Runnable markIfSubmittedByRun(Runnable task) {
        if (!RunUsage.hasRunLimit()) {
            return task;
        }
        Caller submitter = ContextFrame.getCaller(ContextFrame.getCurrent(), Caller.none());
        if (submitter.run() == null && InternalFieldAccess.getOrphanState(submitter) != OrphanState.POOLED) {
            return task;
        }
        Runnable pooledTask = InternalFieldAccess.withOrphanState(Caller.none(), OrphanState.POOLED)
                .wrapTask(task);
        return () -> (isEmpty(Caller.current()) ? pooledTask : task).run();
    }

    /**
     * Returns an executor whose tasks inherit the submitter's caller while its scope is open, as new virtual threads do.
     * The result is an {@link ExecutorService} if {@code executor} is one.
     */
    public static Executor wrapInheriting(Executor executor) {
        return executor instanceof ExecutorService service
                ? new DecoratingExecutorService(service, ContextFrame::wrapInheriting)
                : task -> executor.execute(ContextFrame.wrapInheriting(task));
    }
}
