package dev.agentquota.ai;

import static dev.agentquota.contract.ClientContract.callAs;
import static dev.agentquota.contract.MockProvider.respondWithUsage;
import static dev.agentquota.contract.SpendRecorder.runForBothTenants;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Named.named;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.SpendEvent;
import dev.agentquota.aop.proxy.CallerPropagation;
import dev.agentquota.contract.ContractApplication;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.contract.MockUsage;
import dev.agentquota.contract.SpendRecorder;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.stream.Gatherers;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.context.ApplicationListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.PayloadApplicationEvent;
import org.springframework.core.task.VirtualThreadTaskExecutor;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;
import org.springframework.scheduling.support.ScheduledMethodRunnable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** Two tenants at once start 32 sub-agents of 0.01 usd each, in a run that is limited to 0.05 usd. */
@Tag("integration")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class FanOutTest {
    private static final int SUB_AGENT_COUNT = 32;
    private static final int ADMITTED_COUNT = 5;

    private final MockProvider provider = new MockProvider();
    private final SpendRecorder recorder = new SpendRecorder(provider);
    private final Queue<Throwable> errors = new ConcurrentLinkedQueue<>();
    private final ExecutorService perTaskExecutor = Executors.newVirtualThreadPerTaskExecutor();
    private final ExecutorService platformPool = Executors.newFixedThreadPool(4);
    private final ExecutorService virtualPool =
            Executors.newFixedThreadPool(4, Thread.ofVirtual().factory());
    private final ExecutorService namedPool =
            Executors.newFixedThreadPool(4, task -> new Thread(null, task, "agents", 0, false));
    private final ScheduledExecutorService scheduler = Executors.newScheduledThreadPool(4);
    private ConfigurableApplicationContext context;
    private ChatClient client;

    /** The tool that the mock provider calls. */
    record FanOutTool(Runnable action) {
        @Tool(name = "test_action", description = "Runs the test action")
        String runAction() {
            action.run();
            return "done";
        }
    }

    @BeforeAll
    void startApplication() {
        context = ContractApplication.startContext(
                provider,
                "openai",
                List.of(),
                "agent-quota.store=local",
                "agent-quota.ai.quotas=runs,gpu",
                "agent-quota.ai.prices.fixed-price.input=0",
                "agent-quota.ai.prices.fixed-price.output=500",
                "agent-quota.quotas.runs.key-by=tenant",
                "agent-quota.quotas.runs.total.rate=1000 usd/day",
                "agent-quota.quotas.runs.per-run=0.05 usd",
                "agent-quota.quotas.gpu.kv-cache=1M tokens",
                "agent-quota.quotas.keyed.key-by=tenant",
                "agent-quota.quotas.keyed.per-key.rate=1000/day",
                "spring.ai.openai.chat.options.model=fixed-price",
                "spring.ai.openai.chat.options.max-tokens=20",
                "logging.level.org.springframework.ai=off");
        context.addApplicationListener((ApplicationListener<?>) event -> {
            if (event instanceof PayloadApplicationEvent<?> payload
                    && payload.getPayload() instanceof SpendEvent spend) {
                recorder.accept(spend);
            }
        });
        client = context.getBean(ChatClient.Builder.class).build();
        // The workers exist before any run.
        List.of(platformPool, virtualPool, namedPool, scheduler).forEach(pool -> runAll(pool, () -> ""));
    }

    @BeforeEach
    void resetState() {
        recorder.resetState();
        errors.clear();
    }

    @AfterAll
    void stopApplication() {
        List.of(perTaskExecutor, platformPool, virtualPool, namedPool, scheduler)
                .forEach(ExecutorService::close);
        context.close();
        provider.close();
    }

    private String callSubAgent() {
        try {
            return client.prompt("Hi").call().content();
        } catch (RuntimeException e) {
            errors.add(e);
            return "failed";
        }
    }

    private Flux<String> recordErrors(Flux<String> stream) {
        return stream.doOnError(errors::add).onErrorComplete();
    }

    private Flux<String> streamSubAgent() {
        return recordErrors(client.prompt("Hi").stream().content());
    }

    private static Stream<Integer> getIndexes() {
        return IntStream.range(0, SUB_AGENT_COUNT).boxed();
    }

    private static void runAll(Executor executor, Supplier<?> task) {
        getIndexes()
                .map(_ -> CompletableFuture.supplyAsync(task, executor))
                .toList()
                .forEach(CompletableFuture::join);
    }

    /** Does not block the pool, which the client needs to send the request. */
    @SuppressWarnings("FutureReturnValueIgnored") // both futures are joined
    private static void subscribeOnCommonPool(Supplier<Flux<String>> stream) {
        getIndexes()
                .map(_ -> CompletableFuture.supplyAsync(
                                () -> stream.get().then().toFuture())
                        .join())
                .toList()
                .forEach(CompletableFuture::join);
    }

    /** Uses reflection, because the API is a preview in Java 25. */
    private void forkInStructuredTaskScope() {
        try {
            Class<?> type = Class.forName("java.util.concurrent.StructuredTaskScope");
            try (AutoCloseable scope = (AutoCloseable) type.getMethod("open").invoke(null)) {
                for (int i = 0; i < SUB_AGENT_COUNT; i++) {
                    type.getMethod("fork", Callable.class).invoke(scope, (Callable<String>) this::callSubAgent);
                }
                type.getMethod("join").invoke(scope);
            }
        } catch (Exception e) {
            throw new IllegalStateException(e);
        }
    }

    private Named<Runnable> createPipelineCase(
            String name, Function<Flux<Integer>, Flux<String>> pipeline, Consumer<Flux<String>> awaitEnd) {
        return named(name, () -> awaitEnd.accept(pipeline.apply(Flux.range(0, SUB_AGENT_COUNT))));
    }

    Stream<Named<Runnable>> getSupportedFanOuts() {
        ChatModel model = context.getBean(ChatModel.class);
        return Stream.of(
                named("newVirtualThreadPerTaskExecutor", () -> runAll(perTaskExecutor, this::callSubAgent)),
                named("Thread.ofVirtual", () -> runAll(Thread.ofVirtual()::start, this::callSubAgent)),
                named("VirtualThreadTaskExecutor", () -> runAll(new VirtualThreadTaskExecutor(), this::callSubAgent)),
                named("StructuredTaskScope", this::forkInStructuredTaskScope),
                named(
                        "mapConcurrent",
                        () -> assertThat(getIndexes()
                                        .gather(Gatherers.mapConcurrent(8, _ -> callSubAgent()))
                                        .toList())
                                .hasSize(SUB_AGENT_COUNT)),
                named(
                        "streams on virtual threads",
                        () -> runAll(perTaskExecutor, () -> streamSubAgent().blockLast())),
                named(
                        "wrapExecutor, platform pool",
                        () -> runAll(Caller.wrapExecutor(platformPool), this::callSubAgent)),
                named("wrapExecutor, virtual pool", () -> runAll(Caller.wrapExecutor(virtualPool), this::callSubAgent)),
                named(
                        "wrapSupplier, common pool",
                        () -> runAll(ForkJoinPool.commonPool(), Caller.current().wrapSupplier(this::callSubAgent))),
                named(
                        "wrapFunction, parallel stream",
                        () -> assertThat(getIndexes()
                                        .parallel()
                                        .map(Caller.current().<Integer, String>wrapFunction(_ -> callSubAgent()))
                                        .toList())
                                .hasSize(SUB_AGENT_COUNT)),
                createPipelineCase(
                        "blocking calls on boundedElastic",
                        flux -> flux.flatMap(_ -> callOnBoundedElastic(), 4),
                        Flux::blockLast),
                createPipelineCase("concatMap", flux -> flux.concatMap(_ -> streamSubAgent()), Flux::blockLast),
                createPipelineCase(
                        "concatMap of a ChatModel",
                        flux -> flux.concatMap(_ -> recordErrors(model.stream("Hi"))),
                        flux -> flux.collectList().block()),
                createPipelineCase(
                        "flatMap after a delay",
                        flux -> flux.delayElements(Duration.ofMillis(1)).flatMap(_ -> streamSubAgent(), 4),
                        flux -> flux.then().blockOptional()),
                createPipelineCase(
                        "concatMap to an Iterable",
                        flux -> flux.concatMap(_ -> streamSubAgent()),
                        flux -> assertThat(flux.toStream().toList()).isNotEmpty()),
                createPipelineCase(
                        "concatMap to a future",
                        flux -> flux.concatMap(_ -> streamSubAgent()),
                        flux -> flux.then().toFuture().join()));
    }

    private static void runInRunForBothTenants(Runnable fanOut) {
        runForBothTenants(() -> {
            try (Scope _ = Caller.none().withRun().enter()) {
                fanOut.run();
            }
        });
    }

    @ParameterizedTest
    @MethodSource("getSupportedFanOuts")
    void subAgentsPayTenantAndRunOfParent(Runnable fanOut) {
        runInRunForBothTenants(fanOut);

        assertThat(errors)
                .hasSize(2 * (SUB_AGENT_COUNT - ADMITTED_COUNT))
                .allSatisfy(error -> assertThat(error)
                        .isInstanceOf(QuotaExceededException.class)
                        .hasMessageContaining("RUN_LIMIT"));
        for (String tenant : SpendRecorder.TENANTS) {
            List<SpendEvent> events = recorder.awaitEvents(tenant);
            assertThat(events).hasSize(ADMITTED_COUNT);
            assertThat(events.stream().map(SpendEvent::run).distinct()).hasSize(1);
        }
    }

    Stream<Named<Runnable>> getUnsupportedFanOuts() {
        ChatModel model = context.getBean(ChatModel.class);
        Executor commonPool = ForkJoinPool.commonPool();
        return Stream.of(
                named("supplyAsync", () -> runAll(commonPool, this::callSubAgent)),
                named("platform pool", () -> runAll(platformPool, this::callSubAgent)),
                named("virtual pool", () -> runAll(virtualPool, this::callSubAgent)),
                named("pool with a ThreadFactory", () -> runAll(namedPool, this::callSubAgent)),
                named(
                        "streams on a pool",
                        () -> runAll(namedPool, () -> streamSubAgent().blockLast())),
                named(
                        "ChatModel streams on a pool",
                        () -> runAll(
                                namedPool,
                                () -> recordErrors(model.stream("Hi")).blockLast())),
                named(
                        "ScheduledExecutorService",
                        () -> runAll(
                                CompletableFuture.delayedExecutor(1, TimeUnit.MILLISECONDS, scheduler),
                                this::callSubAgent)),
                named("streams in supplyAsync", () -> subscribeOnCommonPool(this::streamSubAgent)),
                named(
                        "ChatModel streams in supplyAsync",
                        () -> subscribeOnCommonPool(() -> recordErrors(model.stream("Hi")))),
                named("threads that outlive their scope", () -> {
                    CompletableFuture<Void> scopeClosed = new CompletableFuture<>();
                    List<CompletableFuture<String>> results = callAs(
                            Caller.agent("planner"),
                            () -> getIndexes()
                                    .map(_ -> CompletableFuture.supplyAsync(
                                            () -> {
                                                scopeClosed.join();
                                                return callSubAgent();
                                            },
                                            perTaskExecutor))
                                    .toList());
                    scopeClosed.complete(null);
                    results.forEach(CompletableFuture::join);
                }));
    }

    @ParameterizedTest
    @MethodSource("getUnsupportedFanOuts")
    void subAgentsWithoutCallerFailWithFix(Runnable fanOut) {
        runInRunForBothTenants(fanOut);

        assertThat(provider.getRequests()).isEmpty();
        assertThat(errors).hasSize(2 * SUB_AGENT_COUNT).allSatisfy(FanOutTest::assertNamesWrappers);
    }

    private Mono<String> callOnBoundedElastic() {
        return Mono.fromCallable(this::callSubAgent).subscribeOn(Schedulers.boundedElastic());
    }

    @Test
    void backgroundWorkWithoutCallerIsAdmittedAfterRuns() throws Exception {
        runInRunForBothTenants(() -> {});
        Runnable job = this::callSubAgent;
        ThreadPoolTaskExecutor springExecutor = new ThreadPoolTaskExecutor();
        context.getBean(CallerPropagation.class).postProcessBeforeInitialization(springExecutor, "executor");
        springExecutor.initialize();
        try {
            springExecutor.submit(job).get();
        } finally {
            springExecutor.shutdown();
        }
        scheduler
                .submit(new ScheduledMethodRunnable(job, Runnable.class.getMethod("run")))
                .get();
        platformPool.submit(Caller.none().wrapTask(job)).get();
        callOnBoundedElastic().block();

        assertThat(errors).isEmpty();
        assertThat(provider.getRequests()).hasSize(4);
    }

    private static void assertNamesWrappers(Throwable error) {
        assertThat(error)
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContainingAll("wrapSupplier", "wrapExecutor");
    }

    /** The calling thread runs some elements itself, and those have its caller. */
    @Test
    void parallelStreamIsChargedCorrectlyOrFailsWithFix() {
        runInRunForBothTenants(() -> assertThat(
                        getIndexes().parallel().map(_ -> callSubAgent()).toList())
                .hasSize(SUB_AGENT_COUNT));

        assertThat(errors)
                .filteredOn(error -> !(error instanceof QuotaExceededException))
                .allSatisfy(FanOutTest::assertNamesWrappers);
        assertThat(SpendRecorder.TENANTS.stream().map(recorder::awaitEvents))
                .allSatisfy(events -> assertThat(events).hasSizeLessThanOrEqualTo(ADMITTED_COUNT))
                .flatMap(events -> events)
                .hasSameSizeAs(provider.getRequests());
    }

    @Test
    void toolLoopEndsOnlyTheRunThatItStarted() {
        LongSupplier activeRunCount =
                () -> context.getBean(Quotas.class).snapshot("gpu").kvCache().activeRuns();
        for (Runnable toolLoop :
                List.<Runnable>of(this::callSubAgent, () -> streamSubAgent().blockLast())) {
            long initialCount = activeRunCount.getAsLong();
            Caller.tenant("acme").wrapTask(toolLoop).run();
            assertThat(activeRunCount.getAsLong()).isEqualTo(initialCount);

            Caller.tenant("acme").withRun().wrapTask(toolLoop).run();
            assertThat(activeRunCount.getAsLong()).isEqualTo(initialCount + 1);
        }
        assertThat(recorder.awaitEvents("acme")).hasSize(4);
    }

    @Test
    void missingCallerOrKeyInToolReachesApplication() {
        Quotas quotas = context.getBean(Quotas.class);
        List<Runnable> toolActions = List.of(
                () -> runAll(virtualPool, () -> quotas.acquire(QuotaRequest.of("keyed"))),
                () -> runAll(namedPool, () -> client.prompt("Hi").call().content()),
                () -> runAll(
                        ForkJoinPool.commonPool(),
                        () -> client.prompt("Hi").call().content()));
        for (Runnable action : toolActions) {
            ChatClient.ChatClientRequestSpec request = client.prompt("Hi").tools(new FanOutTool(action));
            for (Supplier<String> call : List.<Supplier<String>>of(
                    () -> request.call().content(),
                    () -> request.stream().content().blockLast())) {
                recorder.resetState();
                provider.enqueueResponses(respondWithUsage(MockUsage.TOOL_CALL));

                assertThatThrownBy(() -> callAs(Caller.tenant("acme"), call)).hasMessageContaining("wrapExecutor");
                assertThat(recorder.awaitEvents("acme")).hasSize(1);
            }
        }
    }
}
