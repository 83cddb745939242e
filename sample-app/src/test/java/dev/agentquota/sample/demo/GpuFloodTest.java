package dev.agentquota.sample.demo;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Priority;
import dev.agentquota.QuotaStats;
import dev.agentquota.Quotas;
import dev.agentquota.sample.SampleApplication;
import java.time.Duration;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;

@Tag("integration")
class GpuFloodTest {

    @Test
    void criticalCallsPassQueuedBatch() {
        try (ConfigurableApplicationContext app = SpringApplication.run(
                SampleApplication.class, "--server.port=0", "--agent-quota.store=local", "--demo.incident=gpu-flood")) {
            QuotaStats stats = app.getBean(Quotas.class).stats("self-hosted");

            await().atMost(Duration.ofSeconds(60))
                    .until(() -> stats.admitted(Priority.CRITICAL) >= 4 && stats.admitted(Priority.NORMAL) > 32);

            assertThat(stats.waiting(Priority.NORMAL)).isGreaterThan(100);
            assertThat(stats.total().getLast().unit()).isEqualTo("input-tokens");
        }
    }
}
