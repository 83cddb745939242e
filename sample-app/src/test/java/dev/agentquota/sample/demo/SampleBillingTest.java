package dev.agentquota.sample.demo;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import dev.agentquota.Balance;
import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.sample.Customers;
import dev.agentquota.sample.ResearchAgent;
import dev.agentquota.sample.SampleApplication;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;

/** Runs the sample as {@code java -jar} does, on the file store, and reconciles its ledger with the provider's bill. */
@Timeout(120)
class SampleBillingTest {
    @TempDir
    static Path directory;

    private static ConfigurableApplicationContext app;

    @BeforeAll
    static void startApplication() {
        app = SpringApplication.run(
                SampleApplication.class,
                "--server.port=0",
                "--agent-quota.store=file",
                "--agent-quota.file.directory=" + directory);
    }

    @AfterAll
    static void stopApplication() {
        app.close();
    }

    @Test
    void loadsPlansFromCustomerTable() {
        assertThat(app.getBean(Customers.class).getBalances())
                .extracting(Balance::budget)
                .containsExactly("100 usd/month", "20 usd/month", "0.02 usd/month");
        assertThat(getBalance("acme").resetsAt().atZone(ZoneOffset.UTC).getDayOfMonth())
                .isEqualTo(17);
        assertThatThrownBy(() -> investigateAs("stranger", "Why?")).isInstanceOf(QuotaExceededException.class);
    }

    @Test
    void toolLoopSpendMatchesProviderBillAfterRestart() {
        BigDecimal modelBilledBefore = getProvider().getBilledUsd();
        BigDecimal searchBilledBefore = app.getBean(SimulatedSearchServer.class).getBilledUsd();
        assertThat(investigateAs("acme", "Why?")).isEqualTo("A simulated answer.");
        BigDecimal modelBilled = getProvider().getBilledUsd().subtract(modelBilledBefore);
        BigDecimal searchBilled =
                app.getBean(SimulatedSearchServer.class).getBilledUsd().subtract(searchBilledBefore);

        stopApplication();
        startApplication();

        assertThat(getBalance("acme").spent()).isEqualByComparingTo(modelBilled.add(searchBilled));
        assertThat(readLedger("acme"))
                .extracting(
                        SpendRow::tool,
                        row -> row.amount("requests").intValue(),
                        row -> row.amount("usd").doubleValue())
                .containsExactlyInAnyOrder(
                        tuple("web_search", 2, searchBilled.doubleValue()), tuple(null, 4, modelBilled.doubleValue()));
    }

    @Test
    void endlessToolLoopEndsInMarkedAnswer() {
        assertThat(investigateAs("globex", "Search " + SimulatedModel.ENDLESS_LOOP_PHRASE))
                .isEqualTo("(partial) A simulated answer.");

        assertThat(readLedger("globex"))
                .extracting(SpendRow::tool, row -> row.amount("requests").intValue())
                .containsExactlyInAnyOrder(tuple("web_search", 3), tuple(null, 6));
        assertThat(app.getBean(Quotas.class).snapshot("budget").runs())
                .filteredOn(QuotaSnapshot.Run::finalAnswer)
                .hasSize(1);
    }

    @Test
    void paymentCreditsExhaustedBudgetIdempotently() {
        assertThatThrownBy(() -> IntStream.range(0, 20).forEach(i -> investigateAs("initech", "Why? ".repeat(500))))
                .isInstanceOfSatisfying(
                        QuotaExceededException.class,
                        refusal -> assertThat(refusal.limit()).isEqualTo("0.02 usd/month"));

        app.getBean(Customers.class).recordPayment("initech", BigDecimal.ONE, "payment-1");
        app.getBean(Customers.class).recordPayment("initech", BigDecimal.ONE, "payment-1");

        assertThat(investigateAs("initech", "Why?")).isEqualTo("A simulated answer.");
        assertThat(getBalance("initech").remaining().add(getBalance("initech").spent()))
                .isEqualByComparingTo("1.02");
    }

    @Test
    void failsOverDuringOutageAndChargesOnlyFallbackModel() {
        BigDecimal billedBefore = getProvider().getBilledUsd();
        getProvider().setDown(true);
        try {
            assertThat(investigateAs("ops", "Why?")).isEqualTo("A simulated answer.");

            assertThat(readLedger("ops"))
                    .filteredOn(row -> row.model() != null && row.amount("usd").signum() > 0)
                    .singleElement()
                    .satisfies(row -> {
                        assertThat(row.model()).isEqualTo("gpt-4.1-mini");
                        assertThat(row.amount("usd"))
                                .isEqualByComparingTo(
                                        getProvider().getBilledUsd().subtract(billedBefore));
                    });
        } finally {
            stopApplication(); // isolates the other tests from the backoff
            startApplication();
        }
    }

    private static String investigateAs(String customer, String question) {
        try (Scope scope = Caller.tenant(customer).enter()) {
            return app.getBean(ResearchAgent.class).investigateQuestion(question);
        }
    }

    private static SimulatedProvider getProvider() {
        return app.getBean(SimulatedProvider.class);
    }

    private static Balance getBalance(String customer) {
        return app.getBean(Quotas.class).balance("budget", customer, "usd");
    }

    private static List<SpendRow> readLedger(String customer) {
        LocalDate today = LocalDate.now(ZoneOffset.UTC);
        return app.getBean(Quotas.class)
                .spendReport("budget", customer, today.minusDays(1), today, SpendBy.MODEL, SpendBy.TOOL);
    }
}
