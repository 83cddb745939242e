package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.ProviderResponseException;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.redis.support.RedisServer;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests requests with alternatives on every store. */
@Tag("integration")
class AlternativesOnEveryStoreTest {
    private static final List<String> QUOTA_NAMES = List.of("main", "second");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> acquiresExactlyOneAlternative() {
        return scenarios.createTestsForEveryStore(
                Map.of("both quotas are released while calls wait", this::verifySimultaneousRelease));
    }

    @TestFactory
    Stream<DynamicNode> delayedAlternativeActivatesAtMaxWait() {
        return scenarios.createTestsForEveryStore(Map.of(
                "blocked by concurrency", nodes -> verifyActivationAtMaxWait(nodes, main -> {}),
                "blocked by backoff",
                        nodes -> verifyActivationAtMaxWait(nodes, main -> {
                            main.fail(new ProviderResponseException(429, Map.of("retry-after", "0.5")::get, ""));
                        })));
    }

    private void verifyActivationAtMaxWait(ScenarioNodes nodes, Consumer<Permit> blockMainQuota) {
        nodes.startNodes(builder -> builder.quota(
                        "main", q -> q.totalRate("5/min").totalConcurrency(1).set("backoff", "true"))
                .quota("cheap", q -> q.totalConcurrency(1)));
        blockMainQuota.accept(nodes.getFirst().acquire(QuotaRequest.of("main")));

        CompletableFuture<Permit> call = nodes.getLast()
                .acquireAsync(QuotaRequest.of("main")
                        .or(QuotaRequest.of("cheap"), Duration.ofHours(1))
                        .maxWait(Duration.ofSeconds(1)));
        RedisServer.waitUntil(() -> {
            nodes.clock.jumpTo(nodes.clock.getInstant().plusMillis(100));
            return call.isDone();
        });

        assertThat(call.join().choice()).isEqualTo(1);
    }

    @TestFactory
    Stream<DynamicNode> nodesAgreeOnSelectionInputs() {
        return scenarios.createTestsForEveryStore(
                Map.of("spent fraction", this::verifySpentFraction, "name ownership", this::verifyNameOwnership));
    }

    private void verifySpentFraction(ScenarioNodes nodes) {
        nodes.startNodes(builder ->
                builder.quota("budget", q -> q.totalRate("2/day, 100 usd/day").set("per-key.rate", "10 usd/day")));
        QuotaRequest request = QuotaRequest.of("budget").key("acme").cost("usd", 1);
        try (Permit permit = nodes.getFirst().acquire(request)) {
            permit.settle("usd", 4);
        }

        RedisServer.waitUntil(() ->
                QuotaIntegration.of(nodes.getLast()).getSpentFraction(request).join() == 0.4);
        nodes.getLast().credit("budget", "acme", "10 usd", "payment");
        assertThat(QuotaIntegration.of(nodes.getFirst())
                        .getSpentFraction(request)
                        .join())
                .isEqualTo(0.2);
    }

    private void verifyNameOwnership(ScenarioNodes nodes) {
        nodes.startNodes(builder -> builder);
        QuotaIntegration first = QuotaIntegration.of(nodes.getFirst());
        QuotaIntegration last = QuotaIntegration.of(nodes.getLast());
        Optional<String> owner =
                first.claimName("model:m", "a", Duration.ofMinutes(10)).join();

        assertThat(owner)
                .isEqualTo(Optional.of("a").filter(_ -> first.getStore().isShared()));
        assertThat(last.claimName("model:m", "b", Duration.ofMinutes(10)).join())
                .isEqualTo(owner);
    }

    private void verifySimultaneousRelease(ScenarioNodes nodes) {
        nodes.startNodes(builder -> {
            QUOTA_NAMES.forEach(
                    name -> builder.quota(name, q -> q.totalRate("999/day").totalConcurrency(4)));
            return builder;
        });
        QuotaRequest request =
                QuotaRequest.of("main").or(QuotaRequest.of("second")).maxWait(Duration.ofDays(1));
        List<Permit> running = Stream.generate(() -> nodes.getFirst().acquire(request))
                .limit(8)
                .toList();
        List<Integer> choices =
                new CopyOnWriteArrayList<>(running.stream().map(Permit::choice).toList());
        assertThat(choices).containsExactly(0, 0, 0, 0, 1, 1, 1, 1);
        List<CompletableFuture<Void>> calls = IntStream.range(0, 40)
                .mapToObj(call -> (call % 2 == 0 ? nodes.getFirst() : nodes.getLast())
                        .acquireAsync(request)
                        .thenAccept(permit -> {
                            choices.add(permit.choice());
                            permit.close();
                        }))
                .toList();

        running.forEach(Permit::close);
        // A node that is not notified of free capacity polls for it when its clock advances.
        RedisServer.waitUntil(() -> {
            nodes.clock.jumpTo(nodes.clock.getInstant().plusMillis(100));
            return calls.stream().allMatch(CompletableFuture::isDone);
        });

        assertThat(choices).hasSize(48);
        nodes.getFirst().snapshots();
        for (int choice = 0; choice < QUOTA_NAMES.size(); choice++) {
            assertThat(nodes.getLast().snapshot(QUOTA_NAMES.get(choice)).total())
                    .extracting(QuotaSnapshot.Use::used)
                    .containsExactly((double) Collections.frequency(choices, choice), 0.0);
        }
    }
}
