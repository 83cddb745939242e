package dev.agentquota;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.spi.CallerContext;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinTask;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadFactory;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Tests which threads inherit a caller, for how long, and what happens to a call that has lost its caller. */
class CallerInheritanceTest extends QuotaTestBase {
    private static final Executor VIRTUAL_THREADS = Thread::startVirtualThread;
    private static final Caller ACME = Caller.tenant("acme").withUser("ann").withTier("pro");

    /** A long-lived virtual thread that runs the tasks of any submitter. It has no queue field, which would reveal that. */
    private static final class Consumer implements Executor {
        private final Executor queueWriter;
        private final Thread thread;

        Consumer() {
            BlockingQueue<Runnable> tasks = new LinkedBlockingQueue<>();
            queueWriter = tasks::add;
            thread = Thread.startVirtualThread(() -> runTasks(tasks));
        }

        @Override
        public void execute(Runnable task) {
            queueWriter.execute(task);
        }
    }

    /** The pool of a framework that the library does not know. It creates its worker for the first task. */
    private static final class UnknownPool implements Executor, AutoCloseable {
        private final BlockingQueue<Runnable> tasks = new LinkedBlockingQueue<>();
        private final ThreadFactory threadFactory;
        private Thread worker;

        UnknownPool(ThreadFactory threadFactory) {
            this.threadFactory = threadFactory;
        }

        @Override
        public void execute(Runnable task) {
            if (worker == null) {
                worker = threadFactory.newThread(() -> runTasks(tasks));
                worker.start();
            }
            tasks.add(task);
        }

        @Override
        public void close() {
            worker.interrupt();
        }
    }

    private static void runTasks(BlockingQueue<Runnable> tasks) {
        try {
            while (true) {
                tasks.take().run();
            }
        } catch (InterruptedException _) {
            tasks.clear();
        }
    }

    private Consumer consumer;

    @BeforeEach
    void defineQuotas() {
        configureQuotas("per-run=3", "plain:total.concurrency=1", "shadow:per-run=3", "shadow:mode=shadow");
    }

    @AfterEach
    void stopConsumer() {
        if (consumer != null) {
            consumer.thread.interrupt();
        }
    }

    private static <T> T callOn(Executor executor, Callable<T> callable) throws Exception {
        FutureTask<T> task = new FutureTask<>(callable);
        executor.execute(task);
        try {
            return task.get(20, SECONDS);
        } catch (ExecutionException e) {
            throw e.getCause() instanceof Exception cause ? cause : e;
        }
    }

    private static Caller getCallerInScope(Caller caller) {
        try (Scope _ = caller.enter()) {
            return Caller.current();
        }
    }

    private boolean tryCallInScope(Caller caller) {
        try (Scope _ = caller.enter()) {
            return tryCall(REQUEST);
        }
    }

    private void assertFailsWithWrapperHint(Executor executor, Callable<?> call) {
        assertThatThrownBy(() -> callOn(executor, call))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContainingAll(
                        "'q'", "wrapTask", "wrapCallable", "wrapSupplier", "wrapFunction", "wrapExecutor");
    }

    @Test
    void virtualThreadInheritsIdentityPriorityAndRunButNoPermit() throws Exception {
        Caller parent = ACME.withPriority(Priority.LOW).withRun();
        QuotaRequest slotRequest = QuotaRequest.of("plain").maxWait(Duration.ZERO);
        try (Scope _ = parent.enter();
                Permit permit = quotas.acquire(slotRequest);
                Scope _ = permit.makeCurrent()) {
            assertThat(callOn(VIRTUAL_THREADS, Caller::current)).isSameAs(parent);
            assertThat(callOn(VIRTUAL_THREADS, () -> callOn(VIRTUAL_THREADS, Caller::current)))
                    .isSameAs(parent);
            assertThat(callOn(VIRTUAL_THREADS, Permit::current)).isNotSameAs(permit);
            assertThatThrownBy(() -> callOn(VIRTUAL_THREADS, () -> quotas.acquireNested(slotRequest)))
                    .isInstanceOf(QuotaExceededException.class);
        }
    }

    @Test
    void poolWorkersScheduledTasksAndTheirChildrenInheritNothing() throws Exception {
        try (Scope _ = ACME.withRun().enter();
                ExecutorService platformPool = Executors.newFixedThreadPool(1);
                ExecutorService virtualPool =
                        Executors.newFixedThreadPool(1, Thread.ofVirtual().factory());
                ExecutorService cachedPool =
                        Executors.newCachedThreadPool(Thread.ofVirtual().factory());
                ExecutorService forkJoinPool = new ForkJoinPool(1);
                ScheduledExecutorService scheduler =
                        Executors.newScheduledThreadPool(1, Thread.ofVirtual().factory())) {
            for (Executor pool : new Executor[] {platformPool, virtualPool, cachedPool, forkJoinPool, scheduler}) {
                assertThat(callOn(pool, () -> callOn(VIRTUAL_THREADS, Caller::current)))
                        .isSameAs(Caller.none());
                assertThat(callOn(pool, Caller::current)).isSameAs(Caller.none());
            }
            assertFailsWithWrapperHint(scheduler, () -> tryCall(REQUEST));
        }
    }

    @Test
    void workerOfUnknownPoolInheritsNothing() throws Exception {
        try (Scope _ = ACME.enter();
                UnknownPool pool = new UnknownPool(Thread.ofVirtual().factory())) {
            assertThat(callOn(pool, Caller::current)).isSameAs(Caller.none());
            assertFailsWithWrapperHint(pool, () -> tryCall(REQUEST));
            assertThat(callOn(pool, () -> tryCallInScope(Caller.tenant("beta"))))
                    .isTrue();
        }
    }

    @Test
    void virtualThreadThatFirstStartsPoolWorkerKeepsItsCaller() throws Exception {
        CompletableFuture<Caller> observed = new CompletableFuture<>();
        try (Scope _ = ACME.enter();
                ExecutorService pool = Executors.newFixedThreadPool(1)) {
            Thread.startVirtualThread(() -> {
                pool.execute(() -> {});
                observed.complete(Caller.current());
            });
            assertThat(observed.get(20, SECONDS)).isSameAs(ACME);
        }
    }

    @Test
    void unwrappedPoolTaskFailsOnceApplicationHasEnteredRun() throws Exception {
        try (ExecutorService platformPool = Executors.newFixedThreadPool(
                        1, Thread.ofPlatform().name("app").factory());
                ExecutorService virtualPool =
                        Executors.newFixedThreadPool(1, Thread.ofVirtual().factory());
                ExecutorService forkJoinPool = new ForkJoinPool(1);
                ExecutorService scheduler = Executors.newScheduledThreadPool(1);
                UnknownPool unknownPool = new UnknownPool(Thread.ofPlatform().factory())) {
            List<Executor> pools = List.of(platformPool, virtualPool, forkJoinPool, scheduler, unknownPool);
            try (Scope _ = CallerContext.enterImplicitRun(Caller.none())) {
                assertThat(tryCall(REQUEST)).isTrue();
            }
            for (Executor pool : pools) {
                assertThat(callOn(pool, () -> tryCall(REQUEST))).isTrue();
            }

            ACME.withRun().enter().close();

            for (Executor pool : pools) {
                assertFailsWithWrapperHint(pool, () -> tryCall(REQUEST));
                assertFailsWithWrapperHint(pool, () -> tryCallInScope(Caller.agent("sub")));
                assertThat(callOn(pool, () -> tryCallInScope(ACME))).isTrue();
                assertThat(callOn(pool, () -> tryCallInScope(Caller.none().withRun())))
                        .isTrue();
                assertThat(callOn(pool, Caller.none().wrapCallable(() -> tryCall(REQUEST))))
                        .isTrue();
                assertThat(callOn(Caller.wrapExecutor(platformPool), () -> tryCall(REQUEST)))
                        .isTrue();
                assertThat(callOn(pool, () -> tryCall(QuotaRequest.of("plain"))))
                        .isTrue();
                assertThat(callOn(pool, () -> tryCall(QuotaRequest.of("shadow"))))
                        .isTrue();
            }
            assertThat(tryCall(REQUEST)).isTrue();
            assertThat(callOn(task -> new Thread(task).start(), () -> tryCall(REQUEST)))
                    .isTrue();
        }
    }

    @Test
    void unwrappedPoolTaskFailsWhileToolOfAnotherThreadRuns() throws Exception {
        try (ExecutorService pool = Executors.newFixedThreadPool(1);
                ExecutorService loopPool = Executors.newFixedThreadPool(1)) {
            Callable<Boolean> callOnPool = () -> callOn(pool, () -> tryCall(REQUEST));
            Callable<Boolean> callInTool = () -> {
                try (Scope _ = CallerContext.enterImplicitRun(Caller.none());
                        Scope _ = CallerContext.enterTool()) {
                    return callOnPool.call();
                }
            };
            assertThat(callOnPool.call()).isTrue();
            assertFailsWithWrapperHint(Runnable::run, callInTool);
            assertThat(callOnPool.call()).isTrue();
            assertThat(callOn(loopPool, callInTool))
                    .as("a pool may run independent tool loops")
                    .isTrue();
        }
    }

    @Test
    void inheritedCallerExpiresWithItsScope() throws Exception {
        try (Scope _ = ACME.withRun().enter()) {
            consumer = new Consumer();
            assertThat(callOn(consumer, Caller::current).tenant()).isEqualTo("acme");
        }
        assertThat(callOn(consumer, Caller::current)).isSameAs(Caller.none());
        assertFailsWithWrapperHint(consumer, () -> tryCall(REQUEST));
        assertFailsWithWrapperHint(consumer, () -> callOn(VIRTUAL_THREADS, () -> tryCall(REQUEST)));
        assertFailsWithWrapperHint(consumer, () -> tryCallInScope(ACME));
        assertThat(callOn(consumer, () -> tryCallInScope(ACME.withRun()))).isTrue();
        assertThat(callOn(consumer, () -> tryCallInScope(Caller.tenant("beta"))))
                .isTrue();
        assertThat(callOn(consumer, ACME.wrapCallable(() -> tryCall(REQUEST)))).isTrue();
        assertThat(callOn(consumer, () -> tryCall(QuotaRequest.of("plain")))).isTrue();
    }

    @Test
    void openScopesOfChildAndGrandchildLoseExpiredAttributes() throws Exception {
        Consumer grandchild;
        try (Scope _ = ACME.withRun().enter()) {
            consumer = new Consumer();
            callOn(consumer, () -> Caller.agent("loop").enter());
            grandchild = callOn(consumer, Consumer::new);
            assertThat(callOn(grandchild, Caller::current))
                    .extracting(Caller::tenant, Caller::agent)
                    .containsExactly("acme", "loop");
        }
        assertThat(callOn(consumer, Caller::current))
                .extracting(Caller::tenant, Caller::agent, Caller::run)
                .containsExactly(null, "loop", null);
        assertThat(callOn(grandchild, Caller::current).tenant()).isNull();
        assertThat(callOn(consumer, () -> callOn(VIRTUAL_THREADS, Caller::current)))
                .extracting(Caller::tenant, Caller::agent)
                .containsExactly(null, "loop");
        assertFailsWithWrapperHint(consumer, () -> tryCall(REQUEST));
        assertFailsWithWrapperHint(grandchild, () -> tryCall(REQUEST));
        grandchild.thread.interrupt();
    }

    @Test
    void anotherTenantReplacesInheritedCaller() throws Exception {
        Caller parent = ACME.withPriority(Priority.BACKGROUND).withRun();
        try (Scope _ = parent.enter()) {
            assertThat(callOn(VIRTUAL_THREADS, () -> {
                        try (Scope _ = Caller.agent("loop").enter()) {
                            return getCallerInScope(Caller.tenant("beta"));
                        }
                    }))
                    .extracting(
                            Caller::tenant, Caller::agent, Caller::user, Caller::tier, Caller::priority, Caller::run)
                    .containsExactly("beta", "loop", null, null, null, null);
            assertThat(callOn(
                                    VIRTUAL_THREADS,
                                    () -> getCallerInScope(Caller.tenant("acme").withRun("other")))
                            .run())
                    .isEqualTo(parent.run());
        }
    }

    @Test
    void permitScopeDoesNotBoundInheritance() throws Exception {
        try (Scope _ = ACME.enter();
                Permit permit = quotas.acquire(REQUEST)) {
            try (Scope _ = permit.makeCurrent()) {
                consumer = new Consumer();
            }
            assertThat(callOn(consumer, Caller::current)).isSameAs(ACME);
        }
    }

    @Test
    void threadCreatedWithoutCallerNeverExpires() throws Exception {
        try (Permit permit = quotas.acquire(REQUEST);
                Scope _ = permit.makeCurrent();
                Scope _ = Caller.none().restore()) {
            consumer = new Consumer();
        }
        assertThat(callOn(consumer, () -> tryCall(REQUEST))).isTrue();
    }

    @Test
    void startedToolLoopKeepsInheritedCaller() throws Exception {
        try (Scope _ = ACME.enter()) {
            consumer = new Consumer();
            callOn(consumer, () -> CallerContext.enterImplicitRun(Caller.none()));
        }
        assertThat(callOn(consumer, Caller::current).tenant()).isEqualTo("acme");
        assertThat(callOn(consumer, () -> exhaustLimit(REQUEST))).isEqualTo(3);
    }

    @Test
    void commonPoolNeedsExplicitRunOrWrapper() throws Exception {
        Executor commonPool = ForkJoinPool.commonPool();
        assertThat(tryCall(REQUEST)).as("caches the request's plan").isTrue();

        assertThat(callOn(commonPool, Caller::current)).isSameAs(Caller.none());
        assertFailsWithWrapperHint(commonPool, () -> tryCall(REQUEST));
        assertFailsWithWrapperHint(commonPool, () -> tryCallInScope(ACME));
        assertFailsWithWrapperHint(commonPool, () -> {
            try (Scope _ = CallerContext.enterImplicitRun(Caller.none())) {
                return tryCallInScope(Caller.none().withRun());
            }
        });
        assertThat(callOn(commonPool, () -> tryCallInScope(Caller.none().withRun())))
                .isTrue();
        assertThat(callOn(commonPool, () -> tryCall(REQUEST.caller(ACME.withRun()))))
                .isTrue();
        assertThat(callOn(commonPool, Caller.none().wrapCallable(() -> tryCall(REQUEST))))
                .isTrue();
        assertThat(callOn(commonPool, () -> tryCall(QuotaRequest.of("plain")))).isTrue();
        assertThat(callOn(commonPool, () -> tryCall(QuotaRequest.of("shadow")))).isTrue();
    }

    @Test
    void wrappersOutliveScopeAndRestorePreviousCaller() throws Exception {
        CompletableFuture<Void> scopeClosed = new CompletableFuture<>();
        try (ExecutorService pool = Executors.newSingleThreadExecutor()) {
            CompletableFuture<Caller> observed;
            try (Scope _ = ACME.enter()) {
                observed = CompletableFuture.supplyAsync(
                        () -> {
                            scopeClosed.join();
                            return Caller.current();
                        },
                        Caller.wrapExecutor(pool));
            }
            scopeClosed.complete(null);
            assertThat(observed.get(20, SECONDS)).isSameAs(ACME);
            assertThatThrownBy(() -> callOn(pool, ACME.wrapCallable(() -> Integer.valueOf("x"))))
                    .isInstanceOf(NumberFormatException.class);
            assertThat(callOn(pool, Caller::current)).isSameAs(Caller.none());
            Caller.wrapExecutor(pool).close();
            assertThat(pool.isTerminated()).isTrue();
        }
        Caller.wrapExecutor(ForkJoinPool.commonPool()).close();
    }

    @Test
    void closingTwiceOrOutOfOrderInstallsNoStaleCaller() throws Exception {
        Scope outer = ACME.enter();
        Scope inner = Caller.agent("inner").enter();
        outer.close();
        assertThat(Caller.current()).isSameAs(Caller.none());
        try (Scope _ = Caller.tenant("beta").enter()) {
            inner.close();
            outer.close();
            assertThat(Caller.current().tenant()).isEqualTo("beta");

            Scope closedElsewhere = ACME.enter();
            assertThat(callOn(task -> new Thread(task).start(), () -> {
                        closedElsewhere.close();
                        return Caller.current();
                    }))
                    .isSameAs(Caller.none());
            assertThat(Caller.current().tenant()).isEqualTo("beta");
        }
        assertThat(Caller.current()).isSameAs(Caller.none());
    }

    @Test
    void longLivedThreadDoesNotRetainExpiredCaller() {
        WeakReference<Caller> reference = startConsumerInScope();
        for (int i = 0; i < 20 && reference.get() != null; i++) {
            System.gc();
        }
        assertThat(reference.get()).isNull();
    }

    private WeakReference<Caller> startConsumerInScope() {
        try (Scope _ = ACME.withRun().enter()) {
            consumer = new Consumer();
            return new WeakReference<>(Caller.current());
        }
    }

    @Test
    void workerStartedInRunNeedsWrapperWhileRunIsOpen() throws Exception {
        try (ExecutorService platformPool = Executors.newFixedThreadPool(1);
                ExecutorService virtualPool =
                        Executors.newFixedThreadPool(1, Thread.ofVirtual().factory());
                ExecutorService forkJoinPool = new ForkJoinPool(1)) {
            List<Executor> executors = List.of(
                    platformPool,
                    virtualPool,
                    forkJoinPool,
                    task -> new Thread(task).start(),
                    task -> new Thread(task, "named").start());
            try (Scope _ = ACME.withRun().enter()) {
                for (Executor executor : executors) {
                    assertFailsWithWrapperHint(executor, () -> tryCall(REQUEST));
                    assertFailsWithWrapperHint(executor, () -> tryCallInScope(ACME));
                    assertFailsWithWrapperHint(executor, () -> callOn(VIRTUAL_THREADS, () -> tryCall(REQUEST)));
                    assertThat(callOn(executor, () -> tryCallInScope(Caller.tenant("beta"))))
                            .isTrue();
                    assertThat(callOn(executor, () -> tryCallInScope(ACME.withRun())))
                            .isTrue();
                    assertThat(callOn(executor, ACME.wrapCallable(() -> tryCall(REQUEST))))
                            .isTrue();
                }
            }
            for (Executor executor : executors) {
                assertThat(callOn(executor, () -> tryCallInScope(ACME))).isTrue();
            }
        }
    }

    @Test
    void taskThatWorkerRunsInJoinDoesNotGetWorkersCaller() throws Exception {
        List<@Nullable String> tenants = new ArrayList<>();
        Runnable recordTenant = () -> tenants.add(Caller.current().tenant());
        ForkJoinTask<?> unrelatedTask = ForkJoinTask.adapt(() -> {
            recordTenant.run();
            tenants.add(getCallerInScope(Caller.agent("other")).tenant());
            Caller.tenant("beta").wrapTask(recordTenant).run();
            assertThatThrownBy(() -> tryCall(REQUEST)).isInstanceOf(IllegalStateException.class);
            return callOn(VIRTUAL_THREADS, () -> tenants.add(Caller.current().tenant()));
        });

        // Like join(), invoke() runs the task on the current worker, but it always does.
        callOn(ForkJoinPool.commonPool(), ACME.wrapCallable(() -> {
            unrelatedTask.invoke();
            return tenants.add(Caller.current().tenant());
        }));

        assertThat(tenants).containsExactly(null, null, "beta", null, "acme");
    }

    @Test
    void overrideThatAddsRunLimitKeepsWaitersWithUnknownRun() throws Exception {
        QuotaRequest request = QuotaRequest.of("plain");
        Permit running = acquirePermit(request);
        CompletableFuture<Permit> orphanCall = callOn(ForkJoinPool.commonPool(), () -> quotas.acquireAsync(request));
        CompletableFuture<Permit> otherCall = quotas.acquireAsync(request);

        quotas.set("plain", "per-run", "3");
        running.close();

        assertThat(orphanCall).isCompleted();
        orphanCall.join().close();
        assertThat(otherCall).isCompleted();
        assertThatThrownBy(() -> callOn(ForkJoinPool.commonPool(), () -> tryCall(request)))
                .hasMessageContaining("wrapTask");
    }
}
