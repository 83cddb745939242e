package dev.agentquota.clients;

import static dev.agentquota.contract.ClientContract.assertRefused;
import static dev.agentquota.contract.ClientContract.callAs;
import static dev.agentquota.contract.MockProvider.respondWithBody;
import static dev.agentquota.contract.MockProvider.respondWithError;
import static dev.agentquota.contract.MockProvider.respondWithUsage;
import static dev.agentquota.contract.SpendRecorder.runForBothTenants;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;
import static org.junit.jupiter.api.Named.named;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.SpendEvent;
import dev.agentquota.contract.LangChain4jContract.TestTools;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.contract.MockUsage;
import dev.agentquota.contract.SpendRecorder;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.langchain4j.agent.tool.Tool;
import dev.langchain4j.agentic.Agent;
import dev.langchain4j.agentic.AgenticServices;
import dev.langchain4j.agentic.UntypedAgent;
import dev.langchain4j.agentic.declarative.LoopAgent;
import dev.langchain4j.agentic.supervisor.SupervisorAgent;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.request.ChatRequest;
import dev.langchain4j.model.openai.OpenAiChatModel;
import dev.langchain4j.model.openai.OpenAiStreamingChatModel;
import dev.langchain4j.service.AiServices;
import dev.langchain4j.service.MemoryId;
import dev.langchain4j.service.TokenStream;
import dev.langchain4j.service.UserMessage;
import dev.langchain4j.service.V;
import dev.langchain4j.spi.CapturedContext;
import dev.langchain4j.spi.ExecutorProvider;
import dev.langchain4j.spi.services.PublisherAdapter;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Flow;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import reactor.adapter.JdkFlowAdapter;
import reactor.core.publisher.Flux;

/** Tests that LangChain4j's workflows and concurrent tools are charged to the tenant and run that invoked them. */
@Tag("integration")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class AgenticWorkflowTest {
    private static final int AGENT_COUNT = 32;
    private static final Map<String, Object> INPUT = Map.of("topic", "quotas");

    public interface Writer {
        @Agent(outputKey = "text", description = "Writes about a topic")
        @UserMessage("Write about {{topic}}")
        String write(@V("topic") String topic);
    }

    public interface WriterLoop {
        @LoopAgent(outputKey = "text", maxIterations = 50, subAgents = Writer.class)
        String writeRepeatedly(@V("topic") String topic);
    }

    public interface Conversation {
        @Agent
        String reply(@MemoryId String id, @V("request") String request);
    }

    public interface Assistant {
        String askBlocking(String question);

        CompletableFuture<String> askAsync(String question);

        TokenStream askStreaming(String question);

        Flow.Publisher<String> askPublisher(String question);

        Flux<String> askFlux(String question);
    }

    /** Lets an AI Service return a {@link Flux}. It is registered in {@code META-INF/services}. */
    public static class FluxAdapter implements PublisherAdapter {
        @Override
        public boolean canAdapt(Type type) {
            return type instanceof ParameterizedType parameterized && parameterized.getRawType() == Flux.class;
        }

        @Override
        public Object fromPublisher(Type type, Flow.Publisher<?> publisher) {
            return JdkFlowAdapter.flowPublisherToFlux(publisher);
        }
    }

    private final MockProvider provider = new MockProvider();
    private final SpendRecorder recorder = new SpendRecorder(provider);
    private final ExecutorService pool = Executors.newFixedThreadPool(4);
    private final Quotas quotas = Quotas.builder()
            .quota(
                    "llm",
                    quota -> quota.set("total.rate", "1000 usd/day")
                            .set("per-run", "40 requests")
                            .set("kv-cache", "100M tokens"))
            .quota("keyed", quota -> quota.set("key-by", "tenant").set("per-key.rate", "1000/day"))
            .timeSource(new ManualTimeSource())
            .onSpend(recorder)
            .build();
    private final ModelQuotas models = ModelQuotas.builder(quotas)
            .quotas("llm")
            .price("*", ModelPrice.of(3, 15))
            .build();
    private final ChatModel model = OpenAiChatModel.builder()
            .httpClientBuilder(MeteredLangChain4j.httpClientBuilder(models))
            .baseUrl(provider.getBaseUrl())
            .modelName("mock")
            .build();

    @AfterEach
    void resetState() {
        recorder.awaitEvents("acme");
        recorder.resetState();
        ExecutorProvider.set(null);
    }

    @AfterAll
    void closeResources() {
        pool.close();
        quotas.close();
        provider.close();
    }

    private Object[] createAgents(boolean async) {
        return IntStream.range(0, AGENT_COUNT)
                .mapToObj(index -> AgenticServices.agentBuilder(Writer.class)
                        .chatModel(model)
                        .name("writer-" + index)
                        .outputKey("text" + index)
                        .async(async)
                        .build())
                .toArray();
    }

    Stream<Named<UntypedAgent>> getWorkflows() {
        return Stream.of(
                named(
                        "sequence",
                        AgenticServices.sequenceBuilder()
                                .subAgents(createAgents(false))
                                .build()),
                named(
                        "async",
                        AgenticServices.sequenceBuilder()
                                .subAgents(createAgents(true))
                                .build()),
                named(
                        "parallel",
                        AgenticServices.parallelBuilder()
                                .subAgents(createAgents(false))
                                .build()),
                named(
                        "parallel on a pool",
                        AgenticServices.parallelBuilder()
                                .subAgents(createAgents(false))
                                .executor(pool)
                                .build()),
                named(
                        "parallel on the common pool",
                        AgenticServices.parallelBuilder()
                                .subAgents(createAgents(false))
                                .executor(ForkJoinPool.commonPool())
                                .build()),
                named(
                        "async in parallel on a pool",
                        AgenticServices.parallelBuilder()
                                .subAgents(createAgents(true))
                                .executor(pool)
                                .build()),
                named(
                        "conditional",
                        AgenticServices.conditionalBuilder()
                                .subAgents(_ -> true, createAgents(false))
                                .build()),
                named(
                        "nested",
                        AgenticServices.sequenceBuilder()
                                .subAgents(AgenticServices.parallelBuilder()
                                        .subAgents(createAgents(false))
                                        .executor(pool)
                                        .build())
                                .build()));
    }

    @ParameterizedTest
    @MethodSource("getWorkflows")
    void invocationIsOneRunOfItsTenantWithEachAgentName(UntypedAgent workflow) {
        runForBothTenants(() -> workflow.invoke(INPUT));

        for (String tenant : SpendRecorder.TENANTS) {
            List<SpendEvent> events = recorder.awaitEvents(tenant);
            assertThat(events)
                    .extracting(SpendEvent::agent)
                    .containsExactlyInAnyOrderElementsOf(IntStream.range(0, AGENT_COUNT)
                            .mapToObj(index -> "writer-" + index)
                            .toList());
            assertRunCount(events, 1);
        }
    }

    private static void assertRunCount(List<SpendEvent> events, int expected) {
        assertThat(events.stream().map(SpendEvent::run).distinct())
                .doesNotContainNull()
                .hasSize(expected);
    }

    @Test
    void asyncAgentsUseApplicationProviderAndKeepCaller() {
        AtomicInteger threadCount = new AtomicInteger();
        AtomicInteger captureCount = new AtomicInteger();
        try (ExecutorService applicationPool = Executors.newFixedThreadPool(2, task -> {
            threadCount.incrementAndGet();
            return new Thread(task);
        })) {
            ExecutorProvider.set(new ExecutorProvider() {
                @Override
                public Executor executor() {
                    return applicationPool;
                }

                @Override
                public CapturedContext captureContext() {
                    captureCount.incrementAndGet();
                    return CapturedContext.NONE;
                }
            });
            invocationIsOneRunOfItsTenantWithEachAgentName(AgenticServices.sequenceBuilder()
                    .subAgents(createAgents(true))
                    .build());
        }
        assertThat(threadCount).hasPositiveValue();
        assertThat(captureCount).hasValue(2 * AGENT_COUNT);
    }

    @Test
    void eachInvocationOfLoopIsOneRunUnlessEnclosedInAnother() {
        UntypedAgent loop = AgenticServices.loopBuilder()
                .subAgents(createAgents(false)[0])
                .maxIterations(12)
                .build();
        callAs(Caller.tenant("acme"), () -> loop.invoke(INPUT));
        callAs(Caller.tenant("acme"), () -> loop.invoke(INPUT));
        callAs(Caller.tenant("beta").withRun("task"), () -> loop.invoke(INPUT));

        assertThat(recorder.awaitEvents("acme")).hasSize(24);
        assertRunCount(recorder.awaitEvents("acme"), 2);
        assertThat(recorder.awaitEvents("beta"))
                .hasSize(12)
                .extracting(SpendEvent::run)
                .containsOnly("task");
    }

    @Test
    void runLimitEndsDeclarativeLoop() {
        WriterLoop loop = AgenticServices.createAgenticSystem(WriterLoop.class, model);

        assertThat(assertRefused(() -> loop.writeRepeatedly("quotas")).reason())
                .isEqualTo(QuotaExceededException.Reason.RUN_LIMIT);
        assertThat(provider.getRequests()).hasSize(40);
    }

    @Test
    void eachInvocationOfSupervisorIsOneRun() {
        SupervisorAgent supervisor = AgenticServices.supervisorBuilder()
                .chatModel(model)
                .subAgents(createAgents(false)[0])
                .build();
        Conversation conversation = AgenticServices.supervisorBuilder(Conversation.class)
                .chatModel(model)
                .subAgents(createAgents(false)[0])
                .build();
        for (Supplier<String> invocation : List.<Supplier<String>>of(
                () -> supervisor.invoke("Write"), () -> conversation.reply("chat-1", "Write"))) {
            recorder.resetState();
            for (String tenant : List.of("acme", "acme", "beta")) {
                provider.enqueueResponses(
                        respondWithPlan("writer-0"), respondWithUsage(MockUsage.DEFAULT), respondWithPlan("done"));
                callAs(Caller.tenant(tenant), invocation);
            }

            assertThat(recorder.awaitEvents("acme")).hasSize(6);
            assertRunCount(recorder.awaitEvents("acme"), 2);
            assertThat(recorder.awaitEvents("beta")).hasSize(3);
            assertRunCount(recorder.awaitEvents("beta"), 1);
        }
    }

    @Test
    void modelCallOnCommonPoolFailsWithFix() {
        assertThatThrownBy(() ->
                        CompletableFuture.supplyAsync(() -> model.chat("Hi")).join())
                .hasMessageContaining("wrapSupplier");
        Assistant assistant = createAssistant(() -> {});
        assertThatThrownBy(() -> CompletableFuture.completedFuture("Hi")
                        .thenComposeAsync(assistant::askAsync)
                        .join())
                .hasMessageContaining("wrapSupplier");
        assertThat(provider.getRequests()).isEmpty();
    }

    private static MockProvider.ResponseScript respondWithPlan(String agentName) {
        String plan = "{'agentName':'%s','arguments':{'topic':'quotas'}}"
                .formatted(agentName)
                .replace("'", "\\'");
        return respondWithMessage("'content':'" + plan + "'");
    }

    private static MockProvider.ResponseScript respondWithMessage(String fields) {
        return respondWithBody(
                200,
                "application/json",
                "{'id':'1','model':'mock','choices':[{'index':0,'message':{'role':'assistant'," + fields
                        + "}}],'usage':{'prompt_tokens':100,'completion_tokens':20,'total_tokens':120}}");
    }

    private Assistant createAssistant(Runnable toolAction) {
        return AiServices.builder(Assistant.class)
                .chatModel(model)
                .streamingChatModel(OpenAiStreamingChatModel.builder()
                        .httpClientBuilder(MeteredLangChain4j.httpClientBuilder(models))
                        .baseUrl(provider.getBaseUrl())
                        .modelName("mock")
                        .build())
                .tools(new TestTools(toolAction))
                .executeToolsConcurrently(pool)
                .build();
    }

    private static void awaitStream(TokenStream stream) {
        CompletableFuture<Object> end = new CompletableFuture<>();
        stream.onPartialResponse(_ -> {})
                .onCompleteResponse(end::complete)
                .onError(end::completeExceptionally)
                .start();
        end.join();
    }

    @Test
    void concurrentToolsOnPoolKeepCallerInEveryMode() {
        String toolCall = "{'id':'%d','type':'function','function':{'name':'test_action','arguments':'{}'}}";
        MockProvider.ResponseScript twoToolCalls =
                respondWithMessage("'tool_calls':[" + toolCall.formatted(1) + "," + toolCall.formatted(2) + "]");
        assertToolsKeepCaller(twoToolCalls, assistant -> assistant.askBlocking("Hi"));
        assertToolsKeepCaller(
                twoToolCalls, assistant -> assistant.askAsync("Hi").join());
        assertToolsKeepCaller(
                respondWithUsage(MockUsage.TOOL_CALL), assistant -> awaitStream(assistant.askStreaming("Hi")));
    }

    private void assertToolsKeepCaller(MockProvider.ResponseScript toolCalls, Consumer<Assistant> invocation) {
        recorder.resetState();
        provider.enqueueResponses(toolCalls);
        List<Caller> toolCallers = new CopyOnWriteArrayList<>();
        Assistant assistant = createAssistant(() -> toolCallers.add(Caller.current()));

        Caller.tenant("acme").wrapTask(() -> invocation.accept(assistant)).run();

        List<SpendEvent> events = recorder.awaitEvents("acme");
        assertThat(events).hasSize(2);
        assertRunCount(events, 1);
        assertThat(toolCallers).isNotEmpty().allSatisfy(caller -> {
            assertThat(caller.tenant()).isEqualTo("acme");
            assertThat(caller.run()).isEqualTo(events.getFirst().run());
        });
    }

    @Test
    void invocationEndsOnlyTheRunThatItStarted() {
        Assistant assistant = createAssistant(() -> {});
        UntypedAgent loop = AgenticServices.loopBuilder()
                .subAgents(createAgents(false)[0])
                .maxIterations(2)
                .build();
        for (Runnable invocation : List.<Runnable>of(
                () -> assistant.askBlocking("Hi"),
                () -> assistant.askAsync("Hi").join(),
                () -> awaitStream(assistant.askStreaming("Hi")),
                () -> JdkFlowAdapter.flowPublisherToFlux(assistant.askPublisher("Hi"))
                        .blockLast(),
                () -> assistant.askFlux("Hi").blockLast(),
                () -> assistant.askFlux("Hi").blockFirst(),
                () -> loop.invoke(INPUT))) {
            long initialCount = getActiveRunCount();
            invocation.run();
            await().pollInterval(Duration.ofMillis(5)).until(() -> getActiveRunCount() == initialCount);

            Caller.none().withRun().wrapTask(invocation).run();
            assertThat(getActiveRunCount()).isEqualTo(initialCount + 1);
        }
    }

    private long getActiveRunCount() {
        return quotas.snapshot("llm").kvCache().activeRuns();
    }

    /** The tool that the mock provider calls. Its future completes on a thread with no caller. */
    public static class AsyncTools {
        @Tool(name = "test_action", value = "Completes later")
        public CompletableFuture<String> completeLater() {
            return CompletableFuture.supplyAsync(
                    () -> "nothing", CompletableFuture.delayedExecutor(50, TimeUnit.MILLISECONDS));
        }
    }

    public interface AsyncAssistant {
        CompletableFuture<String> ask(String question);
    }

    @Test
    void asyncInvocationKeepsCallerAfterAsyncToolAndRetry() {
        AsyncAssistant assistant = AiServices.builder(AsyncAssistant.class)
                .chatModel(model)
                .tools(new AsyncTools())
                .build();
        provider.enqueueResponses(respondWithUsage(MockUsage.TOOL_CALL), respondWithError(500));

        assertThat(callAs(Caller.tenant("acme"), () -> assistant.ask("Hi")).join())
                .isEqualTo(MockUsage.CHUNK_TEXT);

        assertThat(recorder.awaitEvents("acme")).hasSize(3);
        assertRunCount(recorder.awaitEvents("acme"), 1);
    }

    @Test
    void identicalRetriesOfTwoRunsAreChargedOnceToEach() {
        ChatRequest request = ChatRequest.builder()
                .messages(dev.langchain4j.data.message.UserMessage.from("Prompt of two runs"))
                .build();
        provider.enqueueResponses(respondWithError(500), respondWithError(500));

        Stream.of("first", "second")
                .map(run -> callAs(Caller.tenant("acme").withRun(run), () -> model.chatAsync(request)))
                .toList()
                .forEach(CompletableFuture::join);

        assertThat(recorder.awaitEvents("acme"))
                .extracting(SpendEvent::run)
                .containsExactlyInAnyOrder("first", "first", "second", "second");
    }

    @Test
    void retryThatCouldBelongToEitherTenantIsNotSent() {
        ChatRequest request = ChatRequest.builder()
                .messages(dev.langchain4j.data.message.UserMessage.from("Same prompt"))
                .build();
        provider.enqueueResponses(respondWithError(400), respondWithError(500));

        assertThatThrownBy(callAs(Caller.tenant("acme"), () -> model.chatAsync(request))::join)
                .isInstanceOf(CompletionException.class);
        assertThatThrownBy(callAs(Caller.tenant("beta"), () -> model.chatAsync(request))::join)
                .hasMessageContaining("maxRetries(0)");
        assertThat(provider.getRequests()).hasSize(2);
    }

    @Test
    void retryAfterUnparsableResponseKeepsCaller() {
        ChatRequest request = ChatRequest.builder()
                .messages(dev.langchain4j.data.message.UserMessage.from("Prompt with a truncated response"))
                .build();
        provider.enqueueResponses(MockProvider.respondWithBody(200, "application/json", "{\"choices\":["));

        callAs(Caller.tenant("acme"), () -> model.chatAsync(request)).join();

        assertThat(recorder.awaitEvents("acme")).hasSize(2);
    }

    @Test
    void missingKeyInToolReachesApplication() {
        provider.enqueueResponses(respondWithUsage(MockUsage.TOOL_CALL));
        Assistant assistant = createAssistant(() -> CompletableFuture.runAsync(
                        () -> quotas.acquire(QuotaRequest.of("keyed")).close(), pool)
                .join());

        assertThatThrownBy(() -> callAs(Caller.tenant("acme"), () -> assistant.askBlocking("Hi")))
                .hasMessageContainingAll("has no key", "wrapExecutor");
        assertThat(provider.getRequests()).hasSize(1);
    }
}
