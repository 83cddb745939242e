package dev.agentquota.contract;

import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.core.read.ListAppender;
import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import dev.agentquota.llm.ModelQuotas;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.slf4j.LoggerFactory;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.embedding.EmbeddingModel;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.context.ConfigurableApplicationContext;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Hooks;
import reactor.core.scheduler.Schedulers;

/** The client contract for a {@code ChatClient} from Boot's builder and for its model. */
public abstract class SpringAiContract extends ClientContract
        implements CapabilityContracts.RetryContract,
                CapabilityContracts.NonBlockingWaitContract,
                CapabilityContracts.CancellationContract,
                CapabilityContracts.ToolLoopContract,
                CapabilityContracts.ReactorContract {
    private final String vendor;
    private final String[] properties;
    private @Nullable ConfigurableApplicationContext context;

    protected SpringAiContract(String vendor, String... properties) {
        this.vendor = vendor;
        this.properties = properties;
    }

    @Override
    protected Quotas startClient() {
        context = ContractApplication.startContext(provider, vendor, List.of(), properties);
        return getBean(Quotas.class);
    }

    @AfterAll
    void closeContext() {
        requireNonNull(context).close();
        Hooks.disableAutomaticContextPropagation();
    }

    @Override
    protected ModelQuotas getModelQuotas() {
        return getBean(ModelQuotas.class);
    }

    protected <T> T getBean(Class<T> type) {
        return requireNonNull(context).getBean(type);
    }

    protected ChatClient.ChatClientRequestSpec createPrompt() {
        return getBean(ChatClient.Builder.class).build().prompt("Hi");
    }

    @Override
    protected String callModel() {
        return requireNonNull(createPrompt().call().content());
    }

    @Override
    protected Flux<String> streamModel() {
        return createPrompt().stream().content();
    }

    @Override
    public String callWithTool(Runnable toolAction) {
        return requireNonNull(
                createPrompt().tools(new TestTools(toolAction)).call().content());
    }

    @Override
    public Flux<String> streamWithTool(Runnable toolAction) {
        return createPrompt().tools(new TestTools(toolAction)).stream().content();
    }

    public float[] embed() {
        return getBean(EmbeddingModel.class).embed("Hi");
    }

    @Test
    void directModelCallIsChargedToThreadOrReactorContextCaller() {
        overrideSetting("llm", "per-key.rate", "10/min");
        ChatModel model = getBean(ChatModel.class);

        callAs(AGENT_CALLER, () -> model.call("Hi"));
        callAs(AGENT_CALLER, () -> model.stream("Hi").collectList().block(TIMEOUT));
        model.stream("Hi")
                .subscribeOn(Schedulers.boundedElastic())
                .contextWrite(reactorContext -> reactorContext.put(Caller.class, AGENT_CALLER))
                .blockLast(TIMEOUT);

        assertChargedToAgent(3);
    }

    @Test
    void resubscribedStreamKeepsItsRun() {
        overrideSetting("llm", "per-run", "2 requests");

        QuotaExceededException refusal = assertRefused(
                () -> streamModel().publishOn(Schedulers.parallel()).repeat(5).blockLast(TIMEOUT));

        assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.RUN_LIMIT);
        assertThat(provider.getRequests()).hasSize(2);
    }

    @Test
    void streamKeepsItsRunWhenCallerIsRecreatedPerSubscription() {
        overrideSetting("llm", "per-run", "2 requests");

        QuotaExceededException refusal = assertRefused(() -> streamModel()
                .contextWrite(context -> context.put(Caller.class, Caller.agent("chat")))
                .repeat(5)
                .blockLast(TIMEOUT));

        assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.RUN_LIMIT);
        assertThat(provider.getRequests()).hasSize(2);
    }

    @Test
    void refusalIsThrownUnwrappedAndLogsNoError() {
        overrideSetting("budget", "total.rate", "0/day");
        ListAppender<ILoggingEvent> logAppender = new ListAppender<>();
        logAppender.start();
        ((Logger) LoggerFactory.getLogger(Logger.ROOT_LOGGER_NAME)).addAppender(logAppender);

        assertThatThrownBy(this::callModel).isInstanceOf(QuotaExceededException.class);
        assertThatThrownBy(this::collectStream).isInstanceOf(QuotaExceededException.class);
        assertThatThrownBy(() -> getBean(ChatModel.class).call("Hi")).isInstanceOf(QuotaExceededException.class);

        logAppender.stop();
        assertThat(logAppender.list).noneMatch(event -> event.getLevel().equals(Level.ERROR));
    }

    @Test
    void rereadingResponseDoesNotBypassQuota() {
        overrideSetting("budget", "total.rate", "0/day");
        ChatClient.CallResponseSpec response = createPrompt().call();

        assertRefused(response::content);
        assertThatThrownBy(response::content).isInstanceOf(RuntimeException.class);
        assertThat(provider.getRequests()).isEmpty();
    }

    /** The tool that the mock provider calls by the name {@code test_action}. */
    public record TestTools(Runnable action) {
        @Tool(name = "test_action", description = "Runs the test action")
        public String runAction() {
            action.run();
            return "{\"seen\":\"nothing\"}";
        }
    }
}
