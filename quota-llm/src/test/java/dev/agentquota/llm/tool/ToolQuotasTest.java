package dev.agentquota.llm.tool;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.spi.ProviderResponseException;
import dev.agentquota.spi.QuotaIntegration;
import java.io.UncheckedIOException;
import java.net.SocketTimeoutException;
import java.net.http.HttpTimeoutException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class ToolQuotasTest {
    private final Quotas quotas = Quotas.builder()
            .timeSource(new ManualTimeSource())
            .quota(
                    "budget",
                    q -> q.totalRate("100/day, 1 usd/day, 1000 tokens/day").set("per-run", "0.012 usd"))
            .quota("search", q -> q.totalRate("10/min").set("backoff", "true").maxWait(Duration.ZERO))
            .build();
    private final ToolQuotas tools = ToolQuotas.builder(quotas)
            .tool("*", tool -> tool.maxRepeats(2))
            .tool("web_*", tool -> tool.quotas("budget").cost("0.001 usd"))
            .tool("web_search", tool -> tool.quotas("search", "budget").cost("0.005 usd"))
            .build();
    private final AtomicInteger executionCount = new AtomicInteger();

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    private String callTool(String name, String arguments) {
        return tools.call(name, arguments, () -> {
            executionCount.incrementAndGet();
            return "result";
        });
    }

    private void failTool(RuntimeException error) {
        assertThatThrownBy(() -> tools.call("web_search", "{}", () -> {
                    throw error;
                }))
                .isSameAs(error);
    }

    private double getUsedAmount(String quota, String unit) {
        return quotas.snapshot(quota).total().stream()
                .filter(use -> use.unit().equals(unit))
                .findFirst()
                .orElseThrow()
                .used();
    }

    @Test
    void fixedPriceIsRecordedAsExact() {
        callTool("web_search", "{}");

        UsageRecord record =
                quotas.listUsage("budget", UsageQuery.all()).records().getFirst();
        assertThat(record.estimated()).isFalse();
        assertThat(record.amount("usd")).isEqualByComparingTo("0.005");
        assertThat(record.amount("tokens")).isZero();
    }

    @Test
    void paysQuotasOfAllPatternsAndCostOfLongest() {
        callTool("web_search", "{}");
        callTool("web_fetch", "{}");
        callTool("calculator", "{}");

        assertThat(getUsedAmount("budget", "usd")).isEqualTo(0.006);
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(2);
        assertThat(getUsedAmount("budget", "tokens")).isZero();
        assertThat(getUsedAmount("search", "requests")).isEqualTo(1);
    }

    @Test
    void refusedCallPaysNoQuota() {
        for (int i = 0; i < 10; i++) {
            callTool("web_search", "{}");
        }

        assertThatThrownBy(() -> callTool("web_search", "{}")).hasMessageContaining("retry after 6000 ms");
        assertThat(executionCount).hasValue(10);
        assertThat(getUsedAmount("budget", "usd")).isEqualTo(0.05);
    }

    @Test
    void costCountsTowardsRunLimit() {
        try (Scope _ = Caller.none().withRun().enter()) {
            callTool("web_search", "1");
            callTool("web_search", "2");
            assertThatThrownBy(() -> callTool("web_search", "3")).hasMessageContaining("RUN_LIMIT");
        }
    }

    @Test
    void derivedUnitIsChargedAndRefundedWithItsBase() {
        try (Quotas pointQuotas = Quotas.builder()
                .unit("points", "0.001 usd")
                .quota("budget", q -> q.totalRate("100 points/month"))
                .build()) {
            ToolQuotas pointTools = ToolQuotas.builder(pointQuotas)
                    .tool("*", tool -> tool.quotas("budget").cost("0.005 usd"))
                    .build();

            pointTools.call("search", "{}", () -> "result");
            assertThatThrownBy(() -> pointTools.call("search", "{}", () -> Integer.parseInt("text")))
                    .isInstanceOf(NumberFormatException.class);

            assertThat(pointQuotas.balance("budget", null, "points").spent()).isEqualByComparingTo("5");
            assertThatThrownBy(() -> ToolQuotas.builder(pointQuotas)
                            .tool("*", tool -> tool.quotas("budget").cost("5 points"))
                            .build())
                    .hasMessageContaining("base unit");
        }
    }

    @Test
    void errorRefundsMoneyButNotRequest() {
        failTool(new IllegalStateException("no results"));

        assertThat(getUsedAmount("budget", "usd")).isZero();
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(1);
        assertThat(getUsedAmount("search", "requests")).isEqualTo(1);
    }

    @Test
    void timeoutAndCancellationAreCharged() {
        failTool(new UncheckedIOException(new SocketTimeoutException()));
        failTool(new UncheckedIOException(new HttpTimeoutException("request")));
        failTool(new IllegalStateException(new InterruptedException()));
        failTool(new CancellationException());

        assertThat(getUsedAmount("budget", "usd")).isEqualTo(0.02);
    }

    @Test
    void toolCanSettleItsActualCost() {
        tools.call("web_search", "{}", () -> {
            Permit.current().settle("usd", 0.002);
            return "result";
        });

        assertThat(getUsedAmount("budget", "usd")).isEqualTo(0.002);
    }

    @Test
    void defaultTokenCostIsNoDoubleChargeForSubAgent() {
        assertThat(tools.call(
                        "web_search",
                        "{}",
                        () -> QuotaIntegration.of(quotas).getAncestorTokenCostQuotas(Caller.current())))
                .isEmpty();
    }

    @Test
    void provider429DrivesBackoff() {
        failTool(new ProviderResponseException(429, Map.of("retry-after", "7")::get, ""));

        assertThatThrownBy(() -> callTool("web_search", "{}")).hasMessageContaining("PAUSED");
    }

    @Test
    void overrideCanLimitAnotherModelUnit() {
        callTool("web_search", "{}");
        quotas.set("budget", "total.rate", "1 usd/day, 5 output-tokens/day");

        assertThat(callTool("web_search", "{}")).isEqualTo("result");
    }

    @Test
    void paysOtherUnitsAfterQuotaLeavesShadowMode() {
        quotas.set("budget", "mode", "shadow");
        callTool("web_search", "{}");
        quotas.set("budget", "mode", "enforce");

        assertThat(callTool("web_search", "{}")).isEqualTo("result");
    }

    @Test
    void repeatIsSkippedOnceAndThenEndsRun() {
        try (Scope _ = Caller.none().withRun().enter()) {
            callTool("web_fetch", "{}");
            callTool("calculator", "{}");
            callTool("web_fetch", "{}");

            assertThatThrownBy(() -> callTool("web_fetch", "{}"))
                    .isInstanceOf(ToolCallSkippedException.class)
                    .hasMessageContaining("same result");
            assertThat(callTool("web_fetch", "{\"page\":2}")).isEqualTo("result");
            assertThatThrownBy(() -> callTool("web_fetch", "{}"))
                    .isInstanceOfSatisfying(QuotaExceededException.class, refusal -> {
                        assertThat(refusal.reason()).isEqualTo(Reason.RUN_LIMIT);
                        assertThat(refusal.limit()).isEqualTo("max-repeats 2");
                    });
        }
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(3);
    }

    @Test
    void changingResultIsNoRepeat() {
        try (Scope _ = Caller.none().withRun().enter()) {
            // "Aa" and "BB" have the same String.hashCode.
            for (String status : List.of("Aa", "BB", "Aa", "BB", "done", "done")) {
                assertThat(tools.call("get_status", "{}", () -> status)).isEqualTo(status);
            }
        }
    }

    @Test
    void identicalErrorsAreRepeats() {
        try (Scope _ = Caller.none().withRun().enter()) {
            failTool(new IllegalStateException("no results"));
            failTool(new IllegalStateException("no results"));

            assertThatThrownBy(() -> callTool("web_search", "{}")).isInstanceOf(ToolCallSkippedException.class);
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            {"a":1,"b":{"c":[1,2],"d":"x,}"}} | { "b": {"d": "x,}", "c": [1, 2]}, "a": 1 } | true
            {"a":1,"b":2}                     | {"a":2,"b":1}                              | false
            {"a":[1,2]}                       | {"a":[2,1]}                                | false
            {"a":"x y"}                       | {"a":"xy"}                                 | false
            {"a":"\\" y"}                     | {"a":"\\"y"}                               | false
            {"a":[{"b":1},{"c":2}],"d":1}     | {"a":[{"b":1},{"c":2}],"d":2}              | false
            {"a":{"b":1},"c":2}               | {"a":{"b":1,"c":2}}                        | false
            {"a":"unterminated                | {"a":"unterminated                         | true
            """)
    void argumentsAreComparedAsJson(String first, String second, boolean isRepeat) {
        try (Scope _ = Caller.none().withRun().enter()) {
            callTool("calculator", first);
            callTool("calculator", first);
            if (isRepeat) {
                assertThatThrownBy(() -> callTool("calculator", second)).isInstanceOf(ToolCallSkippedException.class);
            } else {
                assertThat(callTool("calculator", second)).isEqualTo("result");
            }
        }
    }

    @Test
    void deeplyNestedArgumentsDoNotOverflowStack() {
        try (Scope _ = Caller.none().withRun().enter()) {
            assertThat(callTool("calculator", "{\"a\":".repeat(100_000))).isEqualTo("result");
        }
    }

    @Test
    void repeatsAreCountedForEachRunAndNamedRunContinues() {
        for (int i = 0; i < 2; i++) {
            for (String tenant : List.of("acme", "globex")) {
                try (Scope _ = Caller.tenant(tenant).withRun("task-17").enter()) {
                    callTool("calculator", "{}");
                }
            }
        }
        for (int i = 0; i < 3; i++) {
            callTool("calculator", "{}");
        }

        assertThat(executionCount).hasValue(7);
        try (Scope _ = Caller.tenant("acme").withRun("task-17").enter()) {
            assertThatThrownBy(() -> callTool("calculator", "{}")).isInstanceOf(ToolCallSkippedException.class);
        }
    }

    @Test
    void repeatHistoryEvictsLeastRecentlyUsedArguments() {
        try (Scope _ = Caller.none().withRun().enter()) {
            callTool("calculator", "{}");
            callTool("calculator", "{}");
            for (int i = 0; i < 128; i++) {
                callTool("calculator", Integer.toString(i));
            }

            assertThat(callTool("calculator", "{}")).isEqualTo("result");
        }
    }

    private void assertInvalid(String pattern, Consumer<ToolQuotasBuilder.ToolSpec> settings, String message) {
        assertThatThrownBy(
                        () -> ToolQuotas.builder(quotas).tool(pattern, settings).build())
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining(message);
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "0.005", "usd", "-1 usd", "1 usd/call", "unlimited", "1 usd, 2 usd"})
    void rejectsInvalidCost(String cost) {
        assertInvalid("web_search", tool -> tool.quotas("budget").cost(cost), "such as '0.005 usd'");
    }

    @ParameterizedTest
    @ValueSource(strings = {"", " ", "*_search", "web*search", "web**", "a,b", "web_?"})
    void rejectsInvalidPattern(String pattern) {
        assertInvalid(pattern, tool -> tool.quotas("budget"), "followed by one *");
    }

    @Test
    void rejectsSettingsWithNoEffect() {
        assertInvalid("web_search", tool -> tool.quotas("serach"), "serach");
        assertInvalid("web_search", tool -> tool.cost("1 usd"), "pays no quota");
        assertInvalid("web_search", tool -> tool.quotas("budget").cost("1 eur"), "'eur'");
        assertInvalid("web_search", tool -> tool.maxRepeats(0), "1 or more");
    }
}
