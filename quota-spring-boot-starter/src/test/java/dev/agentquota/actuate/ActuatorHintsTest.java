package dev.agentquota.actuate;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.predicate.RuntimeHintsPredicates;

class ActuatorHintsTest {
    @Test
    void registersResponseTypesAndDashboardResources() {
        RuntimeHints hints = new RuntimeHints();
        new ActuatorHints().registerHints(hints, null);
        assertThat(RuntimeHintsPredicates.reflection().onType(EndpointResponses.Key.class))
                .accepts(hints);
        assertThat(RuntimeHintsPredicates.resource().forResource("dev/agentquota/actuate/dashboard.js"))
                .accepts(hints);
    }
}
