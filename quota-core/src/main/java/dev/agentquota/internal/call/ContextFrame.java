package dev.agentquota.internal.call;

import static java.util.Objects.requireNonNull;

import java.util.List;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One entry in a thread's context stack, holding the current caller and permit.
 *
 * <p>A thread that is created in a caller's scope starts with a frame that holds only a {@link CallerLease} on that
 * scope. The creating thread cannot see what kind of thread it creates, so the new thread decides at its first access
 * whether it may keep the frame; see {@link TaskThreads}. Each frame above an inherited one holds two callers: the
 * merged one, and the one that remains when the lease is revoked.
 *
 * <p>A {@code ForkJoinPool} worker runs other tasks while it waits in {@code join()}. A frame on such a thread that
 * has a caller is therefore hidden from any task that is deeper in the stack than the one that pushed it.
 *
 * <p>A frame is confined to its thread. Only leases are shared.
 */
@SuppressWarnings("ReferenceEquality") // frames and callers are compared by identity
public class ContextFrame implements AutoCloseable {
    private enum State {
        /** Inherited by a thread that has not yet been checked. */
        UNVERIFIED,
        /** Inherited from a run by an application's worker, which is an orphan until that run's scope closes. */
        WITHHELD,
        OPEN,
        CLOSED
    }

    /** One thread's frames. A frame references its stack, so that closing it needs no thread-local access. */
    private static final class FrameStack {
        @Nullable
        ContextFrame top;

        /** Null until the thread pushes a frame. */
        @Nullable
        Thread thread;
    }

    private static final ThreadLocal<@Nullable FrameStack> STACK = new InheritableThreadLocal<>() {
        // Runs while the parent's thread-local map is iterated, so it must not access any thread-local.
        @Override
        protected @Nullable FrameStack childValue(@Nullable FrameStack parentStack) {
            CallerLease lease =
                    parentStack == null ? null : acquireLease(hideFromNestedTask(findOpenFrame(parentStack.top)));
            if (lease == null) {
                return null;
            }
            FrameStack childStack = new FrameStack();
            childStack.top = new ContextFrame(childStack, lease, null, State.UNVERIFIED);
            return childStack;
        }
    };

    private final FrameStack stack;

    /** Null if the caller is exactly that of {@link #inheritedLease}. */
    private final @Nullable CallerFields caller;

    private final @Nullable Object permit;
    private final @Nullable ContextFrame outer;
    private @Nullable CallerLease inheritedLease;

    /** The creator's lease, in state {@code WITHHELD}. */
    private @Nullable CallerLease withheldLease;

    /** Whether this frame or an outer one received its caller, or the absence of one, from another thread. */
    private final boolean isPropagated;

    /** 0 unless the frame has a caller and was pushed by a {@code ForkJoinPool} worker. */
    private final int forkJoinDepth;

    /** The frame that this one replaced: {@link #outer}, or one that is hidden from this frame's task. */
    private final @Nullable ContextFrame previous;

    /** The caller without its inherited attributes, or null if this thread has set none. */
    private final @Nullable CallerFields ownCaller;

    /** The frame that set the caller, whose scope bounds the inheritance of it. Null if there is no caller. */
    private final @Nullable ContextFrame origin;

    private @Nullable CallerLease issuedLease;
    private State state = State.OPEN;

    private ContextFrame(FrameStack stack, CallerLease inheritedLease, @Nullable ContextFrame outer, State state) {
        this.stack = stack;
        this.caller = null;
        this.permit = getPermit(outer);
        this.outer = outer;
        this.inheritedLease = inheritedLease;
        this.ownCaller = null;
        this.origin = this;
        this.state = state;
        this.isPropagated = true;
        this.forkJoinDepth = state == State.UNVERIFIED ? 0 : TaskThreads.getForkJoinDepth();
        this.previous = stack.top;
    }

    /**
     * Pushes a frame that sets {@code caller} and keeps the permit of {@code outer}.
     *
     * @param inheritedLease the lease whose attributes are merged into {@code caller}, if any
     * @param ownCaller the caller to use after {@code inheritedLease} is revoked
     * @param isRestored whether {@code caller} was captured elsewhere
     */
    @SuppressWarnings("this-escape") // subclasses have no state
    protected ContextFrame(
            @Nullable ContextFrame outer,
            CallerFields caller,
            @Nullable CallerLease inheritedLease,
            @Nullable CallerFields ownCaller,
            boolean isRestored) {
        if (caller.run != null && !caller.run.isImplicit) {
            RunUsage.recordExplicitRun();
        }
        this.isPropagated = isRestored || isPropagated(outer);
        this.caller = caller;
        this.permit = getPermit(outer);
        this.outer = outer;
        this.inheritedLease = inheritedLease;
        this.ownCaller = ownCaller;
        // getCurrent() has just compared the depth of outer, which saves a stack walk.
        this.forkJoinDepth =
                outer != null && outer.forkJoinDepth > 0 ? outer.forkJoinDepth : TaskThreads.getForkJoinDepth();
        this.stack = getStack(outer);
        this.previous = stack.top;
        if (outer != null && outer.caller == caller && outer.inheritedLease == inheritedLease) {
            this.origin = outer.origin;
        } else {
            this.origin = inheritedLease == null && caller.isNone() ? null : this;
        }
        stack.top = this;
    }

    /** Pushes a frame that sets {@code permit} and keeps the current caller, or else {@code none}. */
    @SuppressWarnings("this-escape") // subclasses have no state
    protected ContextFrame(Object permit, CallerFields none) {
        this.stack = getStack(null);
        this.outer = getCurrent(stack);
        this.caller = outer == null ? getCaller(null, none) : outer.caller;
        this.permit = permit;
        this.inheritedLease = getInheritedLease(outer);
        this.ownCaller = outer == null ? null : outer.ownCaller;
        this.origin = outer == null ? null : outer.origin;
        this.isPropagated = isPropagated(outer);
        this.forkJoinDepth = outer == null ? 0 : outer.forkJoinDepth;
        this.previous = stack.top;
        stack.top = this;
    }

    private static FrameStack getStack(@Nullable ContextFrame currentFrame) {
        FrameStack stack = currentFrame != null ? currentFrame.stack : STACK.get();
        if (stack == null) {
            stack = new FrameStack();
            STACK.set(stack);
        }
        if (stack.thread == null) {
            stack.thread = Thread.currentThread();
        }
        return stack;
    }

    private static boolean isPropagated(@Nullable ContextFrame frame) {
        return frame != null && frame.isPropagated;
    }

    private static @Nullable ContextFrame hideFromNestedTask(@Nullable ContextFrame frame) {
        return frame != null && frame.forkJoinDepth > 0 && TaskThreads.getForkJoinDepth() > frame.forkJoinDepth
                ? null
                : frame;
    }

    public static @Nullable ContextFrame getCurrent() {
        FrameStack stack = STACK.get();
        return stack == null ? null : getCurrent(stack);
    }

    private static @Nullable ContextFrame getCurrent(FrameStack stack) {
        ContextFrame frame = stack.top;
        if (frame != null && frame.state != State.OPEN) {
            frame = findOpenFrame(frame);
            stack.top = frame;
        }
        return hideFromNestedTask(frame);
    }

    /** Skips frames that another thread closed, and an inherited frame that this thread may not keep. */
    private static @Nullable ContextFrame findOpenFrame(@Nullable ContextFrame innermost) {
        for (ContextFrame frame = innermost; frame != null; frame = frame.previous) {
            if (frame.state == State.UNVERIFIED) {
                frame.verifyThread();
            }
            if (frame.state == State.OPEN
                    || (frame.state == State.WITHHELD
                            && requireNonNull(frame.withheldLease).isValidForRun())) {
                return frame;
            }
        }
        return null;
    }

    private void verifyThread() {
        CallerLease lease = requireNonNull(inheritedLease);
        switch (TaskThreads.classifyCurrentThread()) {
            case SINGLE_TASK -> state = State.OPEN;
            case APPLICATION_WORKER -> {
                state = State.WITHHELD;
                withheldLease = lease;
                inheritedLease = lease.createRevokedCopy();
            }
            case UNKNOWN_WORKER -> {
                state = State.OPEN;
                inheritedLease = lease.createRevokedCopy();
            }
            case POOL_WORKER, INFRASTRUCTURE -> state = State.CLOSED;
        }
    }

    /** Returns the caller of {@code frame}. Without one, returns {@code none}, as an orphan on the common pool. */
    @SuppressWarnings("unchecked") // Caller is the only subclass of CallerFields
    public static <C extends CallerFields> C getCaller(@Nullable ContextFrame frame, C none) {
        if (frame == null) {
            return isCommonPoolThread() ? (C) none.withOrphanState(OrphanState.ORPHANED) : none;
        }
        CallerFields caller = frame.findValidCaller();
        return caller != null ? (C) caller : getOwnCaller(frame, none);
    }

    /**
     * Returns {@code caller}, which is that of {@code frame}, as {@link OrphanState#POOLED} if it has neither a tenant nor a
     * run and this thread runs an unwrapped task of a pool. That takes a stack walk on a pool's worker.
     */
    public static <C extends CallerFields> C markIfPooled(@Nullable ContextFrame frame, C caller) {
        return RunUsage.hasRunLimit()
                        && caller.orphanState == OrphanState.NONE
                        && caller.tenant() == null
                        && caller.run == null
                        && !isPropagated(frame)
                        && TaskThreads.isSubmittedPoolTask()
                ? InternalFieldAccess.withOrphanState(caller, OrphanState.POOLED)
                : caller;
    }

    /** Returns null if the caller was inherited and has expired. */
    private @Nullable CallerFields findValidCaller() {
        if (inheritedLease == null) {
            return caller;
        }
        CallerFields inheritedCaller = inheritedLease.getCaller();
        return inheritedCaller != null && caller != null ? caller : inheritedCaller;
    }

    @SuppressWarnings("unchecked") // Caller is the only subclass of CallerFields
    protected static <C extends CallerFields> C getOwnCaller(ContextFrame frame, C none) {
        return (C) (frame.ownCaller != null ? frame.ownCaller : none.withOrphanState(OrphanState.ORPHANED));
    }

    protected static @Nullable CallerLease getInheritedLease(@Nullable ContextFrame frame) {
        return frame == null ? null : frame.inheritedLease;
    }

    private static boolean isCommonPoolThread() {
        return Thread.currentThread() instanceof ForkJoinWorkerThread worker
                && worker.getPool().equals(ForkJoinPool.commonPool());
    }

    /** Returns the lease under which another thread inherits the caller of {@code frame}, or null if it has none. */
    private static @Nullable CallerLease acquireLease(@Nullable ContextFrame frame) {
        ContextFrame origin = frame == null ? null : frame.origin;
        if (origin == null) {
            return null;
        }
        if (origin.caller == null) {
            return origin.inheritedLease;
        }
        if (origin.issuedLease == null || origin.issuedLease.getCaller() == null) {
            origin.issuedLease = origin.ownCaller != null && origin.findValidCaller() == null
                    ? new CallerLease(origin.ownCaller, null)
                    : new CallerLease(origin.caller, origin.inheritedLease);
        }
        return origin.issuedLease;
    }

    /** Returns {@code task} with the current caller inherited on any thread, as a new virtual thread would. */
    public static Runnable wrapInheriting(Runnable task) {
        CallerLease lease = acquireLease(getCurrent());
        if (lease == null) {
            return task;
        }
        return () -> {
            ContextFrame outer = getCurrent();
            try (ContextFrame frame = new ContextFrame(getStack(outer), lease, outer, State.OPEN)) {
                frame.stack.top = frame;
                task.run();
            }
        };
    }

    public static @Nullable Object getPermit(@Nullable ContextFrame frame) {
        return frame == null ? null : frame.permit;
    }

    /** Returns the calls in {@code innermost} and its outer frames that currently hold a slot, outermost first. */
    public static <T extends OpenCall> List<T> findSlotHolders(@Nullable ContextFrame innermost, Class<T> type) {
        return findCalls(innermost, type, OpenCall::hasSlots);
    }

    static <T extends OpenCall> List<T> findCalls(
            @Nullable ContextFrame innermost, Class<T> type, Predicate<OpenCall> filter) {
        List<T> calls = List.of();
        for (ContextFrame frame = innermost; frame != null; frame = frame.outer) {
            T call = type.isInstance(frame.permit) ? type.cast(frame.permit) : null;
            if (call != null && filter.test(call) && !calls.contains(call)) {
                calls = calls.isEmpty()
                        ? List.of(call)
                        : Stream.concat(Stream.of(call), calls.stream()).toList();
            }
        }
        return calls;
    }

    /** Closes this frame and any frames above it that were left open. Idempotent. */
    @Override
    public final void close() {
        if (state == State.CLOSED) {
            return;
        }
        markClosed();
        ContextFrame innermost = stack.thread == Thread.currentThread() ? stack.top : null;
        if (isInStack(innermost)) {
            for (ContextFrame frame = innermost; frame != null && frame != this; frame = frame.previous) {
                frame.markClosed();
            }
            stack.top = previous;
        }
    }

    private boolean isInStack(@Nullable ContextFrame innermost) {
        ContextFrame frame = innermost;
        while (frame != null && frame != this) {
            frame = frame.previous;
        }
        return frame != null;
    }

    private void markClosed() {
        state = State.CLOSED;
        if (issuedLease != null) {
            issuedLease.revoke();
        }
    }
}
