package dev.agentquota.aop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.springframework.aot.hint.predicate.RuntimeHintsPredicates.reflection;
import static org.springframework.aot.hint.predicate.RuntimeHintsPredicates.resource;

import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import org.junit.jupiter.api.Test;
import org.springframework.aot.generate.DefaultGenerationContext;
import org.springframework.aot.generate.InMemoryGeneratedFiles;
import org.springframework.aot.generate.NameGenerator;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.aot.ApplicationContextAotGenerator;
import org.springframework.javapoet.ClassName;
import reactor.core.publisher.Mono;

class NativeHintsTest {
    record User(String id) {}

    record ModelResponse(int tokens) {}

    static class Prices {
        public int getPrice(User user) {
            return 1;
        }
    }

    static class PriceLimits {
        public int getMaxPrice() {
            return 2;
        }
    }

    static class Agent {
        @AgentPriority(agent = "a")
        @RateLimited(
                value = "${set.at.run.time}",
                key = "#user.id",
                fallback = "recoverAsk",
                cost =
                        @Cost(
                                estimate = "@prices.getPrice(#user)",
                                atMost = "@limits.getMaxPrice()",
                                actual = "#result.tokens()"))
        public Mono<ModelResponse> ask(User user) {
            return Mono.empty();
        }

        Mono<ModelResponse> recoverAsk(User user) {
            return Mono.empty();
        }
    }

    @Test
    void aotProcessingRegistersReflectionHints() {
        DefaultGenerationContext generation = new DefaultGenerationContext(
                new NameGenerator(ClassName.get("example", "App")), new InMemoryGeneratedFiles());
        try (AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext()) {
            context.registerBean("prices", Prices.class);
            context.registerBean("limits", PriceLimits.class);
            context.register(Agent.class, QuotaAutoConfiguration.class);
            new ApplicationContextAotGenerator().processAheadOfTime(context, generation);
        }

        assertThat(generation.getRuntimeHints())
                .matches(reflection().onMethodInvocation(Agent.class, "recoverAsk"))
                .matches(reflection().onMethodInvocation(User.class, "id"))
                .matches(reflection().onMethodInvocation(ModelResponse.class, "tokens"))
                .matches(reflection().onMethodInvocation(Prices.class, "getPrice"))
                .matches(reflection().onMethodInvocation(PriceLimits.class, "getMaxPrice"))
                .matches(resource().forResource("dev/agentquota/aop/NativeHintsTest$Agent.class"));
    }
}
