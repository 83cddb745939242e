package dev.agentquota.contract;

import static dev.agentquota.contract.ClientContract.TIMEOUT;
import static dev.agentquota.contract.ClientContract.callAs;
import static dev.agentquota.contract.MockProvider.respondWithError;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.llm.ModelAlternative;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

/** Contract tests for failover between a model's alternatives. Every client must pass them. */
public interface AlternativesContract {
    private ClientContract getContract() {
        return (ClientContract) this;
    }

    private void assertCallAndStreamSucceed() {
        assertThat(getContract().callModel()).isEqualTo(MockUsage.CHUNK_TEXT);
        assertThat(getContract().collectStream()).isEqualTo(MockUsage.CHUNK_TEXT);
    }

    @Test
    default void failsOverOn429AndBacksOffOnlyThrottledKey() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        getContract().overrideSetting("llm", "backoff", "true");
        for (Supplier<String> invocation :
                List.<Supplier<String>>of(getContract()::callModel, getContract()::collectStream)) {
            hosts.timeSource.advance(Duration.ofMinutes(2));
            hosts.firstProvider.enqueueResponses(respondWithError(429));

            assertThat(invocation.get()).isEqualTo(MockUsage.CHUNK_TEXT);

            assertThat(List.of("first", "second", "llm"))
                    .filteredOn(name ->
                            !getContract().getQuotas().stats(name).adaptations().isEmpty())
                    .containsExactly("first");
        }
        getContract().callModel();

        assertThat(hosts.firstProvider.getRequests()).hasSize(2);
        assertThat(hosts.secondProvider.getRequests()).hasSize(3);
        assertThat(getContract().getUsedAmount("budget", "requests")).isEqualTo(5);
        assertThat(getContract().getUsedAmount("budget", "usd"))
                .isCloseTo(hosts.secondProvider.getBilledUsd(), within(1e-7));
    }

    @Test
    default void failsOverOnBillingErrorAndOnErrorUnderStatus200() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        for (MockProvider.ResponseScript failure :
                List.of(respondWithError(402), MockProvider.respondWithErrorUnderStatus200(429))) {
            for (Supplier<String> invocation :
                    List.<Supplier<String>>of(getContract()::callModel, getContract()::collectStream)) {
                hosts.timeSource.advance(Duration.ofMinutes(2));
                hosts.firstProvider.enqueueResponses(failure);

                assertThat(invocation.get()).isEqualTo(MockUsage.CHUNK_TEXT);
            }
        }

        assertThat(hosts.firstProvider.getRequests()).hasSize(4);
        assertThat(getContract().getUsedAmount("budget", "usd"))
                .isCloseTo(hosts.secondProvider.getBilledUsd(), within(1e-7));
    }

    @Test
    default void waitsForOwnKeyIfAlternativeRejectsRequest() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        hosts.exhaustQuota("first");
        getContract().overrideSetting("first", "max-wait", "2min");
        getContract().overrideSetting("llm", "max-wait", "2min");
        getContract().overrideSetting("budget", "max-wait", "2min");
        getContract().overrideSetting("second", "max-wait", "2min");
        hosts.secondProvider.enqueueResponses(respondWithError(404), respondWithError(401));

        for (Supplier<String> invocation :
                List.<Supplier<String>>of(getContract()::callModel, getContract()::collectStream)) {
            int rejectedCount = hosts.secondProvider.getRequests().size() + 1;
            CompletableFuture<String> text = CompletableFuture.supplyAsync(invocation, ClientContract::runOnNewThread);
            await().atMost(TIMEOUT)
                    .until(() -> hosts.secondProvider.getRequests().size() == rejectedCount
                            && getContract().getQuotas().stats("first").waiting(Priority.NORMAL) == 1);
            hosts.timeSource.advance(Duration.ofSeconds(60));

            assertThat(text.join()).isEqualTo(MockUsage.CHUNK_TEXT);
        }
    }

    @Test
    default void failsOverPastServerErrorAndUnreachableHost() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        MockProvider unreachableProvider = new MockProvider();
        unreachableProvider.close();
        hosts.configureAlternatives(
                ModelAlternative.named("dead").withBaseUrl(unreachableProvider.getBaseUrl()),
                hosts.createSecondAlternative());
        hosts.firstProvider.enqueueResponses(respondWithError(500), respondWithError(500));

        assertThat(getContract().callModel()).isEqualTo(MockUsage.CHUNK_TEXT);
        hosts.timeSource.advance(Duration.ofMinutes(2));
        assertThat(getContract().collectStream()).isEqualTo(MockUsage.CHUNK_TEXT);
        getContract().callModel();

        assertThat(hosts.firstProvider.getRequests()).hasSize(2);
        assertThat(getContract().getUsedAmount("budget", "requests")).isEqualTo(3 + 3 + 1);
        assertThat(getContract().getUsedAmount("budget", "usd"))
                .isCloseTo(hosts.secondProvider.getBilledUsd(), within(1e-7));
    }

    @Test
    default void refusesOrUsesFirstAvailableRouteWhenAllAreExhausted() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        hosts.exhaustQuota("second");
        hosts.timeSource.advance(Duration.ofSeconds(40));
        hosts.exhaustQuota("first");

        Caller noWaitCaller = Caller.none().withMaxWait(Duration.ZERO);
        assertThat(ClientContract.assertRefused(() -> callAs(noWaitCaller, getContract()::callModel))
                        .quota())
                .isEqualTo("second");
        CompletableFuture<String> stream =
                CompletableFuture.supplyAsync(getContract()::collectStream, ClientContract::runOnNewThread);
        await().atMost(TIMEOUT)
                .until(() -> getContract().getQuotas().stats("second").waiting(Priority.NORMAL) == 1);
        hosts.timeSource.advance(Duration.ofSeconds(21));

        assertThat(stream.join()).isEqualTo(MockUsage.CHUNK_TEXT);
        assertThat(hosts.firstProvider.getRequests()).isEmpty();
        assertThat(hosts.secondProvider.getRequests()).hasSize(1);
    }

    @Test
    default void routesNewRunsToCheaperModelAt80PercentOfBudget() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        hosts.configureAlternatives(ModelAlternative.ofModel("mini").withWhenSpent(0.8));
        Caller startedRun = Caller.none().withRun();
        callAs(startedRun, getContract()::callModel);
        double initialSpendUsd = getContract().getUsedAmount("budget", "usd");
        try (Permit permit = getContract()
                .getQuotas()
                .acquire(QuotaRequest.of("budget").cost("tokens", 0).cost("usd", 80))) {
            permit.settle("usd", 80);
        }

        assertCallAndStreamSucceed();
        assertThat(getContract().getUsedAmount("budget", "usd") - 80 - initialSpendUsd)
                .isCloseTo(2 * (100 + 20 * 2) / 1e6, within(1e-8));
        callAs(startedRun, getContract()::callModel);

        assertThat(hosts.firstProvider.getRequests())
                .extracting(request -> (request.path() + request.body()).contains("mini"))
                .containsExactly(false, true, true, false);
    }

    @Test
    default void keepsRunOnSameRouteWhileRouteHasCapacity() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        Caller runCaller = Caller.none().withRun();
        hosts.exhaustQuota("first");
        callAs(runCaller, getContract()::callModel);
        hosts.timeSource.advance(Duration.ofMinutes(2));

        callAs(runCaller, getContract()::callModel);
        callAs(runCaller, getContract()::collectStream);
        assertThat(hosts.secondProvider.getRequests()).hasSize(3);
        assertThat(hosts.firstProvider.getRequests()).isEmpty();

        getContract().callModel();
        hosts.timeSource.advance(Duration.ofMinutes(2));
        hosts.exhaustQuota("second");
        callAs(runCaller, getContract()::callModel);
        assertThat(hosts.firstProvider.getRequests()).hasSize(2);
    }

    @Test
    default void sendsApiKeyOnlyToItsOwnHost() {
        FailoverFixture hosts = new FailoverFixture(getContract());
        assertCallAndStreamSucceed();
        hosts.exhaustQuota("first");
        assertCallAndStreamSucceed();
        hosts.configureAlternatives(ModelAlternative.named("keyless")
                .withBaseUrl(hosts.secondProvider.getBaseUrl())
                .withQuotas("second"));
        assertCallAndStreamSucceed();

        assertThat(hosts.firstProvider.getRequests().toString()).doesNotContain(FailoverFixture.SECOND_API_KEY);
        assertThat(hosts.secondProvider.getRequests())
                .allSatisfy(
                        request -> assertThat(request.headers().values()).noneMatch(value -> value.endsWith("test")))
                .extracting(request -> request.headers().toString().contains(FailoverFixture.SECOND_API_KEY))
                .containsExactly(true, true, false, false);
    }
}
