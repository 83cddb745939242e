package dev.agentquota.autoconfigure;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.KeySettingsSource;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.Quotas;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.RateLimited;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.context.annotation.Bean;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

class KeySettingsBeanTest {

    @RegisterExtension
    final TestApp app = new TestApp()
            .withProperties(
                    "agent-quota.quotas.seats.key-by=user",
                    "agent-quota.quotas.seats.key-settings=plans",
                    "agent-quota.quotas.seats.keys[acme/ada].renews-on=17");

    @AgentPriority(tenant = "'acme'", user = "#user")
    @RateLimited(quota = "seats")
    static class Chat {
        public String ask(String user) {
            return "answer";
        }

        public Mono<String> stream(String user) {
            return Mono.deferContextual(
                    context -> Mono.just(context.get(Caller.class).user()));
        }
    }

    static class Plans {
        final CountDownLatch lookupLatch = new CountDownLatch(1);

        @Bean
        KeySettingsSource plans(Quotas injected) {
            return key -> {
                lookupLatch.await();
                return Map.of("rate", key.equals("acme/ada") ? "1/month" : "unlimited");
            };
        }
    }

    @Test
    void loadsPerUserSettingsFromBean() {
        Chat chat = app.start(Chat.class, Plans.class);
        app.getBean(Plans.class).lookupLatch.countDown();

        assertThat(chat.ask("ada")).isEqualTo("answer");
        assertThat(catchRefusal(() -> chat.ask("ada")).retryAfter()).contains(Duration.ofDays(16));
        assertThat(chat.stream("bob").repeat(1).collectList().block()).containsExactly("bob", "bob");
    }

    @Test
    void lookupNeverBlocksEventLoop() {
        Chat chat = app.start(Chat.class, Plans.class);
        CompletableFuture<String> reactive =
                chat.stream("bob").subscribeOn(Schedulers.single()).toFuture();
        Mono<String> blocking = Mono.fromSupplier(() -> chat.ask("cy")).subscribeOn(Schedulers.single());

        assertThat(catchRefusal(() -> blocking.toFuture().join()).reason()).isEqualTo(Reason.STORE_UNAVAILABLE);
        app.getBean(Plans.class).lookupLatch.countDown();
        assertThat(reactive.join()).isEqualTo("bob");
    }

    @Test
    void unknownSourceBeanFailsStartup() {
        assertThat(app.getStartupFailure(Chat.class))
                .contains("seats.key-settings", "no KeySettingsSource named 'plans'");
    }
}
