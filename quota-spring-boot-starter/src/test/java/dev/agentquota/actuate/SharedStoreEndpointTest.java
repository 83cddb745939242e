package dev.agentquota.actuate;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntryStore;
import dev.agentquota.store.local.LocalStore;
import java.io.IOException;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.springframework.boot.actuate.endpoint.SecurityContext;

class SharedStoreEndpointTest {
    private final List<Object> events = new ArrayList<>();
    private final Quotas quotas = Quotas.builder()
            .timeSource(new ManualTimeSource())
            .store(createStoreWithFailingSharedEntries())
            .quota("llm", q -> q.totalRate("10/min"))
            .build();
    private final QuotaOperations operations = new QuotaOperations(quotas, null);

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    @Test
    void listsClusterWideFields() {
        assertThat(operations.readAllQuotas().quotas().get(0).fleetFigures()).contains("total", "overrides");
    }

    @Test
    void returns503AndChangesNothingWhenStoreIsUnreachable() {
        QuotaIntegration.of(quotas).addAuditListener(events::add);
        var response = new QuotasWebExtension(operations).set(SecurityContext.NONE, "llm", "mode", "paused", null);
        assertThat(response.getStatus()).isEqualTo(503);
        assertThat(quotas.snapshot("llm").mode()).isEqualTo("enforce");
        assertThat(events).isEmpty();
    }

    private static QuotaStore createStoreWithFailingSharedEntries() {
        QuotaStore local = new LocalStore();
        return (QuotaStore) Proxy.newProxyInstance(
                QuotaStore.class.getClassLoader(),
                new Class<?>[] {QuotaStore.class},
                (proxy, method, arguments) -> switch (method.getName()) {
                    case "isShared" -> true;
                    case "getSharedEntryStore" ->
                        (SharedEntryStore) (quota, name, known, change) ->
                                CompletableFuture.failedFuture(new IOException("Connection refused"));
                    default -> method.invoke(local, arguments);
                });
    }
}
