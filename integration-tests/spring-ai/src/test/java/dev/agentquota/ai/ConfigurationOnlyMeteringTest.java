package dev.agentquota.ai;

import static dev.agentquota.contract.ClientContract.TIMEOUT;
import static dev.agentquota.contract.ClientContract.callAs;
import static dev.agentquota.contract.MockProvider.addHeaders;
import static dev.agentquota.contract.MockProvider.respondWithBody;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Priority;
import dev.agentquota.Quotas;
import dev.agentquota.contract.ClientContract;
import dev.agentquota.contract.ContractApplication;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.contract.MockUsage;
import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ConfigurableApplicationContext;

/** Tests an application with only the starter and a model client, and no configured prices or provider limits. */
@ExtendWith(OutputCaptureExtension.class)
class ConfigurationOnlyMeteringTest {
    private static final String PROVIDER_RESPONSE =
            "{'id':'1','created':1,'model':'gpt-4.1-2025-04-14','choices':[{'index':0,'finish_reason':'stop',"
                    + "'message':{'role':'assistant','content':'secret answer'}}],'usage':{'prompt_tokens':1000,'completion_tokens':100,'total_tokens':1100}}";

    @Test
    void pricesLimitsAndPrioritizesRequestsWithoutLoggingSecrets(CapturedOutput log) {
        try (MockProvider provider = new MockProvider();
                ConfigurableApplicationContext context = ContractApplication.startContext(
                        provider,
                        "openai",
                        List.of(),
                        "agent-quota.ai.quotas=budget",
                        "agent-quota.ai.learn-limits=true",
                        "spring.ai.openai.chat.options.model=gpt-4.1",
                        "spring.ai.openai.api-key=secret-key",
                        "logging.level.dev.agentquota=trace")) {
            Quotas quotas = context.getBean(Quotas.class);
            ChatClient client = context.getBean(ChatClient.Builder.class).build();
            provider.enqueueResponses(addHeaders(
                    respondWithBody(200, "application/json", PROVIDER_RESPONSE),
                    "x-ratelimit-limit-requests",
                    "6",
                    "x-ratelimit-remaining-requests",
                    "0"));

            client.prompt("secret prompt").call().content();
            assertThat(ClientContract.getUsedAmount(quotas, "budget", "usd")).isCloseTo(0.0028, within(1e-7));

            Function<Priority, CompletableFuture<String>> streamWithPriority = priority -> callAs(
                    Caller.none().withPriority(priority),
                    () -> client.prompt("secret prompt").stream()
                            .content()
                            .last()
                            .toFuture());
            CompletableFuture<String> low = streamWithPriority.apply(Priority.LOW);
            CompletableFuture<String> high = streamWithPriority.apply(Priority.HIGH);
            await().atMost(TIMEOUT)
                    .until(() -> quotas.snapshot("model:gpt-4.1").waiting().values().stream()
                                    .mapToInt(n -> n)
                                    .sum()
                            == 2);
            context.getBean(ManualTimeSource.class).advance(Duration.ofSeconds(10));
            assertThat(high.join()).isEqualTo(MockUsage.CHUNK_TEXT);
            assertThat(provider.getRequests()).hasSize(2);
            context.getBean(ManualTimeSource.class).advance(Duration.ofSeconds(10));
            assertThat(low.join()).isEqualTo(MockUsage.CHUNK_TEXT);

            assertThat(context.getBean(MeterRegistry.class).getMeters())
                    .anyMatch(meter -> "model:gpt-4.1".equals(meter.getId().getTag("quota")));
            assertThat(log.getAll() + quotas.snapshots()).doesNotContain("secret");
        }
    }
}
