package dev.agentquota.internal.call;

import java.lang.StackWalker.Option;
import java.lang.StackWalker.StackFrame;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ForkJoinTask;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Distinguishes a thread that runs one task of its creator from one that serves other callers too. The JDK exposes
 * neither a thread's task nor its executor, so this reads the {@link ThreadRole}s on the thread's stack.
 */
final class TaskThreads {
    enum ThreadKind {
        /** A virtual thread that runs one task of its creator. */
        SINGLE_TASK,
        /** A platform thread outside any pool, or a worker of a pool that has the JDK's default names. */
        APPLICATION_WORKER,
        /** A worker of any other known pool, which may belong to a library. */
        POOL_WORKER,
        /** A thread of an unknown executor that has a queue. */
        UNKNOWN_WORKER,
        /** A thread of a server, a message listener or a job scheduler. */
        INFRASTRUCTURE
    }

    private static final String OWN_THREAD_NAME_PREFIX = "agent-quota-";

    /** The names that the JDK gives threads. Libraries name theirs. */
    private static final Pattern DEFAULT_THREAD_NAME =
            Pattern.compile("|Thread-\\d+|pool-\\d+-thread-\\d+|ForkJoinPool-\\d+-worker-\\d+");

    /** The methods through which a task reaches another executor, whose classes say nothing about this thread. */
    private static final Pattern SUBMITTING_METHOD = Pattern.compile("(execute|invoke|schedule|start|submit)\\w*");

    /** The depth within which a thread's entry point lies, allowing for the wrappers of executors. */
    private static final int ENTRY_FRAME_COUNT = 6;

    private static final StackWalker METHOD_WALKER = StackWalker.getInstance(Option.RETAIN_CLASS_REFERENCE);
    private static final StackWalker CLASS_WALKER =
            StackWalker.getInstance(Set.of(Option.RETAIN_CLASS_REFERENCE, Option.DROP_METHOD_INFO));

    private static final ThreadLocal<Boolean> IS_POOL_WORKER = ThreadLocal.withInitial(() -> {
        List<ThreadRole> roles = getEntryRoles(METHOD_WALKER.walk(Stream::toList));
        return !isOwnThread() && (roles.contains(ThreadRole.POOL) || roles.contains(ThreadRole.QUEUING_EXECUTOR));
    });

    private TaskThreads() {}

    /** Returns the number of {@link ForkJoinTask} frames on a pool worker's stack, or 0 on any other thread. */
    static int getForkJoinDepth() {
        return Thread.currentThread() instanceof ForkJoinWorkerThread
                ? CLASS_WALKER.walk(
                        stack -> (int) stack.filter(frame -> frame.getDeclaringClass() == ForkJoinTask.class)
                                .count())
                : 0;
    }

    /** Whether this thread is a pool's worker, and its current task is not a request, a message or a scheduled job. */
    static boolean isSubmittedPoolTask() {
        return IS_POOL_WORKER.get()
                && CLASS_WALKER.walk(stack -> stack.map(ThreadRole::of)
                        .noneMatch(role -> role == ThreadRole.DISPATCHER || role == ThreadRole.REQUEST_HANDLER));
    }

    /** Accesses no thread-local, because {@code InheritableThreadLocal.childValue} calls it. */
    static ThreadKind classifyCurrentThread() {
        List<StackFrame> frames = METHOD_WALKER.walk(Stream::toList);
        List<ThreadRole> entryRoles = getEntryRoles(frames);
        if (isOwnThread()
                || entryRoles.contains(ThreadRole.DISPATCHER)
                || frames.stream().anyMatch(frame -> ThreadRole.of(frame) == ThreadRole.REQUEST_HANDLER)) {
            return ThreadKind.INFRASTRUCTURE;
        }
        Thread thread = Thread.currentThread();
        if (entryRoles.contains(ThreadRole.POOL)) {
            return DEFAULT_THREAD_NAME.matcher(thread.getName()).matches()
                    ? ThreadKind.APPLICATION_WORKER
                    : ThreadKind.POOL_WORKER;
        }
        if (!thread.isVirtual()) {
            return ThreadKind.APPLICATION_WORKER;
        }
        return entryRoles.contains(ThreadRole.QUEUING_EXECUTOR) ? ThreadKind.UNKNOWN_WORKER : ThreadKind.SINGLE_TASK;
    }

    private static boolean isOwnThread() {
        return Thread.currentThread().getName().startsWith(OWN_THREAD_NAME_PREFIX);
    }

    private static List<ThreadRole> getEntryRoles(List<StackFrame> frames) {
        return frames.reversed().stream()
                .limit(ENTRY_FRAME_COUNT)
                .takeWhile(frame -> ThreadRole.of(frame) == ThreadRole.OTHER
                        || !SUBMITTING_METHOD.matcher(frame.getMethodName()).matches())
                .map(ThreadRole::of)
                .toList();
    }
}
