package dev.agentquota.aop;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.stereotype.Controller;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

class BlockingMethodsTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    public record User(String id, String plan) {}

    public record ModelResponse(Integer tokens) {}

    static class LLMResearchAgent {
        @RateLimited(value = "2/min", maxWait = "0")
        @ConcurrencyQuota(5)
        public void browse() {}

        @RateLimited(value = "1/min", key = "#user.id", maxWait = "0")
        public void callWithUserKey(User user) {}

        @RateLimited(value = "1/min", key = "#p0", maxWait = "0")
        public void callWithAnyKey(Object key) {}

        @RateLimited(quota = "user", value = "1/min", key = "#user", maxWait = "0")
        @RateLimited(quota = "all", value = "2/min")
        public void callWithTwoQuotas(String user) {}

        @RateLimited(value = "${limit:7/h}", quota = "${name:placeholder}")
        @RateLimited(value = "9/day", quota = "${name:placeholder}")
        public void callWithPlaceholders() {}

        @RateLimited(value = "1/s", maxWait = "5s")
        public String callWithWait() {
            return "done";
        }

        @ConcurrencyQuota(value = 1, maxWait = "0")
        public void run(Runnable body) {
            body.run();
        }

        @ConcurrencyQuota(value = 1, maxWait = "0")
        public Object returnObject(Object result) {
            return result;
        }
    }

    @Test
    void inlineLimitsShareDefaultQuotaName() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        agent.browse();
        agent.browse();

        assertThat(catchRefusal(agent::browse).quota()).isEqualTo("llm-research-agent-browse");
        assertThat(app.getSettings("llm-research-agent-browse"))
                .containsEntry("total.rate", "2/min")
                .containsEntry("total.concurrency", "5");
        assertThat(app.getSettings("placeholder")).containsEntry("total.rate", "7/h, 9/day");
    }

    @Test
    void limitsKeysSeparatelyBeforeAndAfterExpressionIsCompiled() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        for (int i = 0; i < 300; i++) {
            User user = new User("u" + i, "free");
            agent.callWithUserKey(user);
            assertThat(catchRefusal(() -> agent.callWithUserKey(user)).key()).isEqualTo("u" + i);
        }
    }

    @Test
    void rejectsBlankOrIdentityBasedKey() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        agent.callWithAnyKey(42);

        assertThat(catchRefusal(() -> agent.callWithAnyKey(Optional.of(42L))).key())
                .isEqualTo("42");
        for (Object key : new Object[] {
            null,
            " ",
            new Object(),
            new byte[1],
            Optional.empty(),
            Mono.just("a"),
            CompletableFuture.completedFuture("a")
        }) {
            assertThatThrownBy(() -> agent.callWithAnyKey(key)).isInstanceOf(IllegalArgumentException.class);
        }
    }

    @Test
    void acquiresMultipleQuotasAtomically() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        agent.callWithTwoQuotas("a");
        assertThat(catchRefusal(() -> agent.callWithTwoQuotas("a")).quota()).isEqualTo("user");
        agent.callWithTwoQuotas("b");
        assertThat(catchRefusal(() -> agent.callWithTwoQuotas("c")).quota()).isEqualTo("all");
    }

    @Test
    void propertiesAndOverridesTakePrecedenceOverAnnotation() {
        LLMResearchAgent agent = app.withProperties("agent-quota.quotas.llm-research-agent-browse.total.rate=1/min")
                .start(LLMResearchAgent.class);
        agent.browse();
        catchRefusal(agent::browse);
        app.getQuotas().set("llm-research-agent-browse", "total.rate", "unlimited");
        agent.browse();
    }

    @Test
    void waitingCallBlocksItsThread() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        agent.callWithWait();
        CompletableFuture<String> second = CompletableFuture.supplyAsync(agent::callWithWait);
        await().until(() -> app.getWaitingCount("llm-research-agent-call-with-wait") == 1);
        app.time.advance(Duration.ofSeconds(1));
        assertThat(second.join()).isEqualTo("done");
    }

    @Test
    void refusesInsteadOfBlockingEventLoop() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        agent.callWithWait();
        catchRefusal(() -> Mono.fromCallable(agent::callWithWait)
                .subscribeOn(Schedulers.parallel())
                .block(Duration.ofSeconds(30)));
    }

    @Test
    void nestedCallReentersSlotAndErrorReleasesIt() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        Error error = new AssertionError("boom");

        assertThatThrownBy(() -> agent.run(() -> agent.run(() -> {
                    catchRefusal(() -> CompletableFuture.runAsync(() -> agent.run(() -> {}))
                            .join());
                    throw error;
                })))
                .isSameAs(error);
        assertThat(app.getInFlightCount("llm-research-agent-run")).isZero();
    }

    @Test
    void deferredResultDeclaredAsObjectIsTrackedOrRejected() {
        LLMResearchAgent agent = app.start(LLMResearchAgent.class);
        CompletableFuture<String> pendingResult = new CompletableFuture<>();
        agent.returnObject(pendingResult);
        catchRefusal(() -> agent.returnObject("second"));
        pendingResult.complete("");

        assertThatThrownBy(() -> agent.returnObject(Mono.never())).hasMessageContaining("Declare it to return");
        assertThat(agent.returnObject("third")).isEqualTo("third");
    }

    @Controller
    static class PageController {
        @RateLimited("1/s")
        public void getPage() {}
    }

    @Test
    @Timeout(60)
    void controllerDoesNotWaitByDefault() {
        PageController controller = app.start(PageController.class);
        controller.getPage();
        assertThat(catchRefusal(controller::getPage).reason()).isEqualTo(Reason.LIMIT);
    }

    @Test
    void disabledStarterCreatesNoProxyButProvidesQuotasBean() {
        PageController controller =
                app.withProperties("agent-quota.enabled=false").start(PageController.class);
        assertThat(AopUtils.isAopProxy(controller)).isFalse();
        assertThat(app.getQuotas().tryAcquire(QuotaRequest.of("anything")).admitted())
                .isTrue();
    }

    public static class Prices {
        public BigDecimal getPricePerMillion() {
            return new BigDecimal("3");
        }
    }

    static class Model {
        @RateLimited(
                quota = "llm",
                value = "1000 tokens/day",
                cost = @Cost(estimate = "#prompt.length() / 4 + 100", actual = "#result.tokens"))
        public ModelResponse ask(String prompt, Supplier<ModelResponse> responseSupplier) {
            return responseSupplier.get();
        }

        @RateLimited(
                quota = "money",
                value = "1 usd/day",
                cost =
                        @Cost(
                                unit = "USD",
                                estimate = "@prices.getPricePerMillion() * T(Math).max(1, #tokens / 2) / 1000000"))
        public void chargeMoney(int tokens) {}

        @RateLimited(quota = "llm", cost = @Cost(estimate = "500"))
        public void settleManually() {
            Permit.current().settle("tokens", 7);
        }

        @RateLimited(quota = "llm", cost = @Cost(estimate = "#tokens"))
        public void reserveTokens(Integer tokens) {}

        @RateLimited(quota = "llm", cost = @Cost(estimate = "T(Math).min(#maxTokens, 50)", actual = "#result"))
        public OptionalLong callWithCappedEstimate(long maxTokens, OptionalLong usedTokens) {
            return usedTokens;
        }

        @RateLimited(quota = "llm", cost = @Cost(estimate = "T(Math).pow(#side, 2) + T(Math).ceil(#side)"))
        public void generateImage(long side) {}
    }

    private Model startModel() {
        app.context.registerBean("prices", Prices.class);
        return app.start(Model.class);
    }

    @Test
    void actualCostReplacesEstimate() {
        Model model = startModel();
        model.ask("hi", () -> new ModelResponse(30));
        model.settleManually();
        assertThat(app.getUsed("llm")).isEqualTo(37);
    }

    @Test
    void unknownUsageIsChargedUntruncatedEstimate() {
        Model model = startModel();
        model.ask("hi", () -> null);
        model.ask("hi", () -> new ModelResponse(null));
        model.ask("hi", () -> new ModelResponse(-1));
        assertThatThrownBy(() -> model.ask("hi", () -> {
                    throw new IllegalStateException();
                }))
                .isInstanceOf(IllegalStateException.class);
        assertThat(app.getUsed("llm")).isEqualTo(402);
    }

    @Test
    void expressionResolvesBeansAndDividesDecimalsWithoutTruncation() {
        Model model = startModel();
        for (int i = 0; i < 200; i++) {
            model.chargeMoney(1001);
        }
        assertThat(app.getUsed("money")).isCloseTo(0.3003, within(1e-6));
    }

    @Test
    void expressionSupportsMixedNumericTypesAndOptionalLong() {
        Model model = startModel();
        for (int i = 0; i < 200; i++) {
            model.callWithCappedEstimate(2, OptionalLong.empty());
        }
        model.callWithCappedEstimate(4000, OptionalLong.empty());
        model.callWithCappedEstimate(4000, OptionalLong.of(7));
        model.generateImage(3);
        assertThat(app.getUsed("llm")).isEqualTo(400 + 50 + 7 + 12);
    }

    @Test
    void rejectsNullOrNegativeEstimate() {
        Model model = startModel();
        assertThatThrownBy(() -> model.reserveTokens(null)).isInstanceOf(IllegalArgumentException.class);
        assertThatThrownBy(() -> model.reserveTokens(-1)).isInstanceOf(IllegalArgumentException.class);
    }

    static class FallbackService {
        @Autowired
        private Quotas quotas;

        @RateLimited(value = "1/min", maxWait = "0", fallback = "recoverAsk")
        public String ask(String prompt, Runnable body) {
            body.run();
            return "fresh";
        }

        @SuppressWarnings("UnusedMethod")
        private String recoverAsk(String prompt, Runnable body, QuotaExceededException e) {
            return prompt + " " + e.reason() + " " + (quotas != null) + " " + (body != null);
        }

        @RateLimited(quota = "a", value = "1/min", key = "#key", maxWait = "0", fallback = "recoverQuotaA")
        @RateLimited(quota = "b", value = "1/min", fallback = "recoverQuotaB")
        public String callWithTwoFallbacks(String key) {
            return key;
        }

        String recoverQuotaA(String key) {
            return "a";
        }

        String recoverQuotaB(String key) {
            throw new IllegalStateException(key);
        }
    }

    @Test
    void fallbackIgnoresRefusalFromMethodBody() {
        FallbackService service = app.start(FallbackService.class);
        QuotaExceededException bodyRefusal =
                new QuotaExceededException(Reason.LIMIT, "fallback-service-ask", null, "1/min", null);

        assertThatThrownBy(() -> service.ask("p", () -> {
                    throw bodyRefusal;
                }))
                .isSameAs(bodyRefusal);
        assertThat(service.ask("p", () -> {})).isEqualTo("p LIMIT true true");
    }

    @Test
    void supportsSeparateFallbackPerQuota() {
        FallbackService service = app.start(FallbackService.class);
        service.callWithTwoFallbacks("x");
        assertThatThrownBy(() -> service.callWithTwoFallbacks("y"))
                .isInstanceOf(IllegalStateException.class)
                .hasMessage("y");
        app.getQuotas().resetAllUsage("b");
        assertThat(service.callWithTwoFallbacks("x")).isEqualTo("a");
    }

    @Test
    void reportsMethodExceptionToBreaker() {
        LLMResearchAgent agent = app.withProperties(
                        "agent-quota.quotas.llm-research-agent-run.per-key.concurrency=8",
                        "agent-quota.quotas.llm-research-agent-run.key-by=agent",
                        "agent-quota.quotas.llm-research-agent-run.breaker.failure-rate=50%",
                        "agent-quota.quotas.llm-research-agent-run.breaker.min-calls=2")
                .start(LLMResearchAgent.class);
        try (Scope scope = Caller.agent("flaky").enter()) {
            for (int i = 0; i < 2; i++) {
                assertThatThrownBy(() -> agent.run(() -> {
                            throw new IllegalStateException();
                        }))
                        .isInstanceOf(IllegalStateException.class);
            }
        }
        assertThat(app.getQuotas().snapshot("llm-research-agent-run", "flaky").adaptations())
                .isNotEmpty();
    }
}
